"""Timers, events and stacks in the kernel itself."""
