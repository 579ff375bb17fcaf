"""Timers and markers made of uprobes."""
