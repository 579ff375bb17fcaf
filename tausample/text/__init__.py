"""Helpers for text that people read or type: names, counts, ranges and secrets."""
