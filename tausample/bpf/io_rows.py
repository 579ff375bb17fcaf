"""Reads the sums of --io, and frees idle rows. A test holds it to programs/io_records.h."""

from typing import Protocol

import numpy as np

from tausample import tables
from tausample.bpf import io_names, libbpf
from tausample.bpf.rings import Ring
from tausample.bpf.slots import MAX_SLOTS
from tausample.tables import Array, Table

MAX_IO_ROWS = 131072
MAX_IO_NAMES = 30000
PROGRAMS = ["ts_io_end", "ts_io"]
QUANTITIES = ("bytes", "nanoseconds", "bytes_per_second")
_LOSSES = ("io_calls_lost", "io_calls_unseen")
STATE = np.dtype(
    [(name, "u4") for name in ("rows_freed", "last_row", "rows_made", "names_sent")]
    + [(name, "u8") for name in _LOSSES]
)
SERIES = np.dtype(
    [(name, "u8") for name in ("count", "first", "min", "max")]
    + [(name, "u8", 2) for name in ("sum", "squares")]
)
KEY = np.dtype([("context", "u8"), ("name", "u8"), ("is_write", "u4"), ("thread", "u4")])
ROW = np.dtype([("key", KEY), *((name, SERIES) for name in QUANTITIES), ("check", "u8")])
_MOST_OPEN_FILES = 1 << 18
_NAME_RING_BYTES = 8 << 20
_COPY_ATTEMPTS = 100


def map_sizes(is_on: bool) -> dict[str, int]:
    sizes = dict.fromkeys(("ts_io_rows", "ts_io_index", "ts_free_io_rows"), MAX_IO_ROWS)
    sizes |= {"ts_io_calls": MAX_SLOTS, "ts_open_files": _MOST_OPEN_FILES}
    sizes |= {"ts_sent_names": 2 * MAX_IO_NAMES, "ts_io_names": _NAME_RING_BYTES}
    return sizes if is_on else {"ts_io_names": 1 << 12}


def _wide_growth(now: Array, before: Array) -> Array:
    low = now[:, 0] - before[:, 0]
    growth: Array = (now[:, 1] - before[:, 1] - (now[:, 0] < before[:, 0])) * 2.0**64 + low
    return growth


def _moments(now: Array, before: Array) -> Table:
    """Of the values that a series has gained. Its extremes cover the earlier ones too."""
    count = (now["count"] - before["count"]).astype(np.int64)
    total, squares = (_wide_growth(now[name], before[name]) for name in ("sum", "squares"))
    distance = total - count * now["first"].astype(np.float64)
    spread = np.maximum(squares - distance**2 / np.maximum(count, 1), 0)
    extremes = {name: now[name].astype(np.float64) for name in ("min", "max")}
    return {"count": count, "sum": total, "spread": spread} | extremes


class IoRows(Protocol):
    names: dict[int, io_names.Name]

    def read_growth(self) -> dict[str, Table]:
        """For each quantity: the columns of KEY and of moments. `names` then has their names."""


class LocalIoRows:
    def __init__(self, programs: libbpf.Object) -> None:
        self._programs = programs
        self._state = programs.map("ts_io_state").view(STATE)
        self._rows = programs.map("ts_io_rows").view(ROW)
        self._index, self._free = programs.map("ts_io_index"), programs.map("ts_free_io_rows")
        self._names = Ring(programs.map("ts_io_names"), has_fixed_size=False)
        self._before = np.zeros(MAX_IO_ROWS, ROW)
        self._unlisted: Array = np.zeros(0, np.int64)
        self.names = dict(io_names.FIXED)

    def attach(self) -> None:
        for program in PROGRAMS:
            self._programs.attach(program)

    def _whole_copies(self, indices: Array) -> Array:
        """A row that is written at each attempt counts as unchanged until the next reading."""
        copies, torn = self._before[indices], np.arange(len(indices))
        for _ in range(_COPY_ATTEMPTS):
            words = self._rows.view(np.uint64).reshape(MAX_IO_ROWS, -1)[indices[torn]]
            is_whole = words[:, :-1].sum(axis=1) == words[:, -1]
            copies[torn[is_whole]] = words[is_whole].reshape(-1).view(ROW)
            if not len(torn := torn[~is_whole]):
                break
        return copies

    def read_growth(self) -> dict[str, Table]:
        used = np.flatnonzero(self._rows["check"][: int(self._state["last_row"][0]) + 1] != 0)
        has_grown = self._rows["check"][used] != self._before["check"][used]
        grown = used[has_grown]
        now, before = self._whole_copies(grown), self._before[grown]
        self._before[grown] = now
        self._recycle(used[~has_grown], is_crowded=len(used) > MAX_IO_ROWS // 4)
        # A name is in the ring before any row has it.
        self.names.update(map(io_names.decode, self._names.take()))
        keys = {name: now["key"][name] for name in KEY.names or ()}
        growth = {name: keys | _moments(now[name], before[name]) for name in QUANTITIES}
        return {name: tables.take(table, table["count"] > 0) for name, table in growth.items()}

    def _recycle(self, idle: Array, is_crowded: bool) -> None:
        """A call may have just found a row, so it is freed one reading after it left the index."""
        freed = np.intersect1d(self._unlisted, idle)
        self._rows[freed] = self._before[freed] = 0
        for index in freed.tolist():
            self._free.push(index)
        self._state["rows_freed"] += len(freed)
        leaving = np.setdiff1d(idle, self._unlisted) if is_crowded else freed[:0]
        for key in self._rows["key"][leaving]:
            self._index.delete(key.tobytes())
        self._unlisted = np.union1d(np.setdiff1d(self._unlisted, freed), leaving)

    def losses(self) -> dict[str, int]:
        counts = {name: int(self._state[name][0]) for name in _LOSSES}
        counts["io_calls_skipped"] = self._programs.recursion_misses("ts_io_end")
        return counts

    def close(self) -> None:
        self._names.close()
        del self._state, self._rows  # a map lives for as long as it is mapped
