"""Judging results: the review page and its server, previews, metrics and plots."""
