"""Findings: what causes a run's losses, and what a cure could save.

`rules` has a module for each code, and `diagnosis` applies them all.
"""
