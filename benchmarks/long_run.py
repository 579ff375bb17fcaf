"""LAMMPS at 1 kHz for 10 and for 100 seconds: the collector's CPU and memory, and the size."""

from benchmarks import common, watching


def _row(seconds: int) -> list[str]:
    watched = watching.Watched(common.profilers(1000)["tausample"], common.lammps_for(seconds))
    first = watched.at(3)
    costs = watched.at(seconds - 1).since(first)
    memory = watched.megabytes("VmHWM"), watched.megabytes("RssAnon")
    watched.finish()
    facts = common.our_facts()
    samples, size = facts["samples"]["taken"], facts["bytes"]
    return [
        *(f"{seconds} s", f"{costs.collector / costs.moment:.2%}", f"{first.collector:.2f}"),
        *(f"{each:.0f}" for each in memory),
        *(f"{samples:,}", f"{size:,}", f"{size / samples:.1f}"),
    ]


def measure() -> common.Rows:
    heading = ["Run", "Share of a core after 3 s", "CPU seconds before", "Peak MB", "its own heap"]
    return [[*heading, "Samples", "Bytes", "a sample"], _row(10), _row(100)]
