"""The cost of --memory on a loop that does nothing but allocate and free, beside heaptrack's."""

import re
import shlex
import statistics
from pathlib import Path

from benchmarks import common

_PAIRS, _ROUNDS = 3_000_000, 5
# The blocks that each thread keeps, and the threads.
_LOOPS = {"100 live blocks": (100, 1), "a million live blocks": (10**6, 1), "two threads": (100, 2)}
_OURS = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "--memory", "--backend"]
_TOOLS = {
    "no profiler": [],
    "heaptrack": ["heaptrack", "-o", "heaptrack"],
    "tausample": [*_OURS, "bpf"],
    "tausample, perf backend": [*_OURS, "perf"],
}


def _rows(loop: str, live: int, threads: int) -> common.Rows:
    command = ["./allocations", *map(str, (_PAIRS, live, threads))]
    whole: dict[str, list[float]] = {shlex.join(prefix): [] for prefix in _TOOLS.values()}

    def one_pair(prefix: list[str]) -> float:
        printed: list[str] = []
        took = common.seconds(lambda: printed.append(common.record(prefix, command)))
        whole[shlex.join(prefix)].append(took)
        for old in Path().glob("heaptrack.*"):
            old.unlink()
        is_ours = prefix[: len(_OURS)] == _OURS
        if is_ours and common.our_facts()["event_counts"]["Heap Free"] < _PAIRS * threads:
            raise SystemExit(f"{shlex.join(prefix)} did not count every call.")
        return float(re.findall(r"nanoseconds (\S+)", printed[0])[0])

    costs = common.interleaved(_TOOLS, one_pair, _ROUNDS)
    heaptrack = statistics.median(costs["heaptrack"])
    return [
        [
            loop,
            tool,
            common.spread(each, 0),
            f"{statistics.median(each) / heaptrack:.2f}",
            common.spread(whole[shlex.join(_TOOLS[tool])], 1),
        ]
        for tool, each in costs.items()
    ]


def measure() -> common.Rows:
    source = str(common.HERE / "allocations.c")
    common.run(["gcc", "-O2", "-g", "-pthread", source, "-o", "allocations"])
    return [
        ["Loop", "Profiler", "Nanoseconds a pair", "Times heaptrack's", "Whole command, seconds"],
        *(row for loop, shape in _LOOPS.items() for row in _rows(loop, *shape)),
    ]
