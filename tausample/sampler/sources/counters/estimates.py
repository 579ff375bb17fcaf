"""Estimates from samples what a thread has counted outside the spans of its own readings.

A thread reads its counters only at the edges of its timers. That leaves the time before its first
timer, the time since its last reading, and all the time of a thread that has no timers.
"""

from collections.abc import Collection, Sequence

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.recording import schema
from tausample.runtime.reader.ticks import Ticks

_KEYS = list(schema.TIMER_KEYS)
_NEVER = np.iinfo(np.int64).min


class Estimates:
    """The samples that no reading has accounted for.

    A sample counts at once, so that a timer which runs for hours has counts in every slice. It is
    taken back if a span later grows over it.
    """

    def __init__(self, columns: Sequence[str], ticks: Ticks) -> None:
        self._columns, self._ticks = columns, ticks
        self._layout = schema.TIMER_KEYS | {"moment": "i8"} | dict.fromkeys(columns, "i8")
        self._new: list[Table] = []
        # Those that have been counted, and lie after their thread's last reading.
        self._provisional = schema.table_of(self._layout, [])
        self._spans: dict[int, dict[int, int]] = {}  # by thread: each span's end, by its start
        self._sample_counts, self._sample_sums = np.zeros((2, len(columns)))

    @property
    def mean_weights(self) -> Array:
        """The events that a sample stands for, by counter; infinite for one that has had none."""
        means = self._sample_sums / np.maximum(self._sample_counts, 1)
        return np.where(self._sample_counts > 0, means, np.inf)

    def add_samples(self, samples: Table) -> None:
        """Takes rows with a thread, a context hash, a moment and all the counters' columns."""
        counts = np.array([samples[name] for name in self._columns])
        self._sample_counts += np.count_nonzero(counts, axis=1)
        self._sample_sums += counts.sum(axis=1)
        rows = {name: samples[name].astype(kind) for name, kind in self._layout.items()}
        self._new.append(tables.take(rows, np.flatnonzero(counts.any(axis=0))))

    def add_spans(self, thread: int, spans: Sequence[tuple[int, int]], *, are_whole: bool) -> None:
        """Takes a thread's spans, in ticks. Unless `are_whole`, some before them were missed."""
        known = self._spans.setdefault(thread, {})
        if not are_whole:  # most of that time was in spans, and must not be counted twice
            known[max(known, default=0)] = spans[0][0]
        known.update(spans)

    def _place(self, rows: Table) -> tuple[Array, Array]:
        """Returns masks of the rows that lie in a span, and of those after their thread's last."""
        ticks = self._ticks.at_each(rows["moment"])
        is_covered, is_after = np.zeros(len(ticks), bool), np.ones(len(ticks), bool)
        order = np.argsort(rows["thread"], kind="stable")
        threads, firsts = np.unique(rows["thread"][order], return_index=True)
        for thread, own in zip(threads.tolist(), np.split(order, firsts[1:]), strict=False):
            if spans := self._spans.get(thread):
                starts, ends = np.array([(_NEVER, _NEVER), *sorted(spans.items())]).T
                is_covered[own] = ticks[own] <= ends[starts.searchsorted(ticks[own], "right") - 1]
                is_after[own] = ticks[own] > ends[-1]
        return is_covered, is_after

    def take(self) -> Table:
        """Returns the changes of the estimates by thread and context, which can be negative.

        Every span that had been read by the newest sample's moment must have been added.
        """
        old_count = tables.length(self._provisional)
        rows, self._new = tables.concatenate([self._provisional, *self._new]), []
        is_covered, is_after = self._place(rows)
        # They all lie between the same two readings, so one moment can stand for all.
        self._provisional = tables.sum_by(tables.take(rows, is_after), _KEYS, most=["moment"])
        signs = np.where(is_covered, 0, 1)
        signs[:old_count] -= 1
        changes = {name: rows[name] for name in _KEYS}
        changes |= {name: rows[name] * signs for name in self._columns}
        return tables.sum_by(tables.take(changes, signs != 0), _KEYS)

    def forget(self, *, live_threads: Collection[int], before: int) -> None:
        """Drops what can no longer change. No sample is still to come from `before` that moment."""
        is_live = tables.is_in(self._provisional["thread"], live_threads)
        self._provisional = tables.take(self._provisional, is_live)
        oldest = self._ticks.at(before)
        for thread, spans in list(self._spans.items()):
            newest = max(spans) if thread in live_threads else None
            kept = {start: end for start, end in spans.items() if end >= oldest or start == newest}
            if kept:
                self._spans[thread] = kept
            else:
                del self._spans[thread]
