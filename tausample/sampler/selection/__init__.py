"""Decides which functions get timed, and whether by the runtime or by uprobes."""
