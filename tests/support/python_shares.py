"""Compares a recording of programs/python/known_shares.py with the ledger that it prints."""

import json
from collections import Counter

from support.paths import PROGRAMS
from support.recording import Recording
from tausample.catalog.python import UNKNOWN_FRAMES

SCRIPT = PROGRAMS / "python/known_shares.py"
# Of the ledger's seconds, at least this much must be found on its lines.
_LEAST_FOUND = 0.8


def seconds_by_python_stack(recording):
    """Sampled seconds by tuples of (function, file, line), outermost first, where all are known."""
    seconds, samples = Counter(), recording.samples
    for node, time in samples.groupby("node")["exclusive"].sum().items():
        if any(each.function == UNKNOWN_FRAMES for each in recording.frames(node)):
            continue
        frames = (each for each in recording.frames(node) if each.group == "python")
        seconds[tuple((each.function, each.file, each.line) for each in frames)] += time
    return seconds


def check(recording, printed, *, points):
    """Requires each line's share within `points` of the ledger's, and only its true callers.

    `recording` is a Recording or its path. Returns the largest difference, in points.
    """
    if not isinstance(recording, Recording):
        recording = Recording(recording)
    rows = json.loads(printed.splitlines()[-1])
    truth = {tuple(map(tuple, row["stack"])): row["seconds"] for row in rows}
    sampled = seconds_by_python_stack(recording)
    hot_lines = {stack[-1] for stack in truth}
    assert [each for each in sampled if each and each[-1] in hot_lines and each not in truth] == []

    found, total = sum(sampled[stack] for stack in truth), sum(truth.values())
    assert found >= _LEAST_FOUND * total, (total, sampled.most_common(12))
    errors = {stack: 100 * abs(sampled[stack] / found - truth[stack] / total) for stack in truth}
    assert max(errors.values()) <= points, errors
    return max(errors.values())
