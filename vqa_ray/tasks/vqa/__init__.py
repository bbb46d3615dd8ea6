"""Answers to questions about images."""
