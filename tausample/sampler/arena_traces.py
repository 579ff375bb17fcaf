"""Brings what one process's runtime has traced to the trace."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from tausample import tables
from tausample.runtime import layouts, trace
from tausample.runtime.arena import Arena
from tausample.runtime.ticks import SteadyTicks, Ticks
from tausample.runtime.trace import Kind
from tausample.sampler.processes import Thread
from tausample.sampler.tracing import Tracing
from tausample.tables import Array, Table

# Few enough for the processor's cache.
_BLOCKS_AT_ONCE = 256
# Emptying all processes' blocks must not keep the collector from the samples for long.
_BLOCKS_OF_NODE, _LEAST_BLOCKS = 16384, 256
_FEW_BLOCKS = 32
_MOST_WAITING = 1 << 20
_LOSSES = {"lost": "trace_events_lost", "messages_lost": "trace_messages_lost"}


class ArenaTrace:
    def __init__(
        self, tracing: Tracing, arena: Arena, ticks: Ticks, classes: Collection[str] | None
    ) -> None:
        assert arena.trace
        self._tracing, self._arena, self._blocks = tracing, arena, arena.trace
        self._ticks, self._classes = SteadyTicks(ticks), classes
        self._waiting: list[Table] = []  # of threads that the backend has not reported yet
        self.is_stopped = False
        self._losses: Counter[str] = Counter()

    def _named(self, kind: Kind, name: int, subjects: Array) -> tuple[str, Array] | None:
        text, of_class = self._arena.names_at(name % layouts.NAME_BYTES)
        if kind == Kind.EVENT:
            return text, subjects.view(np.float64)
        is_listed = self._classes is None or of_class in self._classes
        return (text, subjects.view(np.int64)) if kind == Kind.CLASS and is_listed else None

    def _add(self, events: Table, ids: Array, may_wait: bool) -> None:
        threads = ids.take(events["entry"])
        if not threads.all():
            unknown = tables.take(events, threads == 0)
            if may_wait and sum(map(tables.length, self._waiting)) < _MOST_WAITING:
                self._waiting.append(unknown)
            else:
                self._tracing.losses["trace_events_lost"] += int(
                    (unknown["kind"] != Kind.LEAVE).sum()
                )
            events, threads = tables.take(events, threads != 0), threads[threads != 0]
        self._tracing.add_events(events | {"thread": threads}, self._named)

    def note_exec(self, threads: Mapping[int, Thread], moment: int | None) -> None:
        if moment:
            self._tracing.add_exec([thread.record.id for thread in threads.values()], moment)

    def share_filled(self, thread_count: int, sharers: int) -> float:
        """0 if it can wait for the slice's end. Also sets its share of the node's blocks."""
        allowed = min(max(_BLOCKS_OF_NODE // sharers, _LEAST_BLOCKS), trace.TRACE_BLOCKS)
        self._blocks.allow(allowed + thread_count)
        full = self._blocks.count("claimed") - self._blocks.count("freed") - thread_count
        return min(full / allowed, 1) if full > _FEW_BLOCKS else 0

    def read(
        self, threads: Mapping[int, Thread], ended: Collection[int] = (), is_last: bool = False
    ) -> None:
        """`threads` and `ended` are by entry."""
        if not self._tracing.is_on:
            self._blocks.stop()
            self.is_stopped = True
            return
        ids = np.zeros(layouts.MAX_THREADS, np.int64)
        ids[list(threads)] = [thread.record.id for thread in threads.values()]
        waiting, self._waiting = self._waiting, []
        for events in waiting:
            self._add(events, ids, not is_last)
        used = self._blocks.in_use()
        for first in range(0, len(used), _BLOCKS_AT_ONCE):
            events = self._blocks.take(used[first : first + _BLOCKS_AT_ONCE], ended)
            self._add(events | {"time": self._ticks.times_of(events["time"])}, ids, not is_last)
        losses = Counter({ours: self._blocks.count(theirs) for theirs, ours in _LOSSES.items()})
        self._tracing.losses += losses - self._losses
        self._losses = losses
