"""Reads the section and the rows of --io in an arena (layout.h). The program can write anything."""

import enum

import numpy as np

from tausample.columns.tables import Array
from tausample.runtime.io import LETTER
from tausample.runtime.reader import layouts
from tausample.runtime.reader.arena import Arena
from tausample.text import socket_names

RATE_SHIFT = 28


class Quantity(enum.IntEnum):
    """What a row holds: enum ts_io_quantity. Its subject has this in bits 1 and 2."""

    BYTES = 0
    TICKS = 2
    RATE = 4


QUANTITY_BITS, WRITE_BIT = 6, 1
# The details of names, as file_names.c has them.
PATH, POOLED, _SOCKET = "path", "pooled", "socket"

ENTRY = np.dtype([("bytes", "i8", 2), ("under_way", "u8", 2), ("padding", "u8", 4)])
COUNTS = np.dtype(
    [
        ("own_reads", "i8"),
        *((name, "i8", 2) for name in ("promised", "rest_at_exit")),
        *((name, "i8") for name in ("has_exited", "calls_lost", "calls_unseen")),
        ("entries", ENTRY, layouts.MAX_THREADS),
    ]
)


def file_name(text: str, detail: str) -> str:
    """Returns what a file is called in events, given the name of its rows."""
    if detail != _SOCKET:
        return text
    try:
        return socket_names.from_facts(bytes.fromhex(text))
    except ValueError:
        return "socket"


class IoCounts:
    """One program's counts. Pairs are the bytes read and the bytes written."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._counts = np.frombuffer(arena.section(LETTER), COUNTS, 1)[0]

    def _entries(self) -> Array:
        entries: Array = self._counts["entries"][: self._arena.count("entries")]
        return entries

    def count(self, name: str) -> int:
        """Returns a single number of struct ts_io_counts."""
        return int(self._counts[name])

    def explained(self) -> Array:
        """Returns how much of /proc/PID/io is from wrapped calls, or the runtime's own reading."""
        wrapped = self._entries()["bytes"].sum(axis=0, dtype=float)
        explained: Array = wrapped + np.array([self.count("own_reads"), 0])
        return explained

    def calls_under_way(self) -> Array:
        """Returns a pair for each thread: a number for the call that it is in, or 0."""
        calls: Array = self._entries()["under_way"].copy()
        return calls

    def are_still_under_way(self, calls: Array) -> Array:
        """Returns, by direction, whether any of an earlier `calls_under_way` has yet to end."""
        is_same = self._counts["entries"]["under_way"][: len(calls)] == calls
        found: Array = (is_same & (calls != 0)).any(axis=0)
        return found

    def promised(self) -> Array:
        """Returns what requests that are under way may have added to /proc/PID/io beyond that."""
        promised: Array = self._counts["promised"].astype(float)
        return promised

    def totals_at_exit(self) -> Array | None:
        """Returns what /proc/PID/io had in the end; None unless the process has told us."""
        if not self.count("has_exited"):
            return None
        totals: Array = self.explained() + self._counts["rest_at_exit"]
        return totals
