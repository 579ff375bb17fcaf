"""Moves the events that one process's runtime has traced into the trace."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.runtime.reader import layouts, trace
from tausample.runtime.reader.arena import Arena
from tausample.runtime.reader.ticks import SteadyTicks, Ticks
from tausample.runtime.reader.trace import Kind
from tausample.sampler.processes.tracker import Thread
from tausample.sampler.store.tracing import Tracing

# Few enough to fit the processor's cache.
_BLOCKS_AT_ONCE = 256
# Emptying all processes' blocks must not keep the collector from the samples for long.
_BLOCKS_OF_NODE, _LEAST_BLOCKS = 16384, 256
_FEW_BLOCKS = 32
_MOST_WAITING = 1 << 20
_LOSSES = {"lost": "trace_events_lost", "messages_lost": "trace_messages_lost"}


class ArenaReader:
    """Reads the trace section of one arena."""

    def __init__(self, tracing: Tracing, arena: Arena, ticks: Ticks, losses: Counter[str]) -> None:
        self._tracing, self._arena, self._losses = tracing, arena, losses
        self._blocks = trace.Blocks(arena.section(trace.SECTION))
        self._ticks = SteadyTicks(ticks)
        self._waiting: list[Table] = []  # of threads that the backend has not reported yet
        self._counted_losses: Counter[str] = Counter()
        self.is_stopped = False

    def _names_at(self, offset: int) -> tuple[str, str]:
        return self._arena.names_at(offset % layouts.NAME_BYTES)

    def _add(self, events: Table, ids: Array, may_wait: bool) -> None:
        threads = ids.take(events["entry"])
        if not threads.all():
            unknown = tables.take(events, threads == 0)
            if may_wait and sum(map(tables.length, self._waiting)) < _MOST_WAITING:
                self._waiting.append(unknown)
            else:
                self._losses["trace_events_lost"] += int((unknown["kind"] != Kind.LEAVE).sum())
            events, threads = tables.take(events, threads != 0), threads[threads != 0]
        self._tracing.add_events(events | {"thread": threads}, self._names_at)

    def share_filled(self, thread_count: int, arena_count: int) -> float:
        """Returns how full the section is; 0 if it can wait for the slice's end.

        It also sets how many blocks the process may use, as one of `arena_count` on the node.
        """
        allowed = min(max(_BLOCKS_OF_NODE // arena_count, _LEAST_BLOCKS), trace.TRACE_BLOCKS)
        self._blocks.allow(allowed + thread_count)
        full = self._blocks.count("claimed") - self._blocks.count("freed") - thread_count
        return min(full / allowed, 1) if full > _FEW_BLOCKS else 0

    def read(
        self, threads: Mapping[int, Thread], ended: Collection[int] = (), is_last: bool = False
    ) -> None:
        """Takes all new events. `threads` is by entry, and `ended` has those of ended threads."""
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
        self._losses.update(losses - self._counted_losses)
        self._counted_losses = losses
