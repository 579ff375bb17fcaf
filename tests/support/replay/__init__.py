"""Drives the real collector from stored batches. tests/captures/README.md describes it.

capture.py has the stored form, backend.py plays it back, session.py takes the part of the session,
and capturing.py makes captures from real runs.
"""
