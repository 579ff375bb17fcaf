"""Reads binaries: their structure, unwind tables, symbols, lines and machine code."""
