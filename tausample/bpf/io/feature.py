"""The BPF backend's part of --io: reads the rows of sums, and frees idle ones.

The structures mirror programs/io/records.h, and a test compares the two.
"""

from collections.abc import Sequence
from types import MappingProxyType

import numpy as np

from tausample.backend.interface import FeatureDeltas
from tausample.bpf import libbpf
from tausample.bpf.feature import Feature
from tausample.bpf.io import file_names
from tausample.bpf.rings import Ring
from tausample.bpf.slots import MAX_SLOTS
from tausample.columns import tables
from tausample.columns.tables import Array, Table

MAX_IO_ROWS = 131072
MAX_IO_NAMES = 30000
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


def _wide_deltas(now: Array, before: Array) -> Array:
    """Returns the differences of 128-bit sums, as floats."""
    low = now[:, 0] - before[:, 0]
    deltas: Array = (now[:, 1] - before[:, 1] - (now[:, 0] < before[:, 0])) * 2.0**64 + low
    return deltas


def _moments(now: Array, before: Array) -> Table:
    """Returns the moments of the values that each series has gained.

    The minimum and maximum cover the earlier values too.
    """
    count = (now["count"] - before["count"]).astype(np.int64)
    total, squares = (_wide_deltas(now[name], before[name]) for name in ("sum", "squares"))
    distance = total - count * now["first"].astype(np.float64)
    spread = np.maximum(squares - distance**2 / np.maximum(count, 1), 0)
    extremes = {name: now[name].astype(np.float64) for name in ("min", "max")}
    return {"count": count, "sum": total, "spread": spread} | extremes


class IoFeature(Feature):
    """Sums the transfers of system calls, in a row for each thread, timer, file and direction."""

    name = "io"
    programs = ("ts_io_end", "ts_io")
    map_sizes = MappingProxyType(
        {
            "ts_io_rows": MAX_IO_ROWS,
            "ts_io_index": MAX_IO_ROWS,
            "ts_free_io_rows": MAX_IO_ROWS,
            "ts_io_calls": MAX_SLOTS,
            "ts_open_files": _MOST_OPEN_FILES,
            "ts_sent_names": 2 * MAX_IO_NAMES,
            "ts_io_names": _NAME_RING_BYTES,
        }
    )

    def __init__(self, loaded: libbpf.Object, cpus: Sequence[int]) -> None:
        super().__init__(loaded, cpus)
        self._state = loaded.map("ts_io_state").view(STATE)
        self._rows = loaded.map("ts_io_rows").view(ROW)
        self._index, self._free = loaded.map("ts_io_index"), loaded.map("ts_free_io_rows")
        self._name_ring = Ring(loaded.map("ts_io_names"), has_fixed_size=False)
        self._before = np.zeros(MAX_IO_ROWS, ROW)
        self._unlisted: Array = np.zeros(0, np.int64)  # rows that have left the index
        self._new_names = dict(file_names.FIXED)
        self._pooled_names: Array = np.zeros(0, np.uint64)

    def _whole_copies(self, indices: Array) -> Array:
        """Returns copies of rows whose checksums hold, so that none is half written.

        A row that is being written at every attempt counts as unchanged until the next read.
        """
        copies, torn = self._before[indices], np.arange(len(indices))
        for _ in range(_COPY_ATTEMPTS):
            words = self._rows.view(np.uint64).reshape(MAX_IO_ROWS, -1)[indices[torn]]
            is_whole = words[:, :-1].sum(axis=1) == words[:, -1]
            copies[torn[is_whole]] = words[is_whole].reshape(-1).view(ROW)
            if not len(torn := torn[~is_whole]):
                break
        return copies

    def _take_names(self) -> dict[int, bytes]:
        """Returns the names of the files that BPF has met since the last call."""
        names = self._new_names | dict(map(file_names.decode, self._name_ring.take()))
        self._new_names = {}
        pooled = np.array([number for number, name in names.items() if name.is_pooled], np.uint64)
        self._pooled_names = np.append(self._pooled_names, pooled)
        return {number: name.text for number, name in names.items()}

    def read(self) -> FeatureDeltas:
        """Returns a table for each of QUANTITIES, with the columns of KEY and of moments.

        The further column `is_pooled` marks a name that stands for several files.
        """
        used = np.flatnonzero(self._rows["check"][: int(self._state["last_row"][0]) + 1] != 0)
        has_grown = self._rows["check"][used] != self._before["check"][used]
        grown = used[has_grown]
        now, before = self._whole_copies(grown), self._before[grown]
        self._before[grown] = now
        self._recycle(used[~has_grown], is_crowded=len(used) > MAX_IO_ROWS // 4)
        # A name is in the ring before any row has it.
        names = self._take_names()
        keys = {name: now["key"][name] for name in KEY.names or ()}
        keys["is_pooled"] = np.isin(keys["name"], self._pooled_names)
        deltas = {name: keys | _moments(now[name], before[name]) for name in QUANTITIES}
        changed = {name: tables.take(table, table["count"] > 0) for name, table in deltas.items()}
        return FeatureDeltas(changed, names)

    def _recycle(self, idle: Array, is_crowded: bool) -> None:
        """Frees idle rows, if the table is crowded.

        A system call may have just found a row, so the row is freed one read after it left the
        index.
        """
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
        counts["io_calls_skipped"] = self._loaded.recursion_misses("ts_io_end")
        return counts

    def close(self) -> None:
        self._name_ring.close()
        del self._state, self._rows  # the kernel keeps a map for as long as it is mapped
