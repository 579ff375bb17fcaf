"""Adds up a recording's timed calls, events and counters."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tausample.catalog.events import EventType
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.loaders.recording.numbering import NO_WORLD, Numbering, RankId
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import Provider, TimerGroup

_UNNAMED = "[unnamed]"


@dataclass(kw_only=True)
class TimerTotals:
    """The sums of the ranks' threads, or of the launchers'. Times are in nanoseconds."""

    calls: Counter[str] = field(default_factory=Counter)  # of the program's timers
    kernel_calls: Counter[str] = field(default_factory=Counter)
    times: Counter[str] = field(default_factory=Counter)
    # By type and world, since a peer's number means another rank in each world.
    event_counts: Counter[tuple[EventType, int]] = field(default_factory=Counter)
    throttled_events: Counter[str] = field(default_factory=Counter)
    metrics: Counter[str] = field(default_factory=Counter)
    # The calls and events, each times the cost that was calibrated for it.
    estimated_cost: int = 0

    def add(self, other: "TimerTotals") -> None:
        self.calls.update(other.calls)
        self.kernel_calls.update(other.kernel_calls)
        self.times.update(other.times)
        self.event_counts.update(other.event_counts)
        self.throttled_events.update(other.throttled_events)
        self.metrics.update(other.metrics)
        self.estimated_cost += other.estimated_cost

    def calls_in_order(self, files: Sequence[CollectorFile]) -> dict[str, int]:
        """Returns each timer's calls: probed functions first, and then those that took longest.

        A timer that the user asked for is there even if it was never called.
        """
        timers = [timer for file in files for timer in file.timers.values()]
        automatic = (TimerGroup.KERNEL, TimerGroup.OPENMP)
        asked_for = (t for t in timers if t.group not in automatic and not t.is_of_library)
        calls = {timer.name or _UNNAMED: 0 for timer in asked_for} | self.calls
        probed = {
            timer.name
            for timer in timers
            if timer.group == TimerGroup.FUNCTION and timer.provider == Provider.UPROBE
        }
        order = sorted(calls, key=lambda n: (not (n in probed and calls[n]), -self.times[n]))
        return {name: calls[name] for name in order}

    def events_in_order(self, numbered: Numbering) -> dict[EventType, int]:
        """Returns each event's count, the highest first, with peers numbered as in reports."""
        counts: Counter[EventType] = Counter()
        for (event, world), count in self.event_counts.items():
            if found := numbered.event_in_recording(event, world):
                counts[found] += count
        return dict(counts.most_common())

    def throttled(self, files: Sequence[CollectorFile]) -> list[str]:
        """Returns the names of the timers and events that were throttled."""
        names = [t.name for file in files for t in file.timers.values() if t.throttled is not None]
        return list(dict.fromkeys([*names, *self.throttled_events]))


class Split(NamedTuple):
    """The totals of the ranks, which reports show, and those of the launchers."""

    ranks: TimerTotals
    launchers: TimerTotals

    @classmethod
    def empty(cls) -> "Split":
        return cls(ranks=TimerTotals(), launchers=TimerTotals())

    def add(self, other: "Split") -> None:
        self.ranks.add(other.ranks)
        self.launchers.add(other.launchers)

    def whole(self) -> TimerTotals:
        totals = TimerTotals()
        totals.add(self.ranks)
        totals.add(self.launchers)
        return totals


def _add_timers(split: Split, file: CollectorFile, launchers: Collection[int]) -> None:
    rows = file.whole("timers", "thread", "context", "calls", "time")
    rows["is_launcher"] = tables.is_in(rows.pop("thread"), launchers)
    sums = tables.sum_by(rows, ["context", "is_launcher"])
    columns = (sums[name].tolist() for name in ("context", "is_launcher", "calls", "time"))
    for context, is_launcher, count, time in zip(*columns, strict=True):
        if timer := file.timers.get(file.contexts.get(context, (0, 0))[1]):
            totals = split.launchers if is_launcher else split.ranks
            calls = totals.kernel_calls if timer.group == TimerGroup.KERNEL else totals.calls
            calls[timer.name or _UNNAMED] += count
            totals.times[timer.name or _UNNAMED] += time
            totals.estimated_cost += count * timer.cost


def _counts_by_world(
    file: CollectorFile, events: Table, rank_ids: Mapping[int, RankId]
) -> dict[int, dict[int, int]]:
    """Returns each event's count in each world."""
    rows = {name: events[name] for name in ("event", "count")}
    threads, group = np.unique(events["thread"], return_inverse=True)
    locations = map((file.threads | file.streams).get, threads.tolist())
    found = (location and rank_ids.get(location.process) for location in locations)
    rows["world"] = np.array([each.world if each else NO_WORLD for each in found], np.int64)[group]
    sums = tables.sum_by(rows, ["event", "world"])
    counts: dict[int, dict[int, int]] = {}
    columns = (sums[name].tolist() for name in ("event", "world", "count"))
    for event, world, count in zip(*columns, strict=True):
        counts.setdefault(event, {})[world] = count
    return counts


def _add_events(
    split: Split, file: CollectorFile, events: Table, rank_ids: Mapping[int, RankId]
) -> None:
    counts = _counts_by_world(file, events, rank_ids)
    for event in file.events.values():
        for world, count in counts.get(event.id, {NO_WORLD: 0}).items():
            totals = split.launchers if count and world == NO_WORLD else split.ranks
            totals.event_counts[event.type, world] += count
            totals.estimated_cost += count * event.cost
        if event.throttled is not None:
            split.ranks.throttled_events[event.name] += 1


def _add_metrics(split: Split, file: CollectorFile, launchers: Collection[int]) -> None:
    if not (file.header and file.header.metrics):
        return
    if file.header.counts_by_sampling:
        rows = file.whole("samples")
    else:
        rows = file.whole("timers")
        rows = tables.take(rows, rows["context"] == schema.ROOT_CONTEXT)
    is_launcher = tables.is_in(rows["thread"], launchers)
    for totals, is_own in ((split.ranks, ~is_launcher), (split.launchers, is_launcher)):
        own = tables.take(rows, is_own)
        for name, terms in file.header.metrics.items():
            totals.metrics[name] += sum(
                weight * int(np.sum(own.get(f"counter_{index}", 0))) for weight, index in terms
            )


def event_sums(file: CollectorFile) -> Table:
    """Returns the count and the sum of each event's values on each thread."""
    rows, keys = file.whole("events", "thread", "event", "count", "sum"), ["thread", "event"]
    group, examples = tables.groups(rows, keys)
    counts = np.zeros(len(examples), np.int64)
    np.add.at(counts, group, rows["count"])
    sums = np.bincount(group, rows["sum"], len(examples))
    return {key: rows[key][examples] for key in keys} | {"count": counts, "sum": sums}


def of_file(file: CollectorFile, events: Table, rank_ids: Mapping[int, RankId]) -> Split:
    """Adds up all of a file's timers, events and counters.

    `events` are its `event_sums`, and `rank_ids` are by process.
    """
    processes = {process for process, rank_id in rank_ids.items() if rank_id.is_launcher}
    locations = (file.threads | file.streams).values()
    launchers = {each.id for each in locations if each.process in processes}
    split = Split.empty()
    _add_timers(split, file, launchers)
    _add_events(split, file, events, rank_ids)
    _add_metrics(split, file, launchers)
    return split
