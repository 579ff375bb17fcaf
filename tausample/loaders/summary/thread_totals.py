"""Adds up each thread's times straight from a recording's files, for the rules of wall time.

`analysis.idle.thread_times` gives the same columns for a loaded profile.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tausample.analysis.rules.thread_times import COLUMN_OF_CAUSE, SUMS, ThreadTimes
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.loaders.recording.nodes import CAUSE_NAMES
from tausample.loaders.recording.numbering import RankId
from tausample.profile.tree import OPENMP_IDLE
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import Cause, ModuleKind


def _stacks_that_end_in(file: CollectorFile, modules: set[int]) -> list[int]:
    if not modules:
        return []
    frames = {id for id, frame in file.frames.items() if frame[0] in modules}
    return [id for id, (_, frame) in file.stacks.items() if frame in frames]


def _openmp_idle_stacks(file: CollectorFile) -> list[int]:
    notes = (each for each in file.modules.values() if each.kind == ModuleKind.NOTE)
    return _stacks_that_end_in(file, {each.id for each in notes if each.path == OPENMP_IDLE})


def held_time(file: CollectorFile) -> int:
    """Returns how many nanoseconds threads waited for the collector to attach their probes."""
    ours = {each.id for each in file.modules.values() if each.kind == ModuleKind.OVERHEAD}
    if not (stacks := _stacks_that_end_in(file, ours)):
        return 0
    waits = file.whole("waits", "stack", "cause", "time")
    is_held = tables.is_in(waits["stack"], stacks) & (waits["cause"] != Cause.PREEMPTED)
    return int(waits["time"][is_held].sum())


def _untimed_contexts(file: CollectorFile) -> set[int]:
    """Returns the root context, and those that have only the kernel's timers open."""
    kernel = {each.id for each in file.timers.values() if each.group == schema.TimerGroup.KERNEL}
    parents = {id: parent for id, (parent, timer) in file.contexts.items() if timer in kernel}
    found = {schema.ROOT_CONTEXT}
    while below := {id for id, parent in parents.items() if parent in found} - found:
        found |= below
    return found


def _recorded_lives(file: CollectorFile, threads: Sequence[schema.Location]) -> Array:
    """Returns each thread's life within the file's slices. Damage can leave gaps in those."""
    spans: list[list[int]] = []
    for piece in file.slices:
        if spans and spans[-1][1] == piece.start:
            spans[-1][1] = piece.end
        else:
            spans.append([piece.start, piece.end])
    starts = np.array([each.start for each in threads], np.int64)
    ends = np.array([each.end or file.duration for each in threads], np.int64)
    lives = np.zeros(len(threads))
    for start, end in spans:
        lives += np.maximum(np.minimum(ends, end) - np.maximum(starts, start), 0)
    return lives


class _Sums:
    """Sums the rows of one table by thread. It passes over the rows of other threads."""

    def __init__(self, thread_ids: Array, rows: Table) -> None:
        """`thread_ids` are in order, and the last stands for all other threads."""
        self._count = len(thread_ids)
        group, examples = tables.groups(rows, ["thread"])
        threads = rows["thread"][examples]
        positions = thread_ids.searchsorted(threads)
        positions[thread_ids[positions] != threads] = self._count - 1
        self._positions = positions[group]

    def of(self, amounts: Array) -> Array:
        """Returns each thread's sum of `amounts`, which has an element for each row."""
        return np.bincount(self._positions, amounts, self._count)[:-1].astype(float)


def _times(file: CollectorFile, threads: Sequence[schema.Location]) -> Table:
    """Returns the columns SUMS, and also "paused" and "has_timers"."""
    ids = np.array([*(each.id for each in threads), np.iinfo(np.int64).max], np.int64)
    samples = file.whole("samples", "thread", "context", "stack", "time")
    waits = file.whole("waits", "thread", "context", "stack", "cause", "time")
    timers, pauses = file.whole("timers", "thread", "context"), file.whole("pauses")
    of_samples, of_waits = _Sums(ids, samples), _Sums(ids, waits)
    times = {name: np.zeros(len(threads)) for name in SUMS}
    times["paused"] = _Sums(ids, pauses).of(pauses["time"])
    times["life"] = _recorded_lives(file, threads) - times["paused"]

    untimed, has_timers = _untimed_contexts(file), np.zeros(len(threads), bool)
    for rows, sums in ((timers, _Sums(ids, timers)), (samples, of_samples), (waits, of_waits)):
        has_timers |= sums.of(~tables.is_in(rows["context"], untimed)) > 0

    if idle_stacks := _openmp_idle_stacks(file):
        for rows, sums in ((samples, of_samples), (waits, of_waits)):
            idle_time = np.where(tables.is_in(rows["stack"], idle_stacks), rows["time"], 0)
            times["life"] -= sums.of(idle_time)
            rows["time"] = rows["time"] - idle_time

    times["sampled"] = of_samples.of(samples["time"])
    waits = tables.sum_by({k: waits[k] for k in ("cause", "thread", "time")}, ["cause", "thread"])
    of_waits = _Sums(ids, waits)
    for cause in set(waits["cause"].tolist()):
        time = of_waits.of(np.where(waits["cause"] == cause, waits["time"], 0))
        times["preempted" if cause == Cause.PREEMPTED else "blocked"] += time
        if column := COLUMN_OF_CAUSE.get(CAUSE_NAMES.get(cause, "")):
            times[column] += time
    return times | {"has_timers": has_timers}


def of_file(file: CollectorFile, rank_ids: Mapping[int, RankId]) -> Table:
    """Returns a row for each of a file's threads but the launchers'. `rank_ids` are by process."""
    threads = [
        thread
        for _, thread in sorted(file.threads.items())
        if thread.process in rank_ids and not rank_ids[thread.process].is_launcher
    ]
    main_threads = {thread.process: thread.id for thread in reversed(threads)}
    cpu_times = [np.nan if each.cpu_time is None else each.cpu_time for each in threads]
    return _times(file, threads) | {
        "rank": np.array([rank_ids[each.process].rank for each in threads], np.int64),
        "process": np.array([rank_ids[each.process].process for each in threads], np.int64),
        "is_main": np.array([main_threads[each.process] == each.id for each in threads], bool),
        "cpu_time": np.array(cpu_times, float),
        "lifetime": np.array([(t.end or file.duration) - t.start for t in threads], float),
    }


def paused_share(rows: Table) -> float:
    """Returns the share of the threads' lives in which recording was paused."""
    return float(rows["paused"].sum() / max(rows["lifetime"].sum(), 1))


def thread_times(rows: Table, header: schema.Header | None, has_ranks: bool) -> ThreadTimes:
    """Turns the rows that `of_file` gave for all files into the rules' input."""
    rows = tables.take(rows, np.lexsort([rows["process"], rows["rank"]]))
    return ThreadTimes(
        rank=rows["rank"] if has_ranks else np.zeros_like(rows["rank"]),
        process=tables.groups(rows, ["rank", "process"])[0],
        **{name: rows[name] for name in ("is_main", "has_timers", "cpu_time", *SUMS)},
        has_ranks=has_ranks,
        has_waits=bool(header and header.measures_waits),
        has_clock_samples=not header or bool(header.period and not header.sample_source),
    )
