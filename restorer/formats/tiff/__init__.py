"""TIFF: the file, its pages, and their strips or tiles."""
