"""The tables of --trace, into which sources put single events of the ranks that are asked for."""

import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tausample.backend.records import SampleKind
from tausample.catalog.events import EventType
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.recording import schema, trace_file
from tausample.recording.trace_writer import TraceWriter
from tausample.runtime.reader.trace import Kind
from tausample.sampler.processes.tracker import Process, Processes
from tausample.sampler.settings.options import Options
from tausample.sampler.store.timer_tree import TimerTree
from tausample.sampler.system.user import as_calling_user
from tausample.text.ranges import Ranges

_SELF = -3  # as a peer
_SAMPLE = dict.fromkeys(("thread", "time", "context", "stack", "end", "weight"), "u8")
_NEVER = 1 << 62

# Gives the name and the detail that lie at an offset in an arena's table of names.
NamesAt = Callable[[int], tuple[str, str]]


class TracedValues(NamedTuple):
    """The traced values of one quantity, as BPF or the runtime wrote them."""

    key: int  # says which quantity; see abi/trace_kinds.h
    words: Array  # the values, as unsigned 64-bit numbers
    names_at: NamesAt


# Gives the values' type and the values in its unit, or None to leave them out.
Decoder = Callable[[TracedValues], tuple[EventType, Array] | None]


def _no_names(offset: int) -> tuple[str, str]:
    return "", ""


