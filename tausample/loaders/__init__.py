"""Turns stored data into a profile, a timeline or a run summary."""
