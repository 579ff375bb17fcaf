"""Charges the perf backend's kernel time to page faults, where there were enough to explain it.

That backend cannot sample the kernel, but knows how long each thread was there. It also samples
the lines at which the thread faults. Each such sample can explain as much kernel time as its faults
may have taken, and no more than has passed since the sample before it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tausample.backend.events import KernelTime
from tausample.columns import tables
from tausample.columns.tables import Array
from tausample.sampler.processes.tracker import Process, Processes

# A sample may also explain kernel time that is found this much later than the next accounting.
# Whole periods are accounted for, so what is found lags behind.
_GRACE = 100_000_000
_LONGEST_KEPT = 5_000_000_000
_GOLDEN_RATIO = 0.6180339887


class Charge(NamedTuple):
    """Periods of kernel time, and the sample of faults that explains them."""

    sample: Any  # a row of the batch's samples
    periods: int


class FaultTime:
    """Each thread's samples of faults that have explained no time yet."""

    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._unspent: dict[int, list[Array]] = {}  # by thread; the weight is what is left
        self._last_sampled: dict[int, int] = {}
        self._phase = 0.5

    def add(self, samples: Array) -> None:
        """Takes samples of faults, in time order."""
        rows = {"thread": samples["thread"], "row": np.arange(len(samples))}
        rows, starts = tables.grouped(rows, ["thread"])
        for own in filter(len, np.split(samples[rows["row"]], starts[1:])):
            thread_id, times = int(own["thread"][0]), own["time"].astype(np.int64)
            thread = self._processes.threads.get(thread_id)
            if thread is None or thread.process.is_held:
                continue
            born = self._processes.start_of(thread)
            spans = np.diff(times, prepend=self._last_sampled.get(thread_id, born))
            own["weight"] = np.minimum(own["weight"].astype(np.int64), spans.clip(min=0))
            self._last_sampled[thread_id] = int(times[-1])
            self._unspent.setdefault(thread_id, []).append(own)

    def explain(self, event: KernelTime) -> Iterator[Charge]:
        """Yields the charges for as many of an event's periods as faults can explain."""
        if not (parts := self._unspent.pop(event.thread, None)):
            return
        samples = np.concatenate(parts)
        samples = samples[samples["time"].astype(np.int64) >= event.since - _GRACE]
        if not (most := int(samples["weight"].sum())):
            return
        spent = min(event.count * event.period / most, 1)
        # Shares are rounded to whole periods at a point that moves, so that no line is favoured.
        self._phase = (self._phase + _GOLDEN_RATIO) % 1
        reached = np.floor(samples["weight"].cumsum() * (spent / event.period) + self._phase)
        periods = np.diff(np.minimum(reached, event.count), prepend=0).astype(np.int64)
        for index in np.flatnonzero(periods).tolist():
            yield Charge(samples[index], int(periods[index]))
        if spent < 1:
            samples["weight"] = samples["weight"] * (1 - spent)
            self._unspent[event.thread] = [samples]

    def forget(self, process: Process) -> None:
        """Drops a process's samples, whose addresses are about to lose their meaning."""
        if self._unspent:
            for thread in process.last_with_tid.values():
                self._unspent.pop(thread.record.id, None)

    def forget_old(self, now: int) -> None:
        oldest = now - _LONGEST_KEPT
        self._last_sampled = {each: at for each, at in self._last_sampled.items() if at > oldest}
        self._unspent = {
            thread: [samples for samples in parts if samples["time"][-1] > oldest]
            for thread, parts in self._unspent.items()
            if thread in self._last_sampled
        }
