"""Unwind tables, and deferred unwinding: the collector's walk over a copy of a stack."""
