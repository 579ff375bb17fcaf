"""Turns what wrappers and uprobes report about calls of MPI and OpenSHMEM into events.

A report's subject has its `Report` in the upper 32 bits, and its peer in the lower.
"""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from tausample.catalog import messages
from tausample.catalog.events import EventType
from tausample.columns import moments, tables
from tausample.columns.tables import Array, Table
from tausample.runtime import apis
from tausample.runtime.apis import Report
from tausample.runtime.reader import layouts, trace
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources import markers
from tausample.sampler.sources.arena_source import ArenaSource, ProcessArena
from tausample.sampler.store.store import Store
from tausample.sampler.store.tracing import TracedValues

_SELF = -3  # as a peer
_KILOBYTE = 1024
_WITHOUT_CONTEXT = {
    Report.SENT: [messages.SENT()],
    Report.FETCHED: [messages.RECEIVED()],
    Report.RECEIVED: [messages.RECEIVED()],
    Report.RECEIVED_IN_WAIT: [messages.RECEIVED(), messages.RECEIVED_IN_WAIT()],
    Report.FILE_READ: [messages.FILE_BYTES(direction="read")],
    Report.FILE_WRITTEN: [messages.FILE_BYTES(direction="write")],
    Report.READ_RATE: [messages.FILE_BANDWIDTH(direction="read")],
    Report.WRITE_RATE: [messages.FILE_BANDWIDTH(direction="write")],
    Report.HEAP_USED: [messages.SYMMETRIC_HEAP_USED()],
    **{
        report: [messages.COLLECTIVE(operation=report.name.lower().replace("_", "-"))]
        for report in Report
        if Report.BROADCAST <= report <= Report.ALL_TO_ALL
    },
}
_WITH_CONTEXT = {
    Report.ALLOCATED: messages.SYMMETRIC_ALLOCATE(),
    Report.FREED: messages.SYMMETRIC_FREE(),
}
_BY_PEER = {
    Report.SENT: messages.SENT_TO,
    Report.FETCHED: messages.FETCHED_FROM,
    Report.WAITED: messages.WAITED_FOR,
}
_LOSSES = {
    Report.SIZE_UNKNOWN: "message_sizes_unknown",
    Report.SIZE_ESTIMATED: "message_sizes_estimated",
    Report.NOT_FOLLOWED: "requests_not_followed",
    Report.CUT_SHORT: "calls_cut_short",
}


def _types_of(report: Report, peer: int) -> Iterator[tuple[EventType, bool]]:
    """Yields the events that a report adds to, each with whether it has a context."""
    for type in _WITHOUT_CONTEXT.get(report, ()):
        yield type, False
    if report in _WITH_CONTEXT:
        yield _WITH_CONTEXT[report], True
    if report in _BY_PEER and peer >= 0:
        yield _BY_PEER[report](**messages.peer_attributes(peer)), True


def _unit(report: Report, tick: float) -> float:
    """Returns how many of a report's units make one of its event's. `tick` is in nanoseconds."""
    if report in (Report.READ_RATE, Report.WRITE_RATE):
        return tick * (1 << apis.RATE_BITS) / 1e3
    if report == Report.HEAP_USED:
        return _KILOBYTE
    return 1e3 / tick if report == Report.WAITED else 1


def _decode_symmetric_heap(values: TracedValues) -> tuple[EventType, Array]:
    return messages.SYMMETRIC_HEAP_USED(), values.words.view(np.int64) / _KILOBYTE


