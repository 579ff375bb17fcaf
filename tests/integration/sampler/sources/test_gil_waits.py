"""Waiting for Python's GIL is a cause of its own, in an interpreter that has no symbols."""

import json
from collections import Counter

from support import PROGRAMS

# So long a turn makes each wait one that the perf backend reads, on a busy machine too.
SWITCH_INTERVAL = 0.3


def test_waits_for_the_gil_are_told_from_those_for_pythons_locks(profiler):
    recording = profiler.run("/usr/bin/python3", PROGRAMS / "gil_waits.py", str(SWITCH_INTERVAL))
    blocked, causes = recording.table[recording.table["kind"] == "blocked"], {}
    for role, tids in json.loads(recording.result.stdout).items():
        causes[role], own = Counter(), blocked[blocked["tid"].isin(tids)]
        for node, seconds in zip(own["node"], own["exclusive"], strict=True):
            cause = next(each for each in recording.ancestry(node) if each.kind == "blocked")
            causes[role][cause.function] += seconds
    assert causes["workers"]["GIL"] > max(SWITCH_INTERVAL / 2, causes["workers"]["futex"]), causes
    assert causes["waiters"]["futex"] > max(1, 2 * causes["waiters"]["GIL"]), causes
