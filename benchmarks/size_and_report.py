"""The size of a recording of LAMMPS, and the time to a first report from it."""

from benchmarks import common
from benchmarks.common import OUTPUT


def measure() -> common.Rows:
    rows = [["Profiler", "Samples", "Bytes a sample", "Seconds for a report"]]
    for name, prefix in common.profilers(1000).items():
        common.record(prefix, common.lammps(6000))
        if name.startswith("tausample"):
            facts = common.our_facts()
            samples, size = facts["samples"]["taken"], facts["bytes"]
            report = [*common.TAUSAMPLE, "report", str(OUTPUT), "--view", "tree"]
        else:
            samples = common.run(["perf", "script", "-i", str(OUTPUT), "-G", "-F", "pid"]).count(
                "\n"
            )
            size = OUTPUT.stat().st_size
            report = ["perf", "report", "-i", str(OUTPUT), "--stdio"]
        times = [common.seconds(common.run, report) for _ in range(3)]
        rows.append([name, f"{samples:,}", f"{size / samples:,.1f}", common.spread(times, 2)])
    return rows
