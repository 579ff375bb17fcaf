"""Waiting in MPI: how long ranks waited at each call site, and what they waited for."""
