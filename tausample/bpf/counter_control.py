"""Adjusts the BPF backend's counters while they run: their scale, and their sampling period."""

import os
import struct
import time

from tausample.bpf import layouts
from tausample.columns.tables import Array
from tausample.linux import perf_events


class Multiplexing:
    """Tells BPF how to scale each counter that shares the hardware with others.

    The scale comes from the part of the latest interval for which the counter ran.
    """

    def __init__(self, missed: Array) -> None:
        self._missed = missed  # by CPU and counter
        self._times: dict[tuple[int, int, int], tuple[int, int]] = {}
        self.scaled: set[int] = set()  # the indices of the counters that have been scaled

    def watch(self, fd: int, cpu: int, index: int) -> None:
        """Adds the event of one CPU and counter, which was opened with WITH_TIMES."""
        self._times[fd, cpu, index] = 0, 0

    def update(self) -> None:
        """Works out the scales anew, from the times since the last call."""
        for (fd, cpu, index), before in self._times.items():
            now = self._times[fd, cpu, index] = struct.unpack("8xQQ", os.read(fd, 24))
            enabled, running = now[0] - before[0], now[1] - before[1]
            missed = (max(enabled - running, 0) << layouts.SCALE_BITS) // max(running, 1)
            if missed:
                self.scaled.add(index)
            if running:
                self._missed[cpu, index] = min(missed, 1 << 20)


class Overflows:
    """Lengthens the period of counters that overflow too often. Samples carry their own counts."""

    def __init__(self, period: int) -> None:
        self._period = period
        self._readings: dict[int, tuple[int, int, int]] = {}  # time, count and period

    def watch(self, fd: int) -> None:
        self._readings[fd] = time.monotonic_ns(), 0, self._period

    def forget(self) -> None:
        self._readings = {}

    def slow_down(self, highest_rate: int) -> int:
        """Lengthens the periods that gave more than `highest_rate`. Returns how many there were."""
        slowed = 0
        for fd, (then, before, period) in self._readings.items():
            now, (count,) = time.monotonic_ns(), struct.unpack("Q", os.read(fd, 8))
            shortest = (count - before) * 10**9 // (max(now - then, 1) * highest_rate)
            if shortest > period:
                perf_events.set_period(fd, shortest)
                slowed += 1
            self._readings[fd] = now, count, max(period, shortest)
        return slowed
