"""Extraction as the other tools document it. Each is a script of its own."""
