"""Scores with their intervals and controls, and the rule that picks a champion."""
