"""Loads a recording into a profile."""
