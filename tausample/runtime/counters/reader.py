"""The collector's side of layout.h. The program can write there, so indices are bounded."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tausample.backend.request import Counter
from tausample.columns.tables import Array
from tausample.linux import counters, perf_events
from tausample.runtime.reader.layouts import MAX_COUNTERS, MAX_THREADS

SPANS = 251
COUNTER = np.dtype(
    [("kind", "u4"), ("type", "u4"), ("config", "u8"), ("config1", "u8"), ("config2", "u8")]
)
SPAN = np.dtype([("start", "i8"), ("end", "i8")])
THREAD_COUNTS = np.dtype(
    [
        ("counts", "i8", MAX_COUNTERS),
        ("span_count", "i8"),
        ("padding", "i8"),
        ("spans", SPAN, SPANS),
    ]
)
SECTION = np.dtype(
    [
        ("counter_count", "u8"),
        ("multiplexed", "u8"),
        ("threads_lost", "u8"),
        ("counters", COUNTER, MAX_COUNTERS),
        ("padding", "u1", 4096 - 3 * 8 - MAX_COUNTERS * COUNTER.itemsize),
        ("threads", THREAD_COUNTS, MAX_THREADS),
    ]
)


class Kind(enum.IntEnum):
    """Where the runtime gets a counter's value: enum ts_counter_kind."""

    HARDWARE = 0
    SOFTWARE = 1
    CPU_TIME = 2
    SWITCHES = 3


def _kind_of(counter: Counter) -> Kind:
    if counters.is_cpu_time(counter):
        return Kind.CPU_TIME
    if counters.is_switches(counter):
        return Kind.SWITCHES
    return Kind.SOFTWARE if counter.type == perf_events.TYPE_SOFTWARE else Kind.HARDWARE


class NewSpans(NamedTuple):
    """A thread's spans that are new or may have grown, in order and in ticks."""

    spans: list[tuple[int, int]]
    lost: int  # those before them that were overwritten unread


class CounterSection:
    """One arena's section for counters, and what has been read of it."""

    def __init__(self, memory: memoryview, wanted: Sequence[Counter]) -> None:
        """Asks the runtime to read these counters."""
        self._section = np.frombuffer(memory, SECTION, 1)
        self._threads = self._section["threads"][0]
        self._section["counter_count"] = len(wanted)
        self._section["counters"][0, : len(wanted)] = [
            (_kind_of(each), each.type, each.config, each.config1, each.config2) for each in wanted
        ]
        self._counts_read: dict[int, Array] = {}  # by entry
        self._spans_read: dict[int, int] = {}
        self._losses_read = 0

    @property
    def multiplexed(self) -> set[int]:
        """The indices of the counters that some thread has had to scale."""
        bits = int(self._section["multiplexed"][0])
        return {index for index in range(MAX_COUNTERS) if bits >> index & 1}

    def take_lost_threads(self) -> int:
        """Returns how many more threads have been left without counters."""
        before = self._losses_read
        self._losses_read = max(int(self._section["threads_lost"][0]), before)
        return self._losses_read - before

    def counts(self, entry: int) -> Array:
        """Returns a thread's totals, as of its last reading."""
        counts: Array = self._threads["counts"][entry].copy()
        return counts

    def take_deltas(self, entry: int) -> Array:
        """Returns what has been added to a thread's totals since the last call."""
        before, now = self._counts_read.get(entry, 0), self.counts(entry)
        self._counts_read[entry] = now
        return now - before

    def take_spans(self, entry: int) -> NewSpans:
        """Returns a thread's spans, from the one that was its newest at the last call."""
        count, read = int(self._threads["span_count"][entry]), self._spans_read.get(entry, 0)
        if count < max(read, 1):
            return NewSpans([], lost=0)
        self._spans_read[entry] = count
        wanted = max(read - 1, 0)
        first = max(wanted, count - SPANS // 2)  # the rest may be overwritten meanwhile
        spans = self._threads["spans"][entry][np.arange(first, count) % SPANS]
        return NewSpans(spans.tolist(), lost=first - wanted)

    def release(self, entry: int) -> None:
        """Clears the entry of a thread that has ended."""
        self._threads["counts"][entry] = self._threads["span_count"][entry] = 0
        self._counts_read.pop(entry, None)
        self._spans_read.pop(entry, None)
