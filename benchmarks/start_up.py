"""The whole time that profiling `true` takes."""

from benchmarks import common


def measure() -> common.Rows:
    times = common.interleaved(
        common.profilers(293), lambda prefix: common.seconds(common.record, prefix, ["true"]), 7
    )
    return [
        ["Profiler", "Seconds"],
        *([name, common.spread(each, 2)] for name, each in times.items()),
    ]
