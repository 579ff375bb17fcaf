"""Follows processes with their uprobes, takes the values of USDT markers, and throttles both."""

import time
from collections.abc import Callable, Iterable

import numpy as np

from tausample.analysis.rules import mpi_names
from tausample.backend.events import Batch
from tausample.catalog import uprobes as notes
from tausample.catalog.events import EventType
from tausample.catalog.notes import Note
from tausample.columns import moments, tables
from tausample.columns.tables import Array, Table
from tausample.recording import schema
from tausample.runtime.reader import trace
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.processes.tracker import Process
from tausample.sampler.selection import libraries
from tausample.sampler.sources import markers
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.uprobes import usdt
from tausample.sampler.sources.uprobes.links import Links
from tausample.sampler.sources.uprobes.probes import Probes
from tausample.sampler.sources.uprobes.throttling import Throttler, Use
from tausample.sampler.store.services import Probing
from tausample.sampler.store.store import Store
from tausample.sampler.store.tracing import TracedValues

_LARGEST_VALUE = 2.0**460  # as in the runtime: sums of squares must stay finite
_LEAST_REPORTED_HOLD = 0.05  # seconds for which processes were stopped, in all


def _key(owner: schema.Timer | schema.Event) -> int:
    """Returns the number by which the throttler knows a timer or a marker's event."""
    return owner.id if isinstance(owner, schema.Timer) else -owner.id


