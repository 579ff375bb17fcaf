"""Symbolization: from addresses to functions, inlined calls, loops and source lines."""
