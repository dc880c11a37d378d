"""Noise, storage artifacts and defects, synthesized in batches on the training device."""
