"""Analyses of machine code: exits, loops, safe probe points and heuristic unwind rules."""
