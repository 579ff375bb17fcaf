"""The use of the heap: each process's peak, and the bytes of each timer and allocation class.

`profile.topics.heap` has the totals by the line that allocated.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tausample.catalog import heap
from tausample.catalog.events import EventKind
from tausample.columns import moments, tables
from tausample.columns.tables import Array
from tausample.profile import events
from tausample.profile.measurements import Measurements
from tausample.profile.tree import ROOT, TIMER

OF_CLASSES = (heap.CLASS_ALLOCATE, heap.CLASS_FREE, heap.CLASS_LIVE)


@dataclass(frozen=True, kw_only=True)
class Peak:
    """The most that one process had in use."""

    threads: Array  # the ids of the process's threads
    size: float  # in bytes
    time: float  # the middle of its slice, in nanoseconds
    node: int  # the timer that it was reached under


@dataclass(frozen=True, kw_only=True)
class TimerUse:
    """The bytes of one timer, with those of the timers inside it."""

    node: int
    allocated: float
    freed: float
    peak: float
    # The mean in use when it started and when it stopped, if that was recorded.
    at_entry: float | None
    at_exit: float | None


class Statistics(NamedTuple):
    """One kind of event of an allocation class, over all threads."""

    calls: int = 0
    total: int = 0
    most: int = 0


@dataclass(frozen=True, kw_only=True)
class ClassUse:
    """The bytes of one of the allocation classes that a program names through TAU's API."""

    name: str
    allocated: Statistics
    freed: Statistics
    most_live: int | None  # None if the live bytes were not recorded

    @property
    def live(self) -> int | None:
        """The bytes that were not freed."""
        return None if self.most_live is None else self.allocated.total - self.freed.total


def peaks(data: Measurements, kind: EventKind) -> list[Peak]:
    """Returns each process's peak, the highest first. `kind` gives the kilobytes in use."""
    values = events.of_kind(data, kind)
    if not len(values["thread"]):
        return []
    found, by_thread = [], np.argsort(values["thread"], kind="stable")
    threads = {"id": data.threads.ids, "process": data.threads.process_numbers()}
    threads, starts = tables.grouped(threads, ["process"])
    for ids in np.split(threads["id"], starts)[1:]:
        span = values["thread"].searchsorted([ids.min(), ids.max() + 1], sorter=by_thread)
        if len(rows := by_thread[slice(*span)]):
            row = rows[values["max"][rows].argmax()]
            peak = Peak(
                threads=ids,
                size=values["max"][row] * heap.KILOBYTE,
                time=data.slices[values["slice"][row]].mean(),
                node=values["node"][row],
            )
            found.append(peak)
    return sorted(found, key=lambda peak: -peak.size)


def _mean_bytes(data: Measurements, kind: EventKind) -> dict[int, float]:
    """Returns the mean of an event in kilobytes for each node that has it, as bytes."""
    values = moments.merge_by(events.of_kind(data, kind), ["node"])
    means = values["sum"] / values["count"] * heap.KILOBYTE
    return dict(zip(values["node"].tolist(), means.tolist(), strict=True))


def by_timer(data: Measurements) -> list[TimerUse]:
    """Returns the timers under which blocks were allocated or freed, the most allocated first."""
    parents = data.tree.parents
    allocated, freed, peak = np.zeros((3, len(data.tree)))
    for sums, kind in ((allocated, heap.ALLOCATE), (freed, heap.FREE)):
        values = events.of_kind(data, kind)
        np.add.at(sums, values["node"], values["sum"])
    values = events.of_kind(data, heap.IN_USE, heap.AT_ENTRY)
    np.maximum.at(peak, values["node"], values["max"] * heap.KILOBYTE)
    for node in np.flatnonzero(data.tree.is_kind(TIMER))[:0:-1].tolist():
        allocated[parents[node]] += allocated[node]
        freed[parents[node]] += freed[node]
        peak[parents[node]] = max(peak[parents[node]], peak[node])
    at_entry, at_exit = _mean_bytes(data, heap.AT_ENTRY), _mean_bytes(data, heap.AT_EXIT)
    found = [
        TimerUse(
            node=node,
            allocated=allocated[node],
            freed=freed[node],
            peak=peak[node],
            at_entry=at_entry.get(node),
            at_exit=at_exit.get(node),
        )
        for node in np.flatnonzero((allocated != 0) | (freed != 0)).tolist()
        if node != ROOT
    ]
    return sorted(found, key=lambda timer: -timer.allocated)


def by_class(data: Measurements) -> list[ClassUse]:
    """Returns the allocation classes, the most allocated first."""
    totals = moments.merge_by(events.of_kind(data, *OF_CLASSES), ["event"])
    columns = (totals[name].tolist() for name in ("event", "count", "sum", "max"))
    classes: dict[str, dict[str, Statistics]] = defaultdict(dict)  # by name and kind of event
    for index, calls, total, most in zip(*columns, strict=True):
        event = data.event_names[index].type
        statistics = Statistics(calls=round(calls), total=round(total), most=round(most))
        classes[str(event.attributes.get("name", ""))][event.kind] = statistics
    found = []
    for name, kinds in classes.items():
        live = kinds.pop(heap.CLASS_LIVE.kind, None)
        if kinds:  # or else it is a program's own event, whose name only looks like a class's
            use = ClassUse(
                name=name,
                allocated=kinds.get(heap.CLASS_ALLOCATE.kind, Statistics()),
                freed=kinds.get(heap.CLASS_FREE.kind, Statistics()),
                most_live=live.most if live else None,
            )
            found.append(use)
    return sorted(found, key=lambda use: (-use.allocated.total, use.name))
