"""The stack cache, by which a sample that is like an earlier one costs no Python call."""

from collections.abc import Iterable

import numpy as np

from tausample.columns.tables import Array

ENTRY = np.dtype([("stack", "u4"), ("end", "u1"), ("flags", "u1"), ("unused", "u2")])
# Past these numbers of entries the cache starts afresh, which also drops those of ended processes.
_MOST_FOR_A_PROCESS, _MOST = 1 << 14, 1 << 21
_MULTIPLIER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


def hashes_of(columns: Iterable[Array], count: int) -> Array:
    """Returns a 64-bit hash for each row. Like a chain's hash, it is taken to be unique."""
    hashes = np.zeros(count, np.uint64)
    for column in columns:
        hashes += column
        hashes *= _MULTIPLIER
        hashes ^= hashes >> _HALF
    return hashes


class StackCache:
    """A sorted table from the hashes of samples to their stacks, ends and flags."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        # The highest hash ends every search.
        self._hashes = np.array([(1 << 64) - 1], np.uint64)
        self._entries = np.zeros(1, np.uint64)

    def find(self, hashes: Array) -> tuple[Array, Array]:
        """Returns an ENTRY for each hash, and the indices of the hashes that are not known."""
        rows = self._hashes.searchsorted(hashes)
        return self._entries[rows].view(ENTRY), np.flatnonzero(self._hashes[rows] != hashes)

    def add(self, hashes: Array, entries: Array, processes: int) -> None:
        """Adds entries for hashes that are new and sorted. `processes` is how many are alive."""
        if len(self._hashes) > min(processes * _MOST_FOR_A_PROCESS, _MOST):
            self._forget()
        rows = self._hashes.searchsorted(hashes)
        self._hashes = np.insert(self._hashes, rows, hashes)
        self._entries = np.insert(self._entries, rows, entries.view(np.uint64))
