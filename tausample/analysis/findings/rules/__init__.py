"""A module for each code of finding, which is named after it.

Each has the function `find(case)`, which yields `Finding`s, and yields none where the profile lacks
its data. The modules are found by listing this folder, so a new rule edits no other file.
"""
