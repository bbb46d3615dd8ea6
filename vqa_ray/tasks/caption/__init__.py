"""Captions for clips and images."""
