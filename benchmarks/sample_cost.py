"""The time that one sample takes from the profiled thread."""

import statistics

from benchmarks import common

_RATE = 1000
_BARE = "bare timer interrupt"


def _quiet_gaps(commands: dict[str, list[str]]) -> dict[str, float]:
    """Noise only ever adds gaps, so this takes the lower quartile of each command's windows."""
    windows: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(4):
        for name, command in commands.items():
            windows[name] += map(float, common.record([], command).split())
    return {name: statistics.quantiles(values)[0] for name, values in windows.items()}


def measure() -> common.Rows:
    common.run(["gcc", "-O2", "-fno-omit-frame-pointer", f"{common.HERE}/gaps.c", "-o", "gaps"])
    commands = {_BARE: ["./gaps", str(_RATE)]}
    commands |= {name: [*prefix, "./gaps"] for name, prefix in common.profilers(_RATE).items()}
    rounds = [_quiet_gaps({"": ["./gaps"]} | commands) for _ in range(5)]
    costs = {name: [(gaps[name] - gaps[""]) / _RATE for gaps in rounds] for name in commands}
    bare = statistics.median(costs[_BARE])
    return [
        ["Profiler", "Microseconds a sample", "Times the bare interrupt"],
        *(
            [name, common.spread(values, 1), f"{statistics.median(values) / bare:.2f}"]
            for name, values in costs.items()
        ),
    ]
