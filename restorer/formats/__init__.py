"""Files in, rows of pixels out, and back, with their metadata."""
