"""The collector's side of the memory that one process keeps its totals in.

The program can write anything there, so every index and offset from it is bounded before use.
"""

import fcntl
import mmap
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tausample import tables
from tausample.runtime import layouts, trace
from tausample.runtime.layouts import EntryState, FlatState, Kind
from tausample.tables import Array, Table

_LOG_BYTES = layouts.LOGS * layouts.LOG_ENTRIES * 8
_LONGEST_NAME_PAIR = 2 * 4097
_READ_SO_FAR = np.dtype(
    [
        *((name, "i8") for name in ("is_known", "state", "calls", "ticks", "unreturned")),
        *((name, "f8") for name in ("sum", "squares")),
        ("whole_sum", "i8"),
        *((name, "u8") for name in ("low_squares", "high_squares")),
        ("counts", "i8", layouts.MAX_COUNTERS),
    ]
)


class Reading(NamedTuple):
    """What has changed since the last one. `entry` is the thread's index in the arena."""

    new_timers: Table  # row, kind, context, parent, subject, name, call_site
    timers: Table  # entry, context, calls, ticks, unreturned
    throttled: list[int]  # contexts
    events: Table  # entry, context, name, kind, count, sum, spread, min, max; or none
    remarks: Table  # kind, parent, subject, name, calls, in the order that they were last made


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
        self._entries, self._owners = whole["entries"][0], whole["owners"][0]
        self._names, self._rows = whole["names"][0], whole["pages"][0]
        self._logs = np.frombuffer(self._memory, np.uint64, offset=layouts.ARENA.itemsize)
        self._before = np.zeros(len(self._rows), _READ_SO_FAR)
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
        return np.flatnonzero(states == EntryState.READY).tolist()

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

    def _rows_of(self, entries: list[int]) -> tuple[Array, Array]:
        owners = self._owners[: self.count("pages")].astype(np.int64) - 1
        is_wanted = np.zeros(layouts.MAX_THREADS + 1, bool)  # the last is for pages of nobody's
        is_wanted[entries] = True
        pages = np.flatnonzero(is_wanted[np.minimum(owners, layouts.MAX_THREADS)])
        rows = (pages[:, None] * layouts.ROWS_IN_PAGE + np.arange(layouts.ROWS_IN_PAGE)).ravel()
        return rows, np.repeat(owners[pages], layouts.ROWS_IN_PAGE)

    def _growth(self, rows: Array, name: str, values: Array) -> Array:
        growth: Array = values - self._before[name][rows]
        self._before[name][rows] = values
        return growth

    def read(self, ends: Mapping[int, int | None], measured_now: Callable[[], int]) -> Reading:
        """Reads the entries in `ends`, which has the measured tick at which each thread ended."""
        rows, entries = self._rows_of(list(ends))
        kinds = self._rows["kind"][rows]
        is_timer = (kinds == Kind.TIMER) | (kinds == Kind.FLAT)
        is_event = (kinds == Kind.EVENT) | (kinds == Kind.CONTEXT_EVENT)
        timers, flats = rows[is_timer], rows[kinds == Kind.FLAT]
        new = timers[self._growth(timers, "is_known", np.ones(len(timers), np.int64)) != 0]
        states = self._rows["state"][flats]
        changed = self._growth(flats, "state", states) != 0
        return Reading(
            self._columns(new, "kind parent subject name call_site") | {"row": new},
            self._read_timers(timers, entries[is_timer], ends, measured_now),
            self._rows["frame"]["context"][
                flats[changed & (states == FlatState.THROTTLED)]
            ].tolist(),
            self._read_events(rows[is_event], entries[is_event]),
            self._read_remarks(rows[(kinds >= Kind.METADATA) & (kinds < Kind.PRIVATE)]),
        )

    def _columns(self, rows: Array, names: str) -> Table:
        columns = {name: self._rows[name][rows] for name in names.split()}
        return columns | {"context": self._rows["frame"]["context"][rows]}

    def _read_timers(
        self, rows: Array, entries: Array, ends: Mapping[int, int | None], now: Callable[[], int]
    ) -> Table:
        own = self._columns(rows, "kind calls elapsed unreturned")
        elapsed = own["elapsed"] * (own["kind"] == Kind.TIMER)
        until, has_ended = np.full(layouts.MAX_THREADS, now()), np.zeros(layouts.MAX_THREADS, int)
        for entry, end in ends.items():
            if end is not None:
                until[entry], has_ended[entry] = end, 1
        is_open = elapsed & 1
        timers = {
            "calls": own["calls"],
            "ticks": (elapsed >> 1) + is_open * until[entries],
            "unreturned": own["unreturned"] + is_open * has_ended[entries],
        }
        timers = {name: self._growth(rows, name, values) for name, values in timers.items()}
        has_grown = np.any([column != 0 for column in timers.values()], axis=0)
        is_overflow = own["kind"] == Kind.FLAT
        place = {"entry": entries, "context": own["context"], "is_overflow": is_overflow}
        return tables.take(timers | place, has_grown)

    def _read_events(self, rows: Array, entries: Array) -> Table:
        """The count is written last and read first, so a value is never left without one."""
        if not len(rows):
            return {}
        counts = self._growth(rows, "calls", self._rows["calls"][rows])
        rows, entries, counts = rows[counts > 0], entries[counts > 0], counts[counts > 0]
        own = self._columns(rows, "kind name parent first sum squares min max")
        distance, squares = (self._growth(rows, name, own[name]) for name in ("sum", "squares"))
        return {
            **{name: own[name] for name in ("kind", "name", "min", "max")},
            "entry": entries,
            "context": own["parent"],
            "count": counts,
            "sum": own["first"] * counts + distance,
            "spread": squares - distance * (distance / counts),
        }

    def _read_remarks(self, rows: Array) -> Table:
        rows = rows[np.argsort(self._rows["elapsed"][rows], kind="stable")]
        calls = self._growth(rows, "calls", self._rows["calls"][rows])
        remarks = self._columns(rows, "kind parent subject name") | {"calls": calls}
        return tables.take(remarks, calls > 0)

    def read_counts(self, counts_now: Mapping[int, Array]) -> Table:
        """How the timers' counters have grown. `counts_now` has each entry's thread's own."""
        rows, entries = self._rows_of(list(counts_now))
        is_counts = self._rows["kind"][rows] == Kind.COUNTS
        rows, entries = rows[is_counts], entries[is_counts]
        words = self._rows.view(np.int64).reshape(len(self._rows), -1)[
            rows, 1 : 1 + layouts.MAX_COUNTERS
        ]
        now = np.array([counts_now[entry] for entry in entries.tolist()], np.int64)
        growth = self._growth(rows, "counts", (words >> 1) + (words & 1) * now.reshape(words.shape))
        columns = dict(zip(tables.counter_columns(layouts.MAX_COUNTERS), growth.T, strict=True))
        return columns | {"entry": entries, "context": self._rows["subject"][rows]}

    def read_whole_numbers(self, kind: Kind, entries: list[int]) -> Table:
        """The rows of reports or memory, with a subject and the columns of a reading's events.

        With no such row it has no columns either.
        """
        rows, owners = self._rows_of(entries)
        is_chosen = self._rows["kind"][rows] == kind
        rows, owners = rows[is_chosen], owners[is_chosen]
        if not len(rows):
            return {}
        counts = self._growth(rows, "calls", self._rows["calls"][rows])
        rows, owners, counts = rows[counts > 0], owners[counts > 0], counts[counts > 0]
        own = self._columns(
            rows, "name subject parent least most whole_sum low_squares high_squares"
        )
        sums, low, high = (
            self._growth(rows, n, own[n]) for n in ("whole_sum", "low_squares", "high_squares")
        )
        high = (high - (own["low_squares"] < low)).view(np.int64).astype(np.longdouble)
        spread = high * 2**64 + low - sums * (sums.astype(np.longdouble) / counts)
        return {
            **{name: own[name] for name in ("name", "subject")},
            "entry": owners,
            "context": own["parent"],
            "count": counts,
            "sum": sums.astype(float),
            "spread": spread.astype(float),
            "min": own["least"].astype(float),
            "max": own["most"].astype(float),
        }

    def exclude(self, flat_row: int, context: int) -> None:
        """Makes the runtime skip a timer. The row may have gone to another thread meanwhile."""
        if self._rows["frame"]["context"][flat_row] == context:
            self._rows["state"][flat_row] = FlatState.EXCLUDED

    def release(self, entries: list[int]) -> None:
        """Lets new threads use the entries and pages of threads that have ended."""
        owners = self._owners[: self.count("pages")]
        pages = np.flatnonzero(np.isin(owners % layouts.INDEX_PAGE, np.add(entries, 1)))
        self._rows.view(np.uint8).reshape(layouts.PAGES, -1)[pages] = 0
        self._before.reshape(layouts.PAGES, -1)[pages] = 0
        owners[pages] = 0
        self._entries["log_length"][entries] = 0
        for name in ("thread", "runtime_context"):
            self._entries["slot"][name][entries] = 0
        self._entries["state"][entries] = EntryState.FREE
