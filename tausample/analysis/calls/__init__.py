"""The plain call tree, which has one row for a function on each path, whatever measured it.

A profile's own tree has timers on top, and whole stacks again beneath each. `stacks` folds those
stacks, `placing` finds where each timer stands in them, and `tree` shares out the time.
"""
