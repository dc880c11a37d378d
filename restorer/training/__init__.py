"""Data, degradations, tasks, and the one loop that trains every network."""
