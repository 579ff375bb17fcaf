"""The time that one sample takes from the profiled thread."""

import statistics

from benchmarks import common

_RATE = 1000
_BARE = "bare timer interrupt"


def _gaps(command: list[str]) -> float:
    return statistics.median(map(float, common.record([], command).split()))


def measure() -> common.Rows:
    common.run(["gcc", "-O2", "-fno-omit-frame-pointer", f"{common.HERE}/gaps.c", "-o", "gaps"])
    commands = {"": ["./gaps"], _BARE: ["./gaps", str(_RATE)]}
    commands |= {name: [*prefix, "./gaps"] for name, prefix in common.profilers(_RATE).items()}
    gaps = common.interleaved(commands, _gaps, 11)
    unprofiled = gaps.pop("")
    costs = {
        name: [(gap - base) / _RATE for gap, base in zip(values, unprofiled, strict=True)]
        for name, values in gaps.items()
    }
    bare = statistics.median(costs[_BARE])
    return [
        ["Profiler", "Microseconds a sample", "Times the bare interrupt"],
        *(
            [name, common.spread(values, 1), f"{statistics.median(values) / bare:.2f}"]
            for name, values in costs.items()
        ),
    ]
