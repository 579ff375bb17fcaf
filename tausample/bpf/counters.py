"""Opens counters, and says why one cannot be opened."""

import errno
import os
import struct
import time
from typing import Any

from tausample.bpf import layouts, perf_events
from tausample.bpf.request import Counter
from tausample.errors import TausampleError
from tausample.tables import Array

CLOCK = Counter("cpu-clock", perf_events.TYPE_SOFTWARE, perf_events.CPU_CLOCK)
WITH_TIMES = 3  # PERF_FORMAT_TOTAL_TIME_ENABLED and _RUNNING
EVENTS_CURE = "`tausample events` lists the counters that work here."


def attributes(counter: Counter, cpu: int, flags: int = 0, **more: Any) -> perf_events.Attributes:
    own = ((kind, config) for cpus, kind, config in counter.by_cpu if cpu in cpus)
    kind, config = next(own, (counter.type, counter.config))
    flags |= counter.excluded
    return perf_events.Attributes(
        config, flags, kind, config1=counter.config1, config2=counter.config2, **more
    )


def open_on(counter: Counter, pid: int, cpu: int, flags: int = 0, **more: Any) -> int:
    try:
        return attributes(counter, cpu, flags, **more).open(pid, cpu)
    except (ProcessLookupError, PermissionError):
        raise
    except OSError as error:
        if error.errno == errno.EMFILE:
            raise
        if error.errno == errno.ENOENT:
            cause = "this machine lacks it (virtual machines often have no hardware counters)"
        elif more.get("period"):
            cause = f"the kernel cannot sample on it ({error.strerror})"
        else:
            cause = f"the kernel cannot count it for a thread ({error.strerror})"
        raise UnavailableError(f"Cannot use {counter.name}: {cause}.", EVENTS_CURE) from error


class Multiplexing:
    """Tells BPF how to scale each counter, by the share of the last stretch that it ran for."""

    def __init__(self, missed: Array) -> None:
        self._missed = missed  # by CPU and counter
        self._times: dict[tuple[int, int, int], tuple[int, int]] = {}
        self.scaled: set[int] = set()

    def watch(self, fd: int, cpu: int, index: int) -> None:
        self._times[fd, cpu, index] = 0, 0

    def update(self) -> None:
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
        """Returns how many it had to."""
        slowed = 0
        for fd, (then, before, period) in self._readings.items():
            now, (count,) = time.monotonic_ns(), struct.unpack("Q", os.read(fd, 8))
            shortest = (count - before) * 10**9 // (max(now - then, 1) * highest_rate)
            if shortest > period:
                perf_events.set_period(fd, shortest)
                slowed += 1
            self._readings[fd] = now, count, max(period, shortest)
        return slowed


class UnavailableError(TausampleError):
    """No other backend would do better."""
