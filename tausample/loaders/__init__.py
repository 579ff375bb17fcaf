"""Turns stored data into a profile or a summary."""
