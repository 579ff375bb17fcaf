"""Reads the uprobe timers' totals, and recycles the rows and slots of threads that have ended."""

import time

import numpy as np

from tausample import tables
from tausample.bpf import layouts, libbpf
from tausample.tables import Array, Table

MAX_ROWS = 1 << 18
MAX_SLOTS = 1 << 15


class TimerRows:
    def __init__(self, programs: libbpf.Object, state: Array) -> None:
        self._state = state
        self._rows = programs.map("ts_timer_rows").view(layouts.TIMER_ROW)
        self._index = programs.map("ts_timer_index")
        self._free_rows = programs.map("ts_free_rows")
        self._free_slots = programs.map("ts_free_slots")
        self._calls = np.zeros(len(self._rows), np.int64)
        self._times = np.zeros(len(self._rows), np.int64)
        self._ended_slots: dict[int, int] = {}

    def thread_ended(self, thread: int, slot: int) -> None:
        self._ended_slots[thread] = slot

    def read_growth(self) -> Table:
        """Calls and inclusive time since the last read. Open timers count up to now."""
        # A row's thread is written last, so the rows that have one are whole.
        used = np.flatnonzero(self._rows["thread"][: int(self._state["last_timer_row"][0]) + 1])
        rows = {name: self._rows[name][used] for name in ("thread", "context", "parent", "timer")}
        elapsed, calls = self._rows["elapsed"][used], self._rows["calls"][used].astype(np.int64)
        times = (elapsed >> 1) + (elapsed & 1) * time.monotonic_ns()
        rows["calls"], rows["time"] = calls - self._calls[used], times - self._times[used]
        self._calls[used], self._times[used] = calls, times
        if self._ended_slots:
            self._recycle(used[np.isin(rows["thread"], list(self._ended_slots))])
        return tables.take(rows, (rows["calls"] != 0) | (rows["time"] != 0))

    def _recycle(self, indices: Array) -> None:
        keys = self._rows[indices][["context", "thread"]].astype(layouts.TIMER_KEY)
        self._rows[indices] = self._calls[indices] = self._times[indices] = 0
        for index, key in zip(indices.tolist(), keys, strict=True):
            self._index.delete(key.tobytes())
            self._free_rows.push(index)
        for slot in filter(None, self._ended_slots.values()):
            self._free_slots.push(slot)
        self._ended_slots.clear()
