"""Reads the totals of uprobe and kernel timers, and frees the rows of threads that have ended."""

import numpy as np

from tausample.bpf import layouts, libbpf
from tausample.bpf.slots import Slots
from tausample.columns import tables
from tausample.columns.tables import Array, Table

MAX_ROWS = 1 << 18
_COPIED_COLUMNS = ("thread", "context", "parent", "timer", "overlapped")


class TimerRows:
    """BPF's timer rows, with the totals that they had at the last read."""

    def __init__(self, programs: libbpf.Object, state: Array, slots: Slots) -> None:
        self._state, self._slots = state, slots
        self._rows = programs.map("ts_timer_rows").view(layouts.TIMER_ROW)
        self._counts = programs.map("ts_row_counts").view(layouts.ROW_COUNTS)["words"]
        self._index, self._free = programs.map("ts_timer_index"), programs.map("ts_free_rows")
        self._counters = tables.counter_columns(int(state["counter_count"][0]))
        names = ("is_new", "calls", "hits", "time", "unreturned", *self._counters)
        self._before = np.zeros(len(self._rows), [(name, "i8") for name in names])
        self._thread_counts: dict[int, Array] = {}
        self._nothing = self._read()

    def read_deltas(self) -> Table:
        """Returns the rows that are new or have grown since the last read, as deltas.

        A timer that is still running counts up to now.
        """
        return self._read() if self._counters or self._state["last_timer_row"][0] else self._nothing

    def _read(self) -> Table:
        # A row's thread is written last, so the rows that have one are whole.
        used = np.flatnonzero(
            self._rows["thread"][: int(self._state["last_timer_row"][0]) + 1] != 0
        )
        elapsed, slots = self._rows["elapsed"][used], self._rows["slot"][used]
        totals = {name: self._rows[name][used] for name in ("calls", "hits", "unreturned")}
        totals["time"] = (elapsed >> 1) + (elapsed & 1) * self._slots.measured_now(slots)
        totals["is_new"] = np.ones(len(used), np.int64)
        if self._counters:
            words = self._counts[used]
            counts = (words >> 1) + (words & 1) * self._slots.counts(slots)
            totals |= dict(zip(self._counters, counts.T, strict=False))
        deltas = {name: values - self._before[name][used] for name, values in totals.items()}
        for name, values in totals.items():
            self._before[name][used] = values
        has_grown = np.any([column != 0 for column in deltas.values()], axis=0)
        rows = {name: self._rows[name][used] for name in _COPIED_COLUMNS} | deltas
        rows["return_address"] = self._rows["call_site"][used]
        self._recycle(used[np.isin(rows["thread"], self._slots.ended_threads)])
        rows = tables.take(rows, has_grown)
        return tables.concatenate([rows, self._whole_threads(rows)]) if self._counters else rows

    def _whole_threads(self, like: Table) -> Table:
        """Returns the deltas of each thread's own counters, as rows for the root context."""
        slots = {thread: slot for thread, (slot, _) in self._slots.of_thread.items() if slot}
        counts = self._slots.counts(np.array(list(slots.values()), int))
        before = [self._thread_counts.get(thread, counts[0] * 0) for thread in slots]
        self._thread_counts = dict(zip(slots, counts, strict=True))
        deltas = counts - np.array(before, np.int64).reshape(counts.shape)
        rows = {name: np.zeros(len(slots), column.dtype) for name, column in like.items()}
        rows["thread"] = np.array(list(slots), like["thread"].dtype)
        return rows | dict(zip(self._counters, deltas.T, strict=False))

    def _recycle(self, indices: Array) -> None:
        keys = self._rows[indices][["context", "thread"]].astype(layouts.TIMER_KEY)
        self._rows[indices] = self._before[indices] = 0
        if self._counters:
            self._counts[indices] = 0
        for index, key in zip(indices.tolist(), keys, strict=True):
            self._index.delete(key.tobytes())
            self._free.push(index)
