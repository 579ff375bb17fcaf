"""LAMMPS at 1 kHz for 10 to 1,000 seconds: the collector's CPU and memory, and the size."""

from benchmarks import common, watching


def _row(seconds: int) -> list[str]:
    watched = watching.Watched(common.profilers(1000)["tausample"], common.lammps_for(seconds))
    first = watched.at(3)
    middle, last = watched.at(seconds / 2), watched.at(seconds - 1)
    shares = [each.collector / each.moment for each in (middle.since(first), last.since(middle))]
    memory = watched.megabytes("VmHWM"), watched.megabytes("RssAnon")
    watched.finish()
    facts = common.our_facts()
    samples, size = facts["samples"]["taken"], facts["bytes"]
    return [
        f"{seconds:,} s",
        f"{first.collector:.2f}",
        *(f"{share:.2%}" for share in shares),
        *(f"{each:.0f}" for each in memory),
        f"{samples:,}",
        f"{size:,}",
        f"{size / samples:.1f}",
    ]


def measure() -> common.Rows:
    cpu = "CPU seconds up to 3 s", "Share of a core, to half time", "after it"
    return [
        ["Run", *cpu, "Peak MB", "its own heap", "Samples", "Bytes", "a sample"],
        *map(_row, (10, 100, 1000)),
    ]
