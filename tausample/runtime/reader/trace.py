"""Empties the trace's section of an arena (abi/trace.h).

The program can write anything there, so every index from it is bounded before use.
"""

import enum
from collections.abc import Collection

import numpy as np

from tausample.columns.tables import Array, Table
from tausample.runtime.reader.layouts import MAX_THREADS

SECTION = "t"  # the kind of the arena's section, whose size is TRACE.itemsize
TRACE_BLOCKS = 8192
CELLS_IN_BLOCK = 255
TRACE_KIND_BITS = 4
_BLOCKS_FOR_CALLS = TRACE_BLOCKS // 8 * 6


class Kind(enum.IntEnum):
    """The kind of an event in the trace: enum ts_trace_kind."""

    ENTER = 0
    LEAVE = 1
    SEND = 2
    RECEIVE = 3
    PUT = 4
    GET = 5
    WAIT = 6
    MARK = 7
    SYMMETRIC_HEAP = 8
    LEVEL = 9
    EVENT = 10
    LEAVE_OTHER = 11
    MORE = 12


CELL = np.dtype([("head", "u8"), ("subject", "u8")])
BLOCK = np.dtype(
    [("serial", "u8"), ("length", "u4"), ("is_closed", "u4"), ("cells", CELL, CELLS_IN_BLOCK)]
)
TRACE = np.dtype(
    [
        *((name, "i8") for name in ("claimed", "freed", "withheld", "is_stopped")),
        ("padding", "u8", 4),
        *((name, "i8") for name in ("lost", "messages_lost")),
        ("more_padding", "u8", 502),
        ("owners", "u4", TRACE_BLOCKS),
        ("blocks", BLOCK, TRACE_BLOCKS),
    ]
)


def _events(heads: Array, subjects: Array, entries: Array) -> Table:
    """Returns a table of the events in some cells. A cell of kind MORE joins the one before."""
    kinds = heads.astype(np.uint8) & ((1 << TRACE_KIND_BITS) - 1)
    ticks = (heads >> np.uint64(TRACE_KIND_BITS)).view(np.int64)
    values, details = np.zeros(len(heads), np.uint64), np.zeros(len(heads), np.int64)
    found = {"kind": kinds, "time": ticks, "subject": subjects, "value": values, "detail": details}
    found["entry"] = entries
    more = np.flatnonzero(kinds == Kind.MORE)
    if not len(more):
        return found
    values[more - 1], details[more - 1] = subjects[more], ticks[more]
    of_others = np.flatnonzero(kinds == Kind.LEAVE_OTHER)
    kinds[of_others], entries[of_others] = Kind.LEAVE, values[of_others] % MAX_THREADS
    rows = np.flatnonzero(kinds != Kind.MORE)
    return {name: column[rows] for name, column in found.items()}


class Blocks:
    """The blocks of events that one process's threads fill under --trace."""

    def __init__(self, memory: memoryview) -> None:
        self._trace = np.frombuffer(memory, TRACE, 1)
        self._owners, self._blocks = self._trace["owners"][0], self._trace["blocks"][0]
        self._words = self._blocks.view(np.uint64).reshape(TRACE_BLOCKS, -1, 2)
        self._taken = np.zeros(TRACE_BLOCKS, np.int64)

    def count(self, name: str) -> int:
        """Returns one of the counters at the start of struct ts_trace."""
        return int(self._trace[name][0])

    def stop(self) -> None:
        """Tells the runtime to write no more events."""
        self._trace["is_stopped"] = 1

    def allow(self, blocks: int) -> None:
        """Sets how many blocks may be in use before the runtime drops calls."""
        self._trace["withheld"] = max(_BLOCKS_FOR_CALLS - blocks, 0)

    def in_use(self) -> Array:
        """Returns the indices of the blocks that threads own, oldest first."""
        used = np.flatnonzero(self._owners != 0)  # of a copy, or numpy may see it change
        return used[np.argsort(self._blocks["serial"][used])]

    def take(self, used: Array, ended: Collection[int]) -> Table:
        """Returns the new events of the blocks `used`, with times in ticks.

        It frees the blocks that are full, and those of the entries `ended`.
        """
        entries = ((self._owners[used] - 1) % MAX_THREADS).astype(np.int32)
        is_done = (self._blocks["is_closed"][used] != 0) | np.isin(entries, list(ended))
        starts = self._taken[used]
        ends = np.clip(self._blocks["length"][used], starts, CELLS_IN_BLOCK)
        counts = ends - starts
        firsts = used * (CELLS_IN_BLOCK + 1) + 1 + starts - (np.cumsum(counts) - counts)
        places = np.repeat(firsts, counts) + np.arange(counts.sum())
        cells = self._words.reshape(-1, 2).take(places, axis=0)
        self._taken[used] = np.where(is_done, 0, ends)
        self._words[used[is_done], 0] = 0
        self._owners[used[is_done]] = 0
        self._trace["freed"] += int(is_done.sum())
        return _events(cells[:, 0], cells[:, 1], np.repeat(entries, counts))