class Tracing:
    """One collector's trace. Times come in as CLOCK_MONOTONIC, and contexts as context hashes."""

    def __init__(self, options: Options, path: Path, processes: Processes, origin: int) -> None:
        self._writer = TraceWriter(path, options.max_trace_size, as_calling_user)
        self._writer.status.ranks = options.trace_ranks
        self._ranks = Ranges(options.trace_ranks) if options.trace_ranks else None
        self._processes, self._origin = processes, origin
        self._single_samples: list[tuple[int, ...]] = []
        self._last_sample = 0  # its time, from the origin
        self._decoders: dict[tuple[int, int], Decoder] = {}

    def decode_with(self, decoder: Decoder, kind: Kind, feature: str = "") -> None:
        """Sets the decoder for one kind of traced value. A LEVEL also has its feature's letter."""
        self._decoders[kind, ord(feature) if feature else 0] = decoder

    @property
    def writer(self) -> TraceWriter:
        return self._writer

    @property
    def is_on(self) -> bool:
        """False once the trace has reached its size, or has had to make room for the profile."""
        return self._writer.status.stopped is None

    def wants(self, process: Process) -> bool:
        """Returns whether a process's events are to be traced."""
        rank = process.record.rank
        is_chosen = self._ranks is None or (rank is not None and rank in self._ranks)
        return self.is_on and is_chosen

    def _since(self, thread_id: int) -> int:
        """Returns when a thread's events begin. Before its exec, a program is still tausample."""
        thread = self._processes.threads.get(thread_id)
        if thread is None or thread.process.is_held or not self.wants(thread.process):
            return _NEVER
        return self._processes.start_of(thread)

    def _by_thread(self, threads: Array, find: Callable[[int], int]) -> Array:
        group, examples = tables.groups({"thread": threads}, ["thread"])
        return np.array(list(map(find, threads[examples].tolist())), np.int64)[group]

    def _add(self, name: str, table: Table) -> None:
        if self.is_on and tables.length(table):
            table = table | {"time": table["time"].astype(np.int64) - self._origin}
            if name == "samples":
                self._last_sample = max(self._last_sample, int(table["time"].max()))
            if "context" in table:
                table["place"] = self._writer.places.of(table["context"].astype(np.uint64))
            self._writer.add(name, table)

    def wanted(self, table: Table) -> Table:
        """Returns the rows whose thread is traced at their time."""
        if not tables.length(table):
            return table
        since = self._by_thread(table["thread"], self._since)
        return tables.take(table, table["time"].astype(np.int64) >= since)

    def add_from_samples(self, samples: Array, stacks: Array, ends: Array) -> None:
        """Adds BPF's samples, some of which stand for a preemption that has just ended."""
        found = {name: samples[name] for name in ("thread", "time", "context", "weight")}
        found |= {"stack": stacks, "end": ends}
        self._add("samples", self.wanted(tables.take(found, samples["kind"] == SampleKind.RUNNING)))
        found |= {"length": found["weight"], "cause": np.full(len(stacks), schema.Cause.PREEMPTED)}
        self.add_waits(tables.take(found, samples["kind"] == SampleKind.PREEMPTED))

    def add_sample(
        self, *, thread: int, moment: int, context: int, stack: int, end: int, weight: int
    ) -> None:
        """Adds one sample that did not come in an array."""
        self._single_samples.append((thread, moment, context, stack, end, weight))

    def add_waits(self, waits: Table) -> None:
        """Adds waits: the columns thread, time (of the end), length, context, stack, end, cause."""
        waits = self.wanted(waits)
        starts = waits["time"].astype(np.int64) - waits["length"].astype(np.int64)
        self._add("waits", waits | {"time": starts})

    def _add_values(self, type: EventType, rows: Table) -> None:
        """Adds rows with the columns thread, time and value. A trace has all memory in bytes."""
        name, unit = type.name, "bytes" if type.unit in ("bytes", "KB") else ""
        if type.unit == "KB":
            name, rows = name.removesuffix(" (KB)"), rows | {"value": rows["value"] * 1024}
        gauges = np.full(tables.length(rows), self._writer.gauge(name, unit))
        self._add("gauges", tables.take(rows | {"gauge": gauges}, np.isfinite(rows["value"])))

    def add_reading(
        self, process: Process, type: EventType, value: float, moment: int | None = None
    ) -> None:
        """Adds a value for a whole process, which is of now unless `moment` is given."""
        if self.wants(process):
            row = process.first_thread, moment or time.monotonic_ns(), value
            columns = {"thread": "i8", "time": "i8", "value": "f8"}
            self._add_values(type, schema.table_of(columns, [row]))

    def add_exec(self, threads: Collection[int], moment: int) -> None:
        """Adds the exec that has ended all timers of these threads."""
        rows = [(thread, moment, trace_file.EXEC) for thread in threads]
        self._add("edges", schema.table_of(dict.fromkeys(("thread", "time", "edge"), "i8"), rows))

    def add_events(self, events: Table, names_at: NamesAt = _no_names) -> None:
        """Adds events of wanted threads, with the column thread and those of trace_kinds.h."""
        is_edge = events["kind"] <= Kind.LEAVE
        if not self.is_on or not len(is_edge):
            return
        edges = {name: events[name] for name in ("thread", "time", "kind", "subject")}
        edges = edges if is_edge.all() else tables.take(edges, is_edge)
        edge = self._writer.places.of(np.ascontiguousarray(edges["subject"])) * 2 + edges["kind"]
        self._add("edges", edges | {"edge": edge})
        if is_edge.all():
            return
        events = tables.take(events, ~is_edge)
        self._add_messages(tables.take(events, events["kind"] <= Kind.GET))
        self._add_gauges(tables.take(events, events["kind"] >= Kind.MARK), names_at)

    def _rank(self, thread: int) -> int:
        rank = self._processes.threads[thread].process.record.rank
        return -1 if rank is None else rank

    def _add_messages(self, events: Table) -> None:
        if not tables.length(events):
            return
        kinds, peers = events["kind"] - Kind.SEND, (events["value"] >> 32).astype(np.int32)
        is_arrival = np.isin(events["kind"], (Kind.RECEIVE, Kind.GET))
        peers = np.where(peers == _SELF, self._by_thread(events["thread"], self._rank), peers)
        numbers: Table = {
            "peer": peers,
            "bytes": events["subject"].astype(np.int64),
            "tag": events["value"].astype(np.int32),
            "communicator": events["detail"].astype(np.int32),
        }
        # Just inside the call, so that no reader has to choose between two that touch.
        times = events["time"].astype(np.int64) + np.where(is_arrival, -1, 1)
        known = {name: np.maximum(column, -1) for name, column in numbers.items()}
        self._add("messages", known | {"thread": events["thread"], "time": times, "kind": kinds})

    def _main_thread(self, thread: int) -> int:
        return self._processes.threads[thread].process.first_thread

    def _add_gauges(self, events: Table, names_at: NamesAt) -> None:
        if not tables.length(events):
            return
        events["feature"] = np.where(events["kind"] == Kind.LEVEL, events["detail"], 0)
        events, starts = tables.grouped(events, ["kind", "feature", "value"])
        for rows in np.split(np.arange(tables.length(events)), starts[1:]):
            own = tables.take(events, rows)
            kind, feature, key = (int(own[name][0]) for name in ("kind", "feature", "value"))
            decode = self._decoders.get((kind, feature))
            if not decode or not (found := decode(TracedValues(key, own["subject"], names_at))):
                continue
            if kind not in (Kind.EVENT, Kind.MARK):  # it is a level of the whole process
                own["thread"] = self._by_thread(own["thread"], self._main_thread)
            self._add_values(found[0], own | {"value": found[1]})

    def reach(self, moment: int) -> None:
        """Says that all events up to `moment` will have been added by the next commit.

        The trace also reaches past its last sample, since a thread is sampled while it exits.
        """
        rows, self._single_samples = self._single_samples, []
        self._add("samples", self.wanted(schema.table_of(_SAMPLE, rows)))
        self._writer.reach(max(moment - self._origin, self._last_sample + 1))

    def commit(self, tree: TimerTree, is_last: bool) -> schema.TraceStatus:
        """Writes what has been added. Call it after the slice that defines their contexts."""
        self._writer.commit(tree.trace_context_of, is_last)
        return self._writer.status

    def give_way(self, why: str) -> schema.TraceStatus | None:
        """Cuts the trace back to free disk space. Returns its status; None if it cannot."""
        return self._writer.status if self._writer.give_way(why) else None

    def close(self) -> None:
        self._writer.close()
