"""Reads BPF's sums of waits, and frees the rows that are finished."""

import numpy as np

from tausample.bpf import layouts, libbpf
from tausample.bpf.slots import Slots
from tausample.columns import tables
from tausample.columns.tables import Array, Table

_TOTALS = np.dtype([(name, "i8") for name in ("count", "blocked", "runnable")])


class WaitRows:
    """BPF's wait rows, with the totals that they had at the last read."""

    def __init__(self, programs: libbpf.Object, state: Array, slots: Slots) -> None:
        self._state, self._slots = state, slots
        self._rows = programs.map("ts_wait_rows").view(layouts.WAIT_ROW)
        self._index, self._free = programs.map("ts_wait_index"), programs.map("ts_free_waits")
        self._before = np.zeros(len(self._rows), _TOTALS)

    def read_deltas(self) -> Table:
        """Returns the rows that have grown since the last read, as deltas.

        A wait that is still going on counts up to now. A row with `is_last` will not be seen again.
        """
        used = np.flatnonzero(self._rows["thread"][: int(self._state["last_wait_row"][0]) + 1] != 0)
        names = ("thread", "context", "ticket", "reason", "is_done", *(_TOTALS.names or ()))
        rows = {name: self._rows[name][used] for name in names}
        now = self._slots.measured_now(self._rows["slot"][used])
        for name in ("blocked", "runnable"):
            rows[name] = (rows[name] >> 1) + (rows[name] & 1) * now
        for name in _TOTALS.names or ():
            totals = rows[name]
            rows[name] = totals - self._before[name][used]
            self._before[name][used] = totals
        is_last = rows.pop("is_done") != 0
        if self._slots.ended_threads:
            is_last |= np.isin(rows["thread"], self._slots.ended_threads)
        if len(finished := used[is_last]):
            self._recycle(finished)
        has_grown = (rows["count"] | rows["blocked"] | rows["runnable"]) != 0
        return tables.take(rows | {"is_last": is_last}, has_grown | is_last)

    def _recycle(self, indices: Array) -> None:
        keys = self._rows[indices][["key", "thread"]].astype(layouts.TIMER_KEY)
        self._rows[indices] = self._before[indices] = 0
        for index, key in zip(indices.tolist(), keys, strict=True):
            if key["context"]:
                self._index.delete(key.tobytes())
            self._free.push(index)
        self._state["wait_rows_freed"] += len(indices)