class MessageSource(ArenaSource):
    """The source of message sizes, waits for peers, MPI-IO, the symmetric heap and grids."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._events: dict[int, list[int]] = {}  # ids, by subject
        # By dimension: its size, and the process's coordinate in it.
        self._grids: WeakKeyDictionary[Process, dict[int, tuple[int, int]]] = WeakKeyDictionary()
        self._gathered: list[Table] = []
        if store.trace:
            store.trace.decode_with(_decode_symmetric_heap, trace.Kind.SYMMETRIC_HEAP)

    def on_markers(self, of_batch: Array) -> None:
        """Takes the reports of uprobes, which come as one marker for each value."""
        if not (chosen := markers.reports(of_batch)):
            return
        found, reports = chosen
        peers = found["peer"].copy()
        for index in np.flatnonzero((reports == Report.PAUSED) | (peers == _SELF)).tolist():
            if (thread := self.store.processes.threads.get(int(found["thread"][index]))) is None:
                continue
            if reports[index] == Report.PAUSED:
                self.store.pauses.of(thread.process).toggle(int(found["value"][index]))
            elif thread.process.record.rank is not None:
                peers[index] = thread.process.record.rank
        rows = {name: found[name] for name in ("thread", "context")}
        rows["subject"] = reports << 32 | peers.view(np.uint32)
        values = moments.of_values(found["value"].astype(float))
        self._add(moments.merge_by(rows | values, list(rows)), tick=1)

    def read(self, owner: ProcessArena, thread_ids: Array, is_last: bool) -> None:
        """Gathers the wrappers' reports, since adding one table for all processes is cheaper."""
        if rows := owner.arena.totals.whole_numbers(layouts.Kind.REPORT):
            self._gathered.append(rows | {"thread": thread_ids[rows["entry"]]})

    def detach(self, owner: ProcessArena) -> None:
        self.flush(is_last=False)  # so that they lie in the slice in which the process ended

    def flush(self, is_last: bool) -> None:
        parts, self._gathered = self._gathered, []
        if parts:
            self._add(tables.concatenate(parts), self.store.ticks.length)

    def _add(self, rows: Table, tick: float) -> None:
        """Adds rows with the columns thread, context and subject, and those of moments."""
        reports = (rows["subject"] >> 32).astype(np.int64)
        if reports.max(initial=0) >= len(Report):  # the program can write anything
            is_known = reports < len(Report)
            rows, reports = tables.take(rows, is_known), reports[is_known]
        present = set(reports.tolist())
        self._count_losses(rows, reports, present)
        if Report.COORDINATE in present:
            self._record_grids(tables.take(rows, reports == Report.COORDINATE))
        events = list(map(self._events_of, rows["subject"].tolist()))
        units = np.ones(len(Report))
        for report in present:
            units[report] = _unit(Report(report), tick)
        rows = moments.in_units(rows, units[reports])
        rows = tables.take(rows, np.arange(len(events)).repeat(list(map(len, events))))
        rows["event"] = np.array([each for ids in events for each in ids])
        self.store.tree.add_values(rows)

    def _events_of(self, subject: int) -> list[int]:
        if subject not in self._events:
            peer = int(np.uint32(subject % (1 << 32)).astype(np.int32))
            self._events[subject] = [
                self.store.tree.event(type, has_context=has_context).id
                for type, has_context in _types_of(Report(subject >> 32), peer)
            ]
        return self._events[subject]

    def _count_losses(self, rows: Table, reports: Array, present: set[int]) -> None:
        for report, counter in _LOSSES.items():
            if report in present:
                self.store.losses[counter] += int(rows["count"] @ (reports == report))
        # The peer's sign bit lies just below the report.
        signs = rows["subject"] >> 31
        has_no_peer = (signs == Report.SENT << 1 | 1) | (signs == Report.FETCHED << 1 | 1)
        self.store.losses["message_peers_unknown"] += int(rows["count"] @ has_no_peer)

    def _record_grids(self, rows: Table) -> None:
        """Records each process's coordinates in its Cartesian communicator as TAU's metadata."""
        for thread_id, subject, value in zip(
            *(rows[name].tolist() for name in ("thread", "subject", "max")), strict=True
        ):
            if (thread := self.store.processes.threads.get(thread_id)) is None:
                continue
            grid, record = self._grids.setdefault(thread.process, {}), thread.process.record
            grid[subject % (1 << 32)] = divmod(int(value), 1 << apis.COORDINATE_BITS)
            columns = zip(*(grid[dimension] for dimension in sorted(grid)), strict=True)
            for key, numbers in zip(("Dimensions", "Coordinates"), columns, strict=True):
                record.metadata[f"MPI Cartesian {key}"] = f"({','.join(map(str, numbers))})"
            self.store.writer.define(record)
