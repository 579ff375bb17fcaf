"""--trace: takes single events from BPF, the runtime and the samples, for the ranks asked for."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import numpy as np

from tausample import tables
from tausample.bpf.layouts import TRACE_LOSSES, SampleKind
from tausample.ranges import Ranges
from tausample.recording import schema, trace_file
from tausample.recording.trace_writer import TraceWriter
from tausample.runtime.trace import Kind
from tausample.sampler.backend import Backend
from tausample.sampler.options import Options
from tausample.sampler.processes import Process, Processes
from tausample.sampler.timer_tree import TimerTree
from tausample.sampler.user import as_calling_user
from tausample.sampler.waits import Waits
from tausample.tables import Array, Table

_SELF = -3  # as a peer
_HEAPS = {Kind.HEAP: "Heap Memory Used", Kind.SYMMETRIC_HEAP: "Symmetric Heap Used"}
_SAMPLE = dict.fromkeys(("thread", "time", "context", "stack", "end", "weight"), "u8")
_IN_KILOBYTES = " (KB)"

# From the numbers in an event's value and its subjects: a gauge's name, and its values.
Naming = Callable[[Kind, int, Array], tuple[str, Array] | None]


class Tracing:
    """Times come in as CLOCK_MONOTONIC, and contexts as words."""

    def __init__(
        self, options: Options, path: Path, backend: Backend, processes: Processes, origin: int
    ) -> None:
        self._writer = TraceWriter(path, options.max_trace_size, as_calling_user)
        self._writer.status.ranks = options.trace_ranks
        self._ranks = Ranges(options.trace_ranks) if options.trace_ranks else None
        self._backend, self._processes, self._origin = backend, processes, origin
        self._switched_off: dict[Process, int | None] = {}  # with the image that it was in
        self._has_stopped_backend = False
        self._single_samples: list[tuple[int, ...]] = []
        self.losses: Counter[str] = Counter()

    @property
    def is_on(self) -> bool:
        return self._writer.status.stopped is None

    def wants(self, process: Process) -> bool:
        rank = process.record.rank
        is_chosen = self._ranks is None or (rank is not None and rank in self._ranks)
        return self.is_on and is_chosen

    def follow(self, changed: Iterable[Process], ended: Iterable[Process]) -> None:
        """Spares BPF the ranks that are not wanted. A process with no rank may yet get one."""
        for process in changed if self._ranks else ():
            thread = next(iter(process.live_threads), None)
            is_off = process.record.rank is not None and not self.wants(process)
            if thread and is_off and self._switched_off.get(process, -1) != process.image:
                self._backend.set_traced(thread, False)
                self._switched_off[process] = process.image
            elif thread and not is_off and self._switched_off.pop(process, -1) != -1:
                self._backend.set_traced(thread, True)
        for process in ended:
            self._switched_off.pop(process, None)

    def _since(self, thread_id: int) -> int:
        """Before its exec, a launched program is still ourselves."""
        thread = self._processes.threads.get(thread_id)
        if thread is None or thread.process.is_held or not self.wants(thread.process):
            return 1 << 62
        return self._processes.start_of(thread)

    def _by_thread(self, threads: Array, find: Callable[[int], int]) -> Array:
        group, examples = tables.groups({"thread": threads}, ["thread"])
        return np.array(list(map(find, threads[examples].tolist())), np.int64)[group]

    def _add(self, name: str, table: Table) -> None:
        if self.is_on and tables.length(table):
            table = table | {"time": table["time"].astype(np.int64) - self._origin}
            if "context" in table:
                table["place"] = self._writer.places.of(table["context"].astype(np.uint64))
            self._writer.add(name, table)

    def _wanted(self, table: Table) -> Table:
        if not tables.length(table):
            return table
        since = self._by_thread(table["thread"], self._since)
        return tables.take(table, table["time"].astype(np.int64) >= since)

    def add_from_samples(self, samples: Array, stacks: Array, ends: Array) -> None:
        """BPF's, some of which stand for a preemption that has just ended."""
        found = {name: samples[name] for name in ("thread", "time", "context", "weight")}
        found |= {"stack": stacks, "end": ends}
        self._add(
            "samples", self._wanted(tables.take(found, samples["kind"] == SampleKind.RUNNING))
        )
        found |= {"length": found["weight"], "cause": np.full(len(stacks), schema.Cause.PREEMPTED)}
        self.add_waits(tables.take(found, samples["kind"] == SampleKind.PREEMPTED))

    def add_sample(
        self, thread: int, moment: int, context: int, stack: int, end: int, weight: int
    ) -> None:
        self._single_samples.append((thread, moment, context, stack, end, weight))

    def add_waits(self, waits: Table) -> None:
        """Columns thread, time (of the end), length, context, stack, end and cause."""
        waits = self._wanted(waits)
        starts = waits["time"].astype(np.int64) - waits["length"].astype(np.int64)
        self._add("waits", waits | {"time": starts})

    def add_reading(self, process: Process, name: str, value: float) -> None:
        if self.wants(process):
            is_memory = name.endswith(_IN_KILOBYTES)
            gauge = self._writer.gauge(name.removesuffix(_IN_KILOBYTES), "bytes" * is_memory)
            thread = self._main_thread(min(process.live_threads))
            row = thread, time.monotonic_ns(), gauge, value * (1024 if is_memory else 1)
            columns = {"thread": "i8", "time": "i8", "gauge": "i8", "value": "f8"}
            self._add("gauges", schema.table_of(columns, [row]))

    def add_exec(self, threads: Collection[int], moment: int) -> None:
        rows = [(thread, moment, trace_file.EXEC) for thread in threads]
        self._add("edges", schema.table_of(dict.fromkeys(("thread", "time", "edge"), "i8"), rows))

    def add_from_bpf(self, traced: Array, waits: Waits, naming: Naming) -> None:
        events = self._wanted({name: traced[name] for name in traced.dtype.names or ()})
        own = tables.take(events, events["kind"] == Kind.WAIT)
        own |= {"context": own["subject"], "ticket": own["value"], "length": own["detail"]}
        self.add_waits(own | waits.trace(own))
        self.add_events(events, naming)

    def add_events(self, events: Table, naming: Naming) -> None:
        """Of wanted threads: columns thread, and those of trace_kinds.h."""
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
        self._add_gauges(tables.take(events, events["kind"] >= Kind.MARK), naming)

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

    def _add_gauges(self, events: Table, naming: Naming) -> None:
        if not tables.length(events):
            return
        events, starts = tables.grouped(events, ["kind", "value"])
        for rows in np.split(np.arange(tables.length(events)), starts[1:]):
            own = tables.take(events, rows)
            kind = Kind(min(own["kind"][0], Kind.MORE))
            if kind in _HEAPS:
                found: tuple[str, Array] | None = _HEAPS[kind], own["subject"].view(np.int64)
            else:
                found = naming(kind, int(own["value"][0]), own["subject"])
            if found is None:
                continue
            is_memory = kind not in (Kind.EVENT, Kind.MARK)
            if is_memory:
                own["thread"] = self._by_thread(own["thread"], self._main_thread)
            gauge = self._writer.gauge(found[0], "bytes" * is_memory)
            own |= {"gauge": np.full(len(rows), gauge), "value": found[1]}
            self._add("gauges", tables.take(own, np.isfinite(found[1])))

    def reach(self, moment: int) -> None:
        """After a batch."""
        rows, self._single_samples = self._single_samples, []
        self._add("samples", self._wanted(schema.table_of(_SAMPLE, rows)))
        self._writer.reach(moment - self._origin)
        if not self.is_on and not self._has_stopped_backend:
            self._has_stopped_backend = True
            self._backend.stop_tracing()

    def commit(self, tree: TimerTree, counters: Counter[str], is_last: bool) -> schema.TraceStatus:
        """The backend's losses of events are taken out of `counters`."""
        self._writer.commit(tree.place_of, is_last)
        lost = self.losses + Counter({name: counters.pop(name, 0) for name in TRACE_LOSSES})
        status = self._writer.status
        status.lost, status.messages_lost = lost["trace_events_lost"], lost["trace_messages_lost"]
        return status

    def give_way(self, why: str) -> schema.TraceStatus | None:
        """None if it has no more room to give."""
        return self._writer.status if self._writer.give_way(why) else None

    def close(self) -> None:
        self._writer.close()
