"""Finds busy threads that share a core, which is what bad binding comes to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tausample import tables
from tausample.loaders.numbering import Place
from tausample.printable import counted, listed
from tausample.ranges import as_ranges, numbers_in
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

# A busy thread wants a CPU for this long, and for this share of its life.
_LEAST_DEMAND, _BUSY_SHARE = 100_000_000, 0.25
# How far past their cores threads must want CPUs, in cores.
_TELLING_EXCESS = 0.3
_MOST_WARNINGS = 3

OffCpu = tuple[Counter[int], Counter[int]]  # blocked and preempted time, by thread


def off_cpu_times(file: CollectorFile) -> OffCpu:
    waits = file.whole("waits", "cause", "thread", "time")
    columns = {"kind": waits["cause"] == schema.Cause.PREEMPTED, "thread": waits["thread"]}
    sums = tables.sum_by(columns | {"time": waits["time"]}, list(columns))
    times: OffCpu = Counter(), Counter()
    for is_preempted, thread, time in zip(*(each.tolist() for each in sums.values()), strict=True):
        times[is_preempted][thread] = max(time, 0)
    return times


def _peak_demand(threads: Sequence[tuple[int, int, int]]) -> float:
    """The most CPUs that threads, each with a start, end and demand, wanted for a while."""
    changes = sorted(
        (moment, sign * demand / (end - start))
        for start, end, demand in threads
        for moment, sign in ((start + _LEAST_DEMAND // 2, 1), (end, -1))
    )
    level = peak = 0.0
    for _, change in changes:
        level += change
        peak = max(peak, level)
    return peak


def shared_cores(
    file: CollectorFile, preempted: Counter[int], places: Mapping[int, Place], has_ranks: bool
) -> Iterator[str]:
    """`places` are by process."""
    cores = file.header.cores if file.header else []
    busy: dict[int, tuple[int, int, int]] = {}
    allowed: dict[int, frozenset[int]] = {}
    for thread in file.threads.values():
        end, demand = thread.end or file.duration, (thread.cpu_time or 0) + preempted[thread.id]
        if thread.allowed_cpus and demand > max(_LEAST_DEMAND, _BUSY_SHARE * (end - thread.start)):
            busy[thread.id] = thread.start, max(end, thread.start + demand), demand
            allowed[thread.id] = frozenset(numbers_in(thread.allowed_cpus))
    # With no core to spare, two threads on the siblings of one are no mistake.
    has_spare_cores = _peak_demand(list(busy.values())) <= len(set(cores)) + _TELLING_EXCESS

    def units(cpus: frozenset[int]) -> set[int]:
        return {cores[cpu] if has_spare_cores and cpu < len(cores) else cpu for cpu in cpus}

    groups = {thread: units(cpus) for thread, cpus in allowed.items()}
    named: set[int] = set()
    for group in sorted(
        set(map(frozenset, groups.values())), key=lambda g: (len(g), min(g, default=0))
    ):
        inside = [thread for thread in busy if groups[thread] <= group and thread not in named]
        if _peak_demand([busy[thread] for thread in inside]) <= len(group) + _TELLING_EXCESS:
            continue
        named.update(inside)
        found = (places.get(file.threads[thread].process) for thread in inside)
        ranks = sorted(
            {place.rank for place in found if place and has_ranks and not place.is_launcher}
        )
        whose = f" of rank{'s' * (len(ranks) > 1)} {as_ranges(ranks)}" if ranks else ""
        cpus = frozenset().union(*(allowed[thread] for thread in inside))
        share = sum(preempted[t] for t in inside) / sum(busy[t][2] for t in inside)
        yield (
            f"{len(inside):,} busy threads{whose} share {counted(len(group), 'core')} (CPU "
            f"{as_ranges(cpus)}), and waited for one {share:.0%} of the time that they wanted it"
        )


def warnings(found: Sequence[str]) -> list[str]:
    """From what `shared_cores` gave for each file."""
    cure = "Check the binding and the number of threads (mpirun --report-bindings, OMP_PLACES)."
    return [f"{listed(found, _MOST_WARNINGS)}. {cure}"] if found else []
