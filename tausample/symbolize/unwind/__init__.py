"""Unwind tables, and the later walk over a copy of a stack."""
