"""Waiting in MPI: the calls that wait, and what the late ranks run meanwhile."""
