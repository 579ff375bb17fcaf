"""Finds a sample's timer without BPF, from the runtime's log of when each context ended."""

import numpy as np

from tausample.columns.tables import Array
from tausample.recording import schema
from tausample.runtime.reader import layouts
from tausample.runtime.reader.arena import Arena

_TICK_RANGE = 1 << (64 - layouts.LOG_ROW_BITS)


class ContextLog:
    """One thread's log of contexts. It answers for the time since the refresh before last."""

    def __init__(self, arena: Arena, entry: int, started: int) -> None:
        self._arena, self._entry = arena, entry
        self._length = self._older = 0
        self._ends = np.array([started], np.int64)
        self._contexts = np.array([schema.ROOT_CONTEXT], np.uint64)
        self._present = schema.ROOT_CONTEXT if entry < arena.log_count else schema.UNKNOWN_CONTEXT
        self._has_changed = True

    @property
    def unread_share(self) -> float:
        """The share of the log that has been filled since the last refresh."""
        return (self._arena.log_length(self._entry) - self._length) / layouts.LOG_ENTRIES

    def refresh(self, now: int) -> float:
        """Reads the new entries, and returns the share of the log that they had filled."""
        if self._entry >= self._arena.log_count:
            return 0
        before = self._present
        self._present, length, ticks, contexts = self._arena.log_since(self._entry, self._length)
        added, self._length = length - self._length, length
        self._has_changed |= bool(added) or before != self._present
        if not len(ticks):
            return 0
        # The log has room for only the low bits of a tick, but its entries are recent.
        ends = now + _TICK_RANGE // 2 - (now + _TICK_RANGE // 2 - ticks) % _TICK_RANGE
        if added > len(ticks):  # the oldest that is left ends a stretch of unknown length
            contexts[0] = schema.UNKNOWN_CONTEXT
        kept = slice(self._older, None)
        self._older = len(self._ends[kept])
        self._ends = np.concatenate([self._ends[kept], ends])
        self._contexts = np.concatenate([self._contexts[kept], contexts])
        return added / layouts.LOG_ENTRIES

    def contexts_at(self, ticks: Array) -> Array:
        """Returns the thread's context hash at each tick."""
        indices = self._ends.searchsorted(ticks, "right")
        found: Array = self._contexts[np.minimum(indices, len(self._ends) - 1)]
        found[indices == len(self._ends)] = self._present
        return found

    def context_at(self, ticks: int) -> int:
        return int(self.contexts_at(np.array([ticks]))[0])

    def take_steady_context(self) -> int:
        """Returns the context if it has not changed since the last call, and otherwise the root."""
        has_changed, self._has_changed = self._has_changed, False
        return schema.ROOT_CONTEXT if has_changed else self._present
