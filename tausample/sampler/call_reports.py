"""Gives TAU's names to what wrappers and uprobes report about calls of MPI and OpenSHMEM."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tausample import heap_events, moments, tables
from tausample import message_names as names
from tausample.recording.writer import Writer
from tausample.runtime import apis
from tausample.runtime.apis import Report
from tausample.sampler.pauses import Pauses
from tausample.sampler.processes import Process, Processes
from tausample.sampler.timer_tree import TimerTree
from tausample.tables import Array, Table

_SELF = -3
_PLAIN = {
    Report.SENT: [names.SENT],
    Report.FETCHED: [names.RECEIVED],
    Report.RECEIVED: [names.RECEIVED],
    Report.RECEIVED_IN_WAIT: [names.RECEIVED, names.RECEIVED_IN_WAIT],
    Report.FILE_READ: [names.FILE_READ],
    Report.FILE_WRITTEN: [names.FILE_WRITTEN],
    Report.READ_RATE: [names.READ_RATE],
    Report.WRITE_RATE: [names.WRITE_RATE],
    Report.HEAP_USED: ["Symmetric Heap Used (KB)"],
    **{
        report: [names.COLLECTIVE + report.name.lower().replace("_", "-")]
        for report in Report
        if Report.BROADCAST <= report <= Report.ALL_TO_ALL
    },
}
_IN_CONTEXT = {Report.ALLOCATED: "Symmetric Heap Allocate", Report.FREED: "Symmetric Heap Free"}
_AT_EDGES = {
    Report.HEAP_AT_ENTRY: heap_events.AT_ENTRY,
    Report.HEAP_AT_EXIT: heap_events.AT_EXIT,
    Report.HEAP_INCREASE: heap_events.INCREASE,
    Report.HEAP_DECREASE: heap_events.DECREASE,
}
_IN_CONTEXT |= _AT_EDGES
_BY_PEER = {
    Report.SENT: names.SENT_TO,
    Report.FETCHED: names.FETCHED_FROM,
    Report.WAITED: names.WAITED_FOR,
}
_LOSSES = {
    Report.SIZE_UNKNOWN: "message_sizes_unknown",
    Report.SIZE_ESTIMATED: "message_sizes_estimated",
    Report.NOT_FOLLOWED: "requests_not_followed",
    Report.CUT_SHORT: "calls_cut_short",
}


class _Name(NamedTuple):
    text: str
    has_context: bool


def _names_of(report: Report, peer: int) -> Iterator[_Name]:
    yield from (_Name(text, False) for text in _PLAIN.get(report, ()))
    if report in _IN_CONTEXT:
        yield _Name(_IN_CONTEXT[report], True)
    if report in _BY_PEER and peer >= 0:
        yield _Name(_BY_PEER[report].format(peer), True)


def _unit(report: Report, tick: float) -> float:
    """How many of the reported make one of its event's unit. `tick` is in nanoseconds."""
    if report in (Report.READ_RATE, Report.WRITE_RATE):
        return tick * (1 << apis.RATE_BITS) / 1e3
    if report == Report.HEAP_USED or report in _AT_EDGES:
        return heap_events.KILOBYTE
    return 1e3 / tick if report == Report.WAITED else 1


class CallReports:
    def __init__(
        self, tree: TimerTree, processes: Processes, pauses: Pauses, writer: Writer
    ) -> None:
        self._tree, self._processes, self._pauses, self._writer = tree, processes, pauses, writer
        self._events: dict[int, list[int]] = {}  # by subject
        self._grids: WeakKeyDictionary[Process, dict[int, tuple[int, int]]] = WeakKeyDictionary()
        self._gathered: list[Table] | None = None
        self.losses: Counter[str] = Counter()

    def add_markers(self, markers: Array, first_site: int) -> None:
        """Takes BPF's, one for each value."""
        reports, peers = markers["site"].astype(np.int64) - first_site, markers["peer"].copy()
        for index in np.flatnonzero((reports == Report.PAUSED) | (peers == _SELF)).tolist():
            if (thread := self._processes.threads.get(int(markers["thread"][index]))) is None:
                continue
            if reports[index] == Report.PAUSED:
                self._pauses.of(thread.process).toggle(int(markers["value"][index]))
            elif thread.process.record.rank is not None:
                peers[index] = thread.process.record.rank
        rows = {name: markers[name] for name in ("thread", "context")}
        rows["subject"] = reports << 32 | peers.view(np.uint32)
        values = moments.of_values(markers["value"].astype(float))
        self.add(moments.merge_by(rows | values, list(rows)), tick=1)

    @contextlib.contextmanager
    def gathering(self, tick: float) -> Iterator[None]:
        """Many processes' rows are added as one table, which costs little more than one's."""
        parts = self._gathered = list[Table]()
        try:
            yield
        finally:
            self._gathered = None
        if parts:
            self.add(tables.concatenate(parts), tick)

    def add(self, rows: Table, tick: float) -> None:
        """Takes the columns thread, context and subject, and those of moments."""
        if self._gathered is not None:
            self._gathered.append(rows)
            return
        reports = (rows["subject"] >> 32).astype(np.int64)
        if reports.max(initial=0) >= len(Report):  # the program can write anything
            is_known = reports < len(Report)
            rows, reports = tables.take(rows, is_known), reports[is_known]
        present = set(reports.tolist())
        self._count_losses(rows, reports, present)
        if Report.COORDINATE in present:
            self._place_in_grids(tables.take(rows, reports == Report.COORDINATE))
        events = list(map(self._events_of, rows["subject"].tolist()))
        units = np.ones(len(Report))
        for report in present:
            units[report] = _unit(Report(report), tick)
        rows = moments.in_units(rows, units[reports])
        rows = tables.take(rows, np.arange(len(events)).repeat(list(map(len, events))))
        self._tree.add_values(rows | {"event": np.array([each for ids in events for each in ids])})

    def _events_of(self, subject: int) -> list[int]:
        if subject not in self._events:
            peer = int(np.uint32(subject % (1 << 32)).astype(np.int32))
            named = _names_of(Report(subject >> 32), peer)
            self._events[subject] = [self._tree.event(*name).id for name in named]
        return self._events[subject]

    def _count_losses(self, rows: Table, reports: Array, present: set[int]) -> None:
        for report, counter in _LOSSES.items():
            if report in present:
                self.losses[counter] += int(rows["count"] @ (reports == report))
        # The peer's sign bit lies just below the report.
        signs = rows["subject"] >> 31
        has_no_peer = (signs == Report.SENT << 1 | 1) | (signs == Report.FETCHED << 1 | 1)
        self.losses["message_peers_unknown"] += int(rows["count"] @ has_no_peer)

    def _place_in_grids(self, rows: Table) -> None:
        for thread_id, subject, value in zip(
            *(rows[name].tolist() for name in ("thread", "subject", "max")), strict=True
        ):
            if (thread := self._processes.threads.get(thread_id)) is None:
                continue
            grid, record = self._grids.setdefault(thread.process, {}), thread.process.record
            grid[subject % (1 << 32)] = divmod(int(value), 1 << apis.COORDINATE_BITS)
            columns = zip(*(grid[dimension] for dimension in sorted(grid)), strict=True)
            for key, numbers in zip(("Dimensions", "Coordinates"), columns, strict=True):
                record.metadata[f"MPI Cartesian {key}"] = f"({','.join(map(str, numbers))})"
            self._writer.define(record)
