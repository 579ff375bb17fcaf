"""The collector's side of the memory that one process keeps its totals in.

The program can write anything there, so every index and offset from it is bounded before use.
"""

import fcntl
import mmap
import os
from collections.abc import Mapping

import numpy as np

from tausample.runtime import layouts, trace
from tausample.runtime.layouts import EntryState
from tausample.runtime.totals import Totals
from tausample.tables import Array

_LOG_BYTES = layouts.LOGS * layouts.LOG_ENTRIES * 8
_LONGEST_NAME_PAIR = 2 * 4097


class Arena:
    def __init__(
        self, settings: Mapping[str, int], heap_bytes: int = 0, traces: bool = False
    ) -> None:
        self.size = layouts.ARENA.itemsize + (_LOG_BYTES if settings["shortest_logged"] else 0)
        trace_start, self.size = self.size, self.size + trace.TRACE.itemsize * traces
        heap_start, self.size = self.size, self.size + heap_bytes
        self.fd = os.memfd_create("tausample-timers", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        try:
            os.ftruncate(self.fd, self.size)
            # Reading past the end of a file that the program had cut would kill the collector.
            fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            self._memory = mmap.mmap(self.fd, self.size)
        except OSError:
            os.close(self.fd)
            raise
        whole = np.frombuffer(self._memory, layouts.ARENA, 1)
        for name, value in settings.items():
            whole["settings"][name] = value
        whole["settings"]["heap_page"] = heap_start // mmap.PAGESIZE if heap_bytes else 0
        whole["settings"]["trace_page"] = trace_start // mmap.PAGESIZE * traces
        self.trace = trace.Blocks(memoryview(self._memory)[trace_start:]) if traces else None
        self.heap = memoryview(self._memory)[heap_start:]
        self._counts, self._toggles = whole["counts"], whole["toggles"][0]
        self._entries = whole["entries"][0]
        self._names, self._rows = whole["names"][0], whole["pages"][0]
        self._logs = np.frombuffer(self._memory, np.uint64, offset=layouts.ARENA.itemsize)
        self.totals = Totals(self._rows, whole["owners"][0], self._counts["pages"])
        self._toggles_read = 0

    def count(self, name: str) -> int:
        return int(self._counts[name][0])

    def names_at(self, offset: int) -> tuple[str, str]:
        """A name, and its groups or value."""
        pair = self._names[offset : offset + _LONGEST_NAME_PAIR].tobytes() + b"\0"
        name, detail = pair.split(b"\0", 2)[:2]
        return name.decode(errors="backslashreplace"), detail.decode(errors="backslashreplace")

    def ready_entries(self) -> list[int]:
        states = self._entries["state"][: self.count("entries")]
        ready: list[int] = (states == EntryState.READY.value).nonzero()[0].tolist()
        return ready

    def ready_entries_of(self, tid: int) -> list[int]:
        """By the id that the thread sees."""
        entries = np.flatnonzero(self._entries["slot"]["tid"][: self.count("entries")] == tid)
        found: list[int] = entries[self._entries["state"][entries] == EntryState.READY].tolist()
        return found

    def identity(self, entry: int) -> tuple[int, int, int]:
        """BPF's id for the thread, or 0; its tid as it sees it; the tick of its first call."""
        found = self._entries[entry]
        return int(found["slot"]["thread"]), int(found["slot"]["tid"]), int(found["started"])

    def new_toggles(self) -> tuple[list[tuple[int, int]], bool]:
        """The tick and clock word of each pause and resumption, and whether some were missed."""
        start, end = self._toggles_read, self.count("toggles")
        if end <= start:
            return [], False
        first = max(start, end - layouts.TOGGLES // 2)  # the rest may be overwritten meanwhile
        self._toggles_read = end
        return self._toggles[np.arange(first, end) % layouts.TOGGLES].tolist(), first > start

    def log_since(self, entry: int, start: int) -> tuple[int, int, Array, Array]:
        """The thread's context now; and the log's length, and its end ticks and contexts from
        `start`, or from as early as it still has them. The ticks are cut to the bits that fit."""
        context = int(self._entries["slot"]["runtime_context"][entry])
        end = int(self._entries["log_length"][entry])
        indices = np.arange(max(start, end - layouts.LOG_ENTRIES, 0), end)
        words = self._logs[entry * layouts.LOG_ENTRIES + indices % layouts.LOG_ENTRIES]
        words = words[indices > int(self._entries["log_length"][entry]) - layouts.LOG_ENTRIES]
        rows = words % np.uint64(len(self._rows))
        ticks = (words >> np.uint64(layouts.LOG_ROW_BITS)).astype(np.int64)
        return context, end, ticks, self._rows["frame"]["context"][rows]

    def release(self, entries: list[int]) -> None:
        """Lets new threads use the entries and pages of threads that have ended."""
        self.totals.release(entries)
        self._entries["log_length"][entries] = 0
        for name in ("thread", "runtime_context"):
            self._entries["slot"][name][entries] = 0
        self._entries["state"][entries] = EntryState.FREE
