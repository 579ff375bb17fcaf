"""Draws figures and conclusions from measurements. Every output takes them from here.

`rules` has each rule once, as a function on plain columns. The modules beside it apply the rules to
a profile, and `loaders.summary` applies them to a recording's files for the run summary.
"""
