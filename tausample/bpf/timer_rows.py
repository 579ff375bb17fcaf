"""Reads the uprobe timers' totals, and recycles the rows and slots of threads that have ended."""

import time

import numpy as np

from tausample import tables
from tausample.bpf import layouts, libbpf
from tausample.tables import Array, Table

MAX_ROWS = 1 << 18
MAX_SLOTS = 1 << 15
_PLACE = ("thread", "context", "parent", "timer", "return_address", "overlapped")
_TOTALS = np.dtype([(name, "i8") for name in ("is_new", "calls", "hits", "time", "unreturned")])


class TimerRows:
    def __init__(self, programs: libbpf.Object, state: Array) -> None:
        self._state = state
        self._rows = programs.map("ts_timer_rows").view(layouts.TIMER_ROW)
        self._slots = programs.map("ts_slots").view(layouts.SLOT)
        self._index = programs.map("ts_timer_index")
        self._free_rows = programs.map("ts_free_rows")
        self._free_slots = programs.map("ts_free_slots")
        self._before = np.zeros(len(self._rows), _TOTALS)
        self._ended_threads: list[int] = []
        self._ended_slots: list[int] = []

    def begin_at(self, moment: int) -> None:
        # The runtime finds it in the slot that no thread has.
        self._state["begin"] = self._slots["clock"][0] = moment

    def thread_ended(self, thread: int, slots: list[int]) -> None:
        self._ended_threads.append(thread)
        self._ended_slots += filter(None, slots)

    def _measured_now(self, used: Array) -> Array:
        slots = self._rows["process_slot"][used]
        clocks = self._slots["clock"][slots].astype(np.int64) * (slots != 0)
        now = max(time.monotonic_ns(), int(self._state["begin"][0]))
        is_running = clocks & 1 == 0
        measured: Array = np.where(is_running, now - (clocks >> 1), clocks >> 1)
        return measured

    def read_growth(self) -> Table:
        """The rows that are new or have grown since the last read. Open timers count up to now."""
        # A row's thread is written last, so the rows that have one are whole.
        used = np.flatnonzero(self._rows["thread"][: int(self._state["last_timer_row"][0]) + 1])
        elapsed = self._rows["elapsed"][used]
        totals = {name: self._rows[name][used] for name in ("calls", "hits", "unreturned")}
        totals["time"] = (elapsed >> 1) + (elapsed & 1) * self._measured_now(used)
        totals["is_new"] = np.ones(len(used), np.int64)
        growth = {name: values - self._before[name][used] for name, values in totals.items()}
        for name, values in totals.items():
            self._before[name][used] = values
        has_grown = np.any([column != 0 for column in growth.values()], axis=0)
        rows = {name: self._rows[name][used] for name in _PLACE} | growth
        if self._ended_threads:
            self._recycle(used[np.isin(rows["thread"], self._ended_threads)])
        return tables.take(rows, has_grown)

    def _recycle(self, indices: Array) -> None:
        keys = self._rows[indices][["context", "thread"]].astype(layouts.TIMER_KEY)
        self._rows[indices] = self._before[indices] = 0
        for index, key in zip(indices.tolist(), keys, strict=True):
            self._index.delete(key.tobytes())
            self._free_rows.push(index)
        for slot in self._ended_slots:
            self._free_slots.push(slot)
        self._ended_threads, self._ended_slots = [], []
