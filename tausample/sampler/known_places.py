"""Remembers where samples were filed, so that one like an earlier one costs no Python."""

from collections.abc import Iterable

import numpy as np

from tausample.tables import Array

PLACE = np.dtype([("stack", "u4"), ("end", "u1"), ("flags", "u1"), ("unused", "u2")])
# Past these it starts afresh, which also drops what ended processes have left.
_MOST_FOR_A_PROCESS, _MOST = 1 << 14, 1 << 21
_MULTIPLIER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


def hashes_of(columns: Iterable[Array], count: int) -> Array:
    """64 bits for each row, which like a chain's hash are taken to be unique."""
    hashes = np.zeros(count, np.uint64)
    for column in columns:
        hashes += column
        hashes *= _MULTIPLIER
        hashes ^= hashes >> _HALF
    return hashes


class KnownPlaces:
    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        # The highest hash ends every search.
        self._hashes = np.array([(1 << 64) - 1], np.uint64)
        self._places = np.zeros(1, np.uint64)

    def find(self, hashes: Array) -> tuple[Array, Array]:
        """An array of PLACE, and the indices at which it is not known."""
        rows = self._hashes.searchsorted(hashes)
        return self._places[rows].view(PLACE), np.flatnonzero(self._hashes[rows] != hashes)

    def add(self, hashes: Array, places: Array, processes: int) -> None:
        """The hashes are new, and sorted."""
        if len(self._hashes) > min(processes * _MOST_FOR_A_PROCESS, _MOST):
            self._forget()
        rows = self._hashes.searchsorted(hashes)
        self._hashes = np.insert(self._hashes, rows, hashes)
        self._places = np.insert(self._places, rows, places.view(np.uint64))
