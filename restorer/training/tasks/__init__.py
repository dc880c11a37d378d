"""For each model role: its training examples and its loss."""
