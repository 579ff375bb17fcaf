"""Loops and hot machine code: their time, their instructions, and what a compiler could gain."""
