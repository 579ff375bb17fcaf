"""Hands each process that asks an arena for its timers, and reads the arenas."""

import os
import socket
import struct
from collections.abc import Sequence

import numpy as np

from tausample.backend.events import Batch
from tausample.catalog import timers as notes
from tausample.catalog.events import EventType, named
from tausample.columns.tables import Array
from tausample.runtime.reader import layouts, trace
from tausample.runtime.reader.arena import LEAST_ADDRESS_SPACE, Arena
from tausample.sampler.processes.tracker import Process, Thread
from tausample.sampler.selection.reach import Cause
from tausample.sampler.sources import polling
from tausample.sampler.sources.arena_source import ArenaSource, ProcessArena
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.runtime.context_logs import ContextLogs
from tausample.sampler.sources.runtime.remarks import Remarks
from tausample.sampler.sources.runtime.timers import RuntimeTimers
from tausample.sampler.sources.runtime.totals import ArenaTotals
from tausample.sampler.store.context_log import ContextLog
from tausample.sampler.store.services import Arenas
from tausample.sampler.store.store import Store
from tausample.sampler.store.tracing import TracedValues
from tausample.sampler.system import procfs

_MOST_ENDED_THREADS = 64  # whose entries may wait for the slice's end, in one arena
_MOST_UNREAD = 0.25  # the share of a log of contexts that may wait for a batch
_NEVER = (1 << 64) - 1


def _decode_traced_event(values: TracedValues) -> tuple[EventType, Array]:
    return named(values.names_at(values.key)[0]), values.words.view(np.float64)


