"""Batch processing: planning, workers, and the journal that records each result."""
