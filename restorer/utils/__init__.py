"""File system, operating system and text helpers that every layer may use."""