class UprobeSource(Source, Probing):
    """The source of `--probe`, `--usdt`, the select file's uprobes, and fallback uprobes.

    BPF sums their timers, which bpf_totals.py reads.
    """

    is_available = True

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return bool(store.backend.bpf and store.backend.bpf.uprobes)

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        assert store.backend.bpf and store.backend.bpf.uprobes
        store.probing = self
        self._probes = Probes(store, store.backend.bpf.uprobes)
        self._probes.open_named_files()
        self._probes.prepare_expected_libraries()
        self._links = Links(store, self._probes, store.backend.bpf.uprobes)
        self.needs_handshake = self._probes.are_wanted
        self._throttler = Throttler(store.options.throttle)
        self._throttled: set[int] = set()
        if store.trace:
            store.trace.decode_with(self._decode_traced, trace.Kind.MARK)

    # The service for other sources and the session.

    @property
    def times_libraries(self) -> bool:
        return self._probes.times_libraries

    def update(self, process: Process) -> None:
        self._links.attach(process)

    def answer_handshake(self, process: Process, is_still_waiting: Callable[[], bool]) -> None:
        self._links.attach_to_waiting(process, is_still_waiting)

    def attach_before_exec(self, process: Process, path: str) -> MappedFile | None:
        """A static program makes no handshake, but a probe attached now survives its exec."""
        if not self._probes.are_wanted:
            return None
        executable = self.store.processes.files.at_path(path)
        self._links.attach(process, also=[executable] if executable else [])
        return executable

    def insist_on_matches(self) -> None:
        self._probes.insist_on_matches()

    def is_timed(self, file: MappedFile, address: int) -> bool:
        return self._probes.is_timed(file, address)

    def explain_breakpoint(self, process: Process, address: int) -> str | None:
        if (blame := self._links.breakpoints.blame(process, address)) is None:
            return None
        self.store.notes.add(blame.note)
        return blame.reason

    # Following the processes.

    def after_batch(self, batch: Batch) -> None:
        store, links, changed = self.store, self._links, self.store.processes.changed
        for process in changed:
            if not process.has_left and links.lacks_fallback(process):
                store.holds.add(process.record.pid)
        links.detach_from_changing_files()
        # valgrind's come first: they must be detached at once, and attaching the others is slow.
        for process in sorted(changed, key=lambda each: not store.reach.of(each).copier):
            if not (process.live_threads or process in store.processes.ended):
                continue
            if process.has_left:
                links.detach(process)
            else:
                links.attach(process)

    def after_exit(self, process: Process) -> None:
        self._links.detach(process)

    def files_in_use(self) -> Iterable[MappedFile]:
        return self._links.files

    def unmatched_notes(self) -> Iterable[Note]:
        return self._probes.notes()

    def close(self) -> None:
        self._links.detach_all()

    # Measurements.

    def on_markers(self, of_batch: Array) -> None:
        if (found := markers.numbered(of_batch, 0, markers.FIRST_OF_KERNEL)) is None:
            return
        for number in np.unique(found["site"]).tolist():
            hits, point = found[found["site"] == number], self._probes.points[number]
            assert point.owner
            for thread, count in zip(*np.unique(hits["thread"], return_counts=True), strict=True):
                cost = int(count) * point.owner.cost
                self._throttler.add(Use(thread=int(thread), key=_key(point.owner), cost=cost))
            hits = hits[hits["is_paused"] == 0]
            values = usdt.values_of(point.argument, hits["value"])
            is_usable = np.abs(values) < _LARGEST_VALUE
            self.store.losses["values_not_finite"] += int((~is_usable).sum())
            rows = {name: hits[name] for name in ("thread", "context")}
            rows["event"] = np.full(len(hits), point.owner.id)
            self.store.tree.add_values(tables.take(rows | moments.of_values(values), is_usable))

    def _decode_traced(self, values: TracedValues) -> tuple[EventType, Array] | None:
        """The key is a marker's probe point."""
        point = self._probes.points.get(values.key)
        if point is None or not isinstance(point.owner, schema.Event):
            return None
        return point.owner.type, usdt.values_of(point.argument, values.words)

    def on_bpf_timers(self, deltas: Table) -> None:
        store, names = self.store, ("thread", "timer", "hits", "calls", "time")
        is_uprobes = (deltas["timer"] > 0) & (deltas["timer"] < markers.FIRST_OF_KERNEL)
        sums = tables.sum_by({name: deltas[name][is_uprobes] for name in names}, names[:2])
        for thread, timer_id, hits, calls, spent in zip(
            *(sums[name].tolist() for name in names), strict=True
        ):
            timer = store.tree.timers[timer_id]
            self._throttler.add(
                Use(thread=thread, key=timer_id, cost=hits * timer.cost, calls=calls, time=spent)
            )
            if (family := libraries.family_of(timer)) and thread in store.processes.threads:
                process = store.processes.threads[thread].process
                store.reach.of(process).timed.add(family)
                # The probes can come too late for the start, but the end proves it too.
                if mpi_names.starts_library(timer.name) or mpi_names.ends_library(timer.name):
                    store.processes.note_mpi_start(process)

    def flush(self, is_last: bool) -> None:
        if self.store.holds.seconds >= _LEAST_REPORTED_HOLD:
            self.store.losses["milliseconds_stopped"] = round(self.store.holds.seconds * 1e3)

    # Throttling.

    def after_slice(self) -> None:
        if not self._probes.points:
            return
        # A debugger takes a probe's breakpoint for the program's code and may put it back later,
        # so no probe is removed while one is attached.
        is_debugged = self._links.has_debugger()
        if is_debugged and self.store.notes.add(notes.DEBUGGER()):
            self.store.say(f"warning: {notes.DEBUGGER()}")
        processes = self.store.processes
        starts = {
            thread: processes.start_of(processes.threads[thread])
            for process in processes.by_pid.values()
            for thread in process.live_threads
        }
        if (keys := self._throttler.review(starts, self._throttled)) and not is_debugged:
            self._throttle(keys)
        self._links.renew_orphans()

    def _throttle(self, keys: set[int]) -> None:
        self._throttled |= keys
        points = self._probes.retire(lambda owner: _key(owner) in keys)
        for owner in self._probes.owners(points):
            self.store.tree.mark_throttled(owner, time.monotonic_ns() - self.store.origin)
        self._links.remove_points(points)
