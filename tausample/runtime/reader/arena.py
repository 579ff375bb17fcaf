"""The collector's side of the arena, the shared memory that one process keeps its totals in.

The program can write anything there, so every index and offset from it is bounded before use.
"""

import mmap
import os
from collections.abc import Mapping

import numpy as np

from tausample.columns.tables import Array
from tausample.linux import special_files
from tausample.runtime.reader import layouts
from tausample.runtime.reader.layouts import EntryState
from tausample.runtime.reader.totals import Totals

LOG_BYTES = layouts.LOG_ENTRIES * 8
# Under a lower `ulimit -v`, an arena would take room that the program is likely to need.
LEAST_ADDRESS_SPACE = 2_000_000_000
_LONGEST_NAME_PAIR = 2 * 4097


class Arena:
    """The memory that one process shares with the collector, as abi/arena.h lays it out.

    `settings` are the fields of struct ts_settings. `sections` asks for the optional parts: the
    bytes for each kind, which is a feature's letter or `trace.SECTION`. Only the pages that are
    used take memory. The caller sends `fd` to the process, and closes it.
    """

    def __init__(self, settings: Mapping[str, int], sections: Mapping[str, int]) -> None:
        if len(sections) > layouts.MAX_SECTIONS:
            raise ValueError(f"An arena has at most {layouts.MAX_SECTIONS} sections.")
        self.log_count = settings["log_count"]
        self.size = layouts.ARENA.itemsize + self.log_count * LOG_BYTES
        # The program can overwrite the arena's own table, so the collector keeps this copy.
        self._sections: dict[str, slice] = {}
        for kind, size in sections.items():
            start = self.size + -self.size % mmap.PAGESIZE
            self.size = start + size
            self._sections[kind] = slice(start, self.size)
        self.fd = special_files.memfd_create("tausample-timers")
        try:
            os.ftruncate(self.fd, self.size)
            # Reading past the end of a file that the program had cut would kill the collector.
            special_files.forbid_shrinking(self.fd)
            self._memory = special_files.map_shared(self.fd, self.size)
        except OSError:
            os.close(self.fd)
            raise
        whole = np.frombuffer(self._memory, layouts.ARENA, 1)
        for name, value in settings.items():
            whole["settings"][name] = value
        for index, (kind, span) in enumerate(self._sections.items()):
            whole["sections"][0, index] = ord(kind), span.start, span.stop - span.start
        self._counts, self._toggles = whole["counts"], whole["toggles"][0]
        self._entries = whole["entries"][0]
        self._names, self._rows = whole["names"][0], whole["pages"][0]
        self._logs = np.frombuffer(
            self._memory, np.uint64, self.log_count * layouts.LOG_ENTRIES, layouts.ARENA.itemsize
        )
        self.totals = Totals(self._rows, whole["owners"][0], self._counts["pages"])
        self._toggles_read = 0

    def section(self, kind: str) -> memoryview:
        """Returns the memory of a section that was asked for. It is zero to begin with."""
        return self._memory[self._sections[kind]]

    def count(self, name: str) -> int:
        """Returns a field of struct ts_counts."""
        return int(self._counts[name][0])

    def names_at(self, offset: int) -> tuple[str, str]:
        """Returns the name at an offset, and its detail: a timer's groups or a metadata value."""
        pair = self._names[offset : offset + _LONGEST_NAME_PAIR].tobytes() + b"\0"
        name, detail = pair.split(b"\0", 2)[:2]
        return name.decode(errors="backslashreplace"), detail.decode(errors="backslashreplace")

    def ready_entries(self) -> list[int]:
        """Returns the indices of the entries that threads have set up."""
        states = self._entries["state"][: self.count("entries")]
        ready: list[int] = (states == EntryState.READY.value).nonzero()[0].tolist()
        return ready

    def ready_entries_of(self, tid: int) -> list[int]:
        """Returns the ready entries with a tid, which is in the thread's own PID namespace."""
        entries = np.flatnonzero(self._entries["slot"]["tid"][: self.count("entries")] == tid)
        found: list[int] = entries[self._entries["state"][entries] == EntryState.READY].tolist()
        return found

    def identity(self, entry: int) -> tuple[int, int, int]:
        """Returns BPF's id for an entry's thread or 0, its own tid, and its first call's tick."""
        found = self._entries[entry]
        return int(found["slot"]["thread"]), int(found["slot"]["tid"]), int(found["started"])

    @property
    def has_new_toggles(self) -> bool:
        return self.count("toggles") > self._toggles_read

    def new_toggles(self) -> tuple[list[tuple[int, int]], bool]:
        """Returns the tick and clock word of each new pause and resumption, and whether earlier
        ones were overwritten before they could be read."""
        start, end = self._toggles_read, self.count("toggles")
        if end <= start:
            return [], False
        first = max(start, end - layouts.TOGGLES // 2)  # the rest may be overwritten meanwhile
        self._toggles_read = end
        return self._toggles[np.arange(first, end) % layouts.TOGGLES].tolist(), first > start

    def log_length(self, entry: int) -> int:
        """Returns how many items a thread has ever written to its context log."""
        return int(self._entries["log_length"][entry])

    def log_since(self, entry: int, start: int) -> tuple[int, int, Array, Array]:
        """Reads a thread's context log from index `start`, or from the oldest item it still has.

        Returns the thread's present context hash, the log's length, and for each item the tick
        at which a context ended and that context's hash. Only the ticks' low bits are kept.
        """
        context = int(self._entries["slot"]["runtime_context"][entry])
        end = self.log_length(entry)
        indices = np.arange(max(start, end - layouts.LOG_ENTRIES, 0), end)
        words = self._logs[entry * layouts.LOG_ENTRIES + indices % layouts.LOG_ENTRIES]
        words = words[indices > self.log_length(entry) - layouts.LOG_ENTRIES]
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
