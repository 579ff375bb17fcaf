"""Reads the facts of a recording that the run summary and `info` give. It needs no pandas.

`summary.summarize` is the way in, and `facts.RunSummary` is what it returns. The modules named
`*_totals` each add up one kind of row, and `topics` has the lines of optional measurements.
"""
