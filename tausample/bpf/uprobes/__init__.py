"""Attaches uprobes, and measures what they cost."""
