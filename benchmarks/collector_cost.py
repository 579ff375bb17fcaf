"""The CPU time that a profiler's own processes spend on one sample, 20 frames deep.

It is the difference between two rates, so what does not depend on the samples is left out. perf
walks its stacks only in `perf report`, so that is counted too.
"""

import resource
from collections.abc import Callable

from benchmarks import common

_RATES, _SECONDS, _ROUNDS = (500, 10_000), 3, 3


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _cpu_seconds(action: Callable[[], object]) -> float:
    before = _children_seconds()
    action()
    return _children_seconds() - before


def _cost(name: str, rate: int) -> tuple[float, int]:
    """Returns the profiler's CPU seconds, and its samples."""
    before = _children_seconds()
    own = float(common.record(common.profilers(rate)[name], ["./nested", str(_SECONDS)]))
    seconds = _children_seconds() - before - own
    if name.startswith("tausample"):
        samples = common.our_facts()["samples"]
        if samples["lost"] > samples["taken"] / 100:
            raise SystemExit(f"{name} lost {samples['lost']} samples at {rate} Hz.")
        return seconds, samples["taken"]
    script = ["perf", "script", "-i", str(common.OUTPUT), "-G", "-F", "time"]
    report = ["perf", "report", "-i", str(common.OUTPUT), "--stdio", "--no-inline"]
    return seconds + _cpu_seconds(lambda: common.run(report)), common.run(script).count("\n")


def _microseconds(name: str) -> float:
    (less, fewer), (more, many) = (_cost(name, rate) for rate in _RATES)
    return 1e6 * (more - less) / (many - fewer)


def measure() -> common.Rows:
    common.run(["gcc", "-O2", "-g", f"{common.HERE}/nested.c", "-onested"])
    names = {name: [name] for name in ("tausample", "tausample, perf backend", "perf dwarf")}
    turns = common.interleaved(names, lambda each: _microseconds(each[0]), _ROUNDS)
    rows = [[name, common.spread(costs, 1)] for name, costs in turns.items()]
    return [["Profiler", "Microseconds a sample"], *rows]
