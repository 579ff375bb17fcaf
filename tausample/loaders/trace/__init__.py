"""Loads what `--trace` recorded."""
