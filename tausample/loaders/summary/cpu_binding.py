"""Finds busy threads that share a core, which is the result of a bad CPU binding."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tausample.catalog import caveats
from tausample.catalog.notes import Note
from tausample.columns import tables
from tausample.loaders.recording.numbering import RankId
from tausample.profile.system_use import SharedCores
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.text.ranges import as_ranges, numbers_in

# A busy thread wants a CPU for this long, and for this share of its life.
_LEAST_DEMAND, _BUSY_SHARE = 100_000_000, 0.25
# A thread that starts this shortly before another ends takes over from it.
_LEAST_OVERLAP = _LEAST_DEMAND // 2
# Threads share cores if their demand exceeds those cores by more than this part of one.
_LEAST_EXCESS = 0.3

OffCpu = tuple[Counter[int], Counter[int]]  # blocked and preempted time, by thread


def off_cpu_times(file: CollectorFile) -> OffCpu:
    """Returns how long each of a file's threads was blocked, and preempted."""
    waits = file.whole("waits", "cause", "thread", "time")
    columns = {"kind": waits["cause"] == schema.Cause.PREEMPTED, "thread": waits["thread"]}
    sums = tables.sum_by(columns | {"time": waits["time"]}, list(columns))
    times: OffCpu = Counter(), Counter()
    for is_preempted, thread, time in zip(*(each.tolist() for each in sums.values()), strict=True):
        times[is_preempted][thread] = max(time, 0)
    return times


def _peak_demand(threads: Sequence[tuple[int, int, int]]) -> tuple[float, int]:
    """Returns the most CPUs that were wanted at once, and when.

    A thread is its start, end and demand.
    """
    changes = sorted(
        (moment, sign * demand / (end - start))
        for start, end, demand in threads
        for moment, sign in ((start + _LEAST_OVERLAP, 1), (end, -1))
    )
    level, peak, when = 0.0, 0.0, 0
    for moment, change in changes:
        level += change
        if level > peak:
            peak, when = level, moment
    return peak, when


def shared_cores(
    file: CollectorFile, preempted: Counter[int], rank_ids: Mapping[int, RankId], has_ranks: bool
) -> Iterator[SharedCores]:
    """Yields the groups of a file's threads that share cores. `rank_ids` are by process."""
    cores = file.header.cores if file.header else []
    busy: dict[int, tuple[int, int, int]] = {}
    allowed: dict[int, frozenset[int]] = {}
    for thread in file.threads.values():
        end, demand = thread.end or file.duration, (thread.cpu_time or 0) + preempted[thread.id]
        if thread.allowed_cpus and demand > max(_LEAST_DEMAND, _BUSY_SHARE * (end - thread.start)):
            busy[thread.id] = thread.start, max(end, thread.start + demand), demand
            allowed[thread.id] = frozenset(numbers_in(thread.allowed_cpus))
    # With no core to spare, two threads on the siblings of one are no mistake.
    has_spare_cores = _peak_demand(list(busy.values()))[0] <= len(set(cores)) + _LEAST_EXCESS
    listed = file.header.usable_cpus if file.header else None
    usable = frozenset(numbers_in(listed) if listed else range(len(cores))).union(*allowed.values())

    def units(cpus: frozenset[int]) -> set[int]:
        return {cores[cpu] if has_spare_cores and cpu < len(cores) else cpu for cpu in cpus}

    groups = {thread: units(cpus) for thread, cpus in allowed.items()}
    named: set[int] = set()
    for group in sorted(
        set(map(frozenset, groups.values())), key=lambda g: (len(g), min(g, default=0))
    ):
        inside = [thread for thread in busy if groups[thread] <= group and thread not in named]
        peak, when = _peak_demand([busy[thread] for thread in inside])
        if peak <= len(group) + _LEAST_EXCESS:
            continue
        named.update(inside)
        alive = {t for t, (start, end, _) in busy.items() if start + _LEAST_OVERLAP <= when < end}
        inside = [thread for thread in inside if thread in alive]
        found = (rank_ids.get(file.threads[thread].process) for thread in inside)
        ranks = {each.rank for each in found if each and has_ranks and not each.is_launcher}
        yield SharedCores(
            threads=len(inside),
            ranks=as_ranges(ranks),
            cores=len(group),
            cpus=as_ranges(frozenset().union(*(allowed[thread] for thread in inside))),
            waiting_share=sum(preempted[t] for t in inside) / sum(busy[t][2] for t in inside),
            members=tuple(inside),
            fair_cores=len(units(usable)) * len(inside) / len(alive),
        )


def notes(found: Sequence[SharedCores]) -> list[Note]:
    """Returns one note for all that `shared_cores` found in the files, or none."""
    return [caveats.SHARED_CORES(groups=[each.worded_values for each in found])] if found else []