class RuntimeSource(Source, Arenas):
    """The source of in-process timers and events. It also drives every ArenaSource."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        store.arenas = self
        self._slots = store.backend.bpf.context_slots if store.backend.bpf else None
        self._owners: dict[Process, ProcessArena] = {}
        self._totals: dict[Process, ArenaTotals] = {}
        self._arena_sources: list[ArenaSource] = []
        self._timers, self._logs = RuntimeTimers(store), ContextLogs(store)
        self._remarks = Remarks(store)
        self._last_batch = 0
        if store.trace:
            store.trace.decode_with(_decode_traced_event, trace.Kind.EVENT)

    def on_open(self, sources: Sequence[Source]) -> None:
        self._arena_sources = [each for each in sources if isinstance(each, ArenaSource)]

    # Handing out arenas.

    def _arena_settings(self, process: Process, address_space: float) -> dict[str, int]:
        store, ticks, throttle = self.store, self.store.ticks, self.store.options.throttle
        ticks.update()
        clock = store.pauses.of(process)
        return self._logs.arena_settings(address_space) | {
            "begin": clock.begin_ticks,
            "clock": clock.word,
            "throttle_calls": throttle.calls if throttle.is_on else _NEVER,
            "throttle_ticks": round(throttle.microseconds * 1e3 / ticks.length),
            "salt": int.from_bytes(os.urandom(8)),
            "image": process.image or 0,
            "slot_count": self._slots.length if self._slots else 0,
            "uses_tsc": ticks.uses_tsc,
            "by_call_site": store.options.by_call_site,
            "counter_count": len(store.request.counters) if self._slots else 0,
        }

    def serve(self, connection: socket.socket, process: Process) -> None:
        store = self.store
        self.before_unmap(process, None)  # in case its exec was missed
        address_space = procfs.address_space_limit(process.record.pid)
        if address_space < LEAST_ADDRESS_SPACE:
            store.reach.of(process).cause = Cause.ADDRESS_SPACE
            store.notes.add(notes.ADDRESS_SPACE_TOO_SMALL())
            store.losses["timer_processes_refused"] += 1
            return
        sections: dict[str, int] = {}
        for source in self._arena_sources:
            sections |= source.sections(process)
        try:
            settings = self._arena_settings(process, address_space)
            arena = Arena(settings, sections)
        except OSError as error:
            store.notes.add(notes.NO_MEMORY(error=error.strerror))
            store.losses["timer_processes_refused"] += 1
            return
        # While the process waits, detach the uprobes from the calls that its runtime will time.
        store.reach.learn_of_arena(process)
        if not process.has_left:
            store.probing.update(process)
        owner = self._owners[process] = ProcessArena(store, process, arena, self._logs.open)
        self._totals[process] = ArenaTotals(store, owner, self._timers)
        for source in self._arena_sources:
            source.attach(owner, sections)
        if self._logs.are_on:
            self.poll_interval = polling.SHORTEST_INTERVAL
        sizes = struct.pack("QQ", arena.size, settings["slot_count"] * layouts.SLOT.itemsize)
        fds = [arena.fd, self._slots.fd] if self._slots else [arena.fd]
        try:
            socket.send_fds(connection, [sizes], fds, socket.MSG_NOSIGNAL)
        except OSError:
            pass  # it is counted as lost when it ends without having used its arena
        finally:
            os.close(arena.fd)

    def note_giving_up(self, process: Process, environment: bytes) -> None:
        store = self.store
        store.losses["timer_processes_gave_up"] += 1
        store.processes.describe_late(process, environment)
        store.reach.learn_of_giving_up(process)
        if process.live_threads:  # uprobes may stand in
            store.processes.changed.add(process)

    # Pauses and contexts, which samples and waits need at every batch.

    def _read_toggles(self, owner: ProcessArena) -> float:
        """Reads new pauses and resumptions, and returns the share of their ring they filled."""
        toggles, has_gap = owner.arena.new_toggles()
        if toggles:
            self.store.pauses.of(owner.process).add(toggles, has_gap)
        return len(toggles) / layouts.TOGGLES

    def read_pauses(self, process: Process) -> None:
        if owner := self._owners.get(process):
            self.store.ticks.update()
            self._read_toggles(owner)

    def log_of(self, thread: Thread) -> ContextLog | None:
        logs, thread_id = self._logs.by_thread, thread.record.id
        if thread_id not in logs and (owner := self._owners.get(thread.process)):
            # Only this thread: in a storm of threads, thousands of others are too new to be found.
            owner.find_threads(thread.process.live_threads.get(thread_id, thread.record.tid))
        return logs.get(thread_id)

    def can_wait(self) -> bool:
        if any(owner.arena.has_new_toggles for owner in self._owners.values()):
            return False
        return all(log.unread_share < _MOST_UNREAD for log in self._logs.by_thread.values())

    def before_batch(self, batch: Batch) -> None:
        if not (self._logs.are_on and self._owners):
            self.poll_interval = None
            return
        now = self.store.ticks.update()
        shares = [self._read_toggles(owner) for owner in self._owners.values()]
        shares += [log.refresh(now) for log in self._logs.by_thread.values()]
        # Several intervals have passed if batches could wait.
        intervals = (batch.time - self._last_batch) // (self.poll_interval or _NEVER)
        self._last_batch, share = batch.time, max(shares) / max(intervals, 1)
        self.poll_interval = polling.next_interval(self.poll_interval, share)

    # Reading the totals.

    def _read(
        self, owner: ProcessArena, *, exec_time: int | None = None, is_last: bool = False
    ) -> None:
        """Reads all of an arena. An exec, at `exec_time`, has ended all running timers."""
        store, totals = self.store, self._totals[owner.process]
        store.ticks.update()
        owner.find_threads()
        self._read_toggles(owner)
        clock = store.pauses.of(owner.process)

        def measured_now() -> int:
            self._read_toggles(owner)
            return clock.measured_ticks()

        ends = {
            entry: end
            for entry, thread in owner.threads.items()
            if (end := store.processes.end_of(thread) or exec_time)
        }
        ended = list(ends)
        for source in self._arena_sources:
            source.before_totals(owner, ended=ended, exec_time=exec_time, is_last=is_last)
        new = owner.arena.totals.choose(list(owner.threads))
        end_ticks = {entry: clock.measured_ticks(end) for entry, end in ends.items()}
        timers = owner.arena.totals.timers(end_ticks, measured_now)
        totals.define(new, is_last)
        thread_ids = np.zeros(max(owner.threads, default=0) + 1, np.uint32)
        thread_ids[list(owner.threads)] = [thread.record.id for thread in owner.threads.values()]
        totals.add_deltas(timers, thread_ids)
        self._remarks.read(owner)
        for source in self._arena_sources:
            source.read(owner, thread_ids, is_last)
        if ended:
            owner.arena.release(ended)
            self._logs.close([owner.threads.pop(entry) for entry in ended])

    def before_remap(self, process: Process) -> None:
        if owner := self._owners.get(process):
            self._read(owner)

    def after_batch(self, batch: Batch) -> None:
        """Frees ended threads' entries, which a storm of threads would use up within a slice."""
        for process, owner in self._owners.items():
            if len(owner.arena.ready_entries()) > len(process.live_threads) + _MOST_ENDED_THREADS:
                self._read(owner)

    def before_unmap(self, process: Process, exec_time: int | None) -> None:
        if (owner := self._owners.get(process)) is None:
            return
        self._read(owner, exec_time=exec_time, is_last=True)
        for source in self._arena_sources:
            source.detach(owner)
        del self._owners[process]
        self.store.tree.retire(list(self._totals.pop(process).context_hashes))
        self._logs.close(owner.threads.values())
        losses = self.store.losses
        losses["timer_threads_lost"] += len(owner.arena.ready_entries()) - len(owner.threads)
        if not owner.arena.count("pid"):
            losses["timer_processes_lost"] += 1

    def flush(self, is_last: bool) -> None:
        for owner in self._owners.values():
            self._read(owner, is_last=is_last)
        self._remarks.update_notes()
