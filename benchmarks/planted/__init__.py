"""Programs with one planted problem each, which check the findings against the truth.

A module in `cases` declares each. tests/system/programs/test_planted.py checks that the problem is
the first finding, and the benchmark `findings` that its cure gains what was predicted.
"""
