"""How often to look for sleepers, and how much time to spend on reading them."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")

_FASTEST_INTERVAL = 10_000_000
# With no wait to expect, the interval is this share of the run so far, within these bounds.
_RESTING_SHARE, _SHORTEST_RESTING, _LONGEST_RESTING = 0.01, 50_000_000, 250_000_000
# A wait shorter than this is no reason to look more often, since most of its like would be missed.
SHORTEST_WORTH_A_LOOK = 12_000_000
# After a wait has ended, another like it is expected for this many times its length.
_EXPECTED_FOR = 8
# A visit costs some tens of microseconds for each thread that has switched since the last.
_INTERVAL_FOR_EACH_THREAD = 250_000
# Reading may take these shares of one CPU's time.
_BASE_SHARE, _SHARE_FOR_EACH_CPU, _LARGEST_SHARE = 0.04, 0.002, 0.25
_MOST_CREDIT = 200_000_000
# Samples pile up while the collector reads, so it stops after this long and goes on at next visit.
_LONGEST_ROUND = 20_000_000


class Pace:
    """The interval between the collector's visits, which is half that of the waits to be caught."""

    def __init__(self, origin: int) -> None:
        self._origin, self._interval, self._holds_until = origin, _LONGEST_RESTING, 0

    def _resting(self, now: int) -> int:
        share = int(_RESTING_SHARE * (now - self._origin))
        return min(max(share, _SHORTEST_RESTING), _LONGEST_RESTING)

    def note_wait(self, length: int, end: int) -> None:
        """Takes in a wait that has ended."""
        interval = max(length // 2, _FASTEST_INTERVAL)
        if length < SHORTEST_WORTH_A_LOOK or interval >= self._resting(end):
            return
        if interval < self._interval or end > self._holds_until:
            self._interval = interval
        if interval < 2 * self._interval:
            self._holds_until = max(self._holds_until, end + _EXPECTED_FOR * length)

    def interval(self, now: int, *, active_threads: int) -> int:
        if now >= self._holds_until:
            return self._resting(now)
        affordable = max(self._interval, active_threads * _INTERVAL_FOR_EACH_THREAD)
        return min(affordable, self._resting(now))


class Budget:
    """The CPU time that reading may take. Credit accrues as time passes, up to a limit."""

    def __init__(self, cpus: int) -> None:
        self._share = min(_BASE_SHARE + _SHARE_FOR_EACH_CPU * cpus, _LARGEST_SHARE)
        self._credit, self._paid_until = float(_MOST_CREDIT), time.monotonic_ns()

    def rationed(self, items: Iterable[_T]) -> Iterator[_T]:
        """Yields items for as long as the caller's work on them can be paid for."""
        began = time.monotonic_ns()
        self._credit = min(self._credit + (began - self._paid_until) * self._share, _MOST_CREDIT)
        self._paid_until = began
        for item in items:
            if self._credit <= 0 or time.monotonic_ns() > began + _LONGEST_ROUND:
                return
            before = time.thread_time_ns()
            yield item
            self._credit -= time.thread_time_ns() - before
