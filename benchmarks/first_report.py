"""From the end of a C++ program to a report with its lines and inlined frames."""

import tempfile
import time

from benchmarks import common
from benchmarks.common import OUTPUT

_PERF_REPORT = ["perf", "report", "-i", str(OUTPUT), "--stdio", "--inline", "-s", "sym,srcline"]


def _wait(prefix: list[str]) -> float:
    """tausample begins with an empty cache. Only perf's report is timed, and not its own ending."""
    with tempfile.TemporaryDirectory() as cache:
        output = common.record(["env", f"XDG_CACHE_HOME={cache}", *prefix], ["./words"])
    if prefix[0] == "perf":
        return common.seconds(common.run, _PERF_REPORT)
    report = common.run([*common.TAUSAMPLE, "report", str(OUTPUT), "--view", "tree"])
    if "words.cpp" not in report or "stl_algo.h" not in report:
        raise SystemExit(f"The report lacks lines or inlined frames:\n{report}")
    return time.monotonic() - float(output.split()[-1])


def measure() -> common.Rows:
    source = str(common.HERE / "inputs/words.cpp")
    common.run(["g++", "-std=c++17", "-O2", "-g", "-fno-omit-frame-pointer", source, "-owords"])
    prefixes = common.profilers(293)
    times = common.interleaved({n: prefixes[n] for n in ("tausample", "perf -g")}, _wait, 3)
    return [
        ["Profiler", "Seconds", "Times perf's"],
        *([n, common.spread(t, 2), common.ratios(t, times["perf -g"])] for n, t in times.items()),
    ]
