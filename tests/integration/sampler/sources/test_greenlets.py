"""A greenlet's stack begins at its own function, in samples and in the heap's paths."""

import json
import sys
from collections import Counter

from support import PROGRAMS, line_of

SCRIPT = "python/greenlets.py"
# Of the ledger's seconds, this much must be found. A busy machine costs an ordinary user samples
# and readings, so the shares are left to other tests.
LEAST_FOUND = 0.1


def test_a_greenlet_has_its_own_frames_and_time(profiler):
    # With --memory the process also waits for the collector to see the interpreter.
    recording = profiler.run(sys.executable, PROGRAMS / SCRIPT, options=["--memory"])
    ledger, found = json.loads(recording.result.stdout), Counter()
    compresses = line_of(SCRIPT, "compresses")
    for node, seconds in recording.samples.groupby("node")["exclusive"].sum().items():
        frames = recording.frames(node)
        names = [each.function for each in frames]
        callers = names[: names.index("spend")] if "spend" in names else []
        assert not any("greenlet" in str(name) or name == "<module>" for name in callers), names
        if names == ["counter", "spend", "count"]:
            found["count"] += seconds
        elif names[:3] == ["compressor", "spend", "compress"] and "deflate" in names:
            found["compress"] += seconds * (frames[2].line == compresses)
    for task, seconds in ledger.items():
        assert found[task] >= LEAST_FOUND * seconds, recording.stacks.most_common(8)

    heap = recording.profile.heap
    (path,) = heap[(heap["kind"] == "peak") & (heap["bytes"] == 7_000_001)]["path"]
    assert [function for function, _, _ in path] == ["compressor"]
