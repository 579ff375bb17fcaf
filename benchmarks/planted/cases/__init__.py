"""A module for each planted problem, which has the declaration `CASE` and gives it its name.

The modules are found by listing this folder, so a new case edits no other file.
"""
