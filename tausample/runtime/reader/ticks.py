"""The runtime's clock. It reads the time stamp counter, at under half the cost of clock_gettime."""

import ctypes
import functools
import time
from collections import deque
from pathlib import Path

import numpy as np

from tausample import runtime
from tausample.columns.tables import Array

_CLOCK_SOURCES = Path("/sys/devices/system/clocksource/clocksource0/available_clocksource")
_SHORTEST_BASE, _LONGEST_BASE = 2_000_000, 2_000_000_000
_PAIRS_KEPT = 256


@functools.cache
def library() -> ctypes.CDLL:
    """Returns the runtime, loaded into the collector for its clock."""
    return ctypes.CDLL(str(runtime.LIBRARY))


def _tsc_is_sound() -> bool:
    """Returns whether the kernel offers the TSC, as it does while that is steady on all CPUs."""
    try:
        return "tsc" in _CLOCK_SOURCES.read_text().split()
    except OSError:
        return False


class Ticks:
    """Converts between ticks and CLOCK_MONOTONIC, for moments near the last update."""

    def __init__(self) -> None:
        self.uses_tsc = _tsc_is_sound()
        self._pairs = deque([self._read()])
        self._ticks, self._time = self._pairs[0]
        self.length = 1.0  # in nanoseconds

    def _read(self) -> tuple[int, int]:
        if not self.uses_tsc:
            now = time.monotonic_ns()
            return now, now
        ticks, nanoseconds = ctypes.c_uint64(), ctypes.c_uint64()
        library().tausample_read_clocks(ctypes.byref(ticks), ctypes.byref(nanoseconds))
        return ticks.value, nanoseconds.value

    def update(self) -> int:
        """Measures the rate of ticks anew, and returns the present tick.

        NTP changes the rate, so it is taken from the last seconds.
        """
        if (early := self._pairs[0][1] + _SHORTEST_BASE - time.monotonic_ns()) > 0:
            time.sleep(early / 1e9)
        self._ticks, self._time = self._read()
        while len(self._pairs) > 1 and self._time - self._pairs[1][1] > _LONGEST_BASE:
            self._pairs.popleft()
        self.length = (self._time - self._pairs[0][1]) / (self._ticks - self._pairs[0][0])
        if self._time - self._pairs[-1][1] > _LONGEST_BASE:
            self._pairs.append((self._ticks, self._time))
        return self._ticks

    def at(self, moment: int) -> int:
        """Returns the tick at a time of CLOCK_MONOTONIC, in nanoseconds."""
        return self._ticks + round((moment - self._time) / self.length)

    def at_each(self, moments: Array) -> Array:
        later: Array = np.rint((moments - self._time) / self.length).astype(np.int64)
        return later + self._ticks

    def time_of(self, ticks: int) -> int:
        """Returns a tick's time on CLOCK_MONOTONIC, in nanoseconds."""
        return self._time + round((ticks - self._ticks) * self.length)


class SteadyTicks:
    """Converts ticks to times that keep the ticks' order, however the rate has changed between."""

    def __init__(self, ticks: Ticks) -> None:
        self._clock = ticks
        self._first = ticks.update()
        self._first_time = ticks.time_of(self._first)
        self._pairs = deque([(0, 0)], _PAIRS_KEPT)

    def times_of(self, ticks: Array) -> Array:
        """Returns the time of each tick, in nanoseconds. The ticks must lie in the past."""
        if ticks.max(initial=0) - self._first > self._pairs[-1][0]:
            now = self._clock.update()
            self._pairs.append((now - self._first, self._clock.time_of(now) - self._first_time))
        known, times = np.array(self._pairs, float).T
        later: Array = np.interp(ticks - self._first, known, times).astype(np.int64)
        return later + self._first_time
