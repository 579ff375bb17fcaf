"""Followed threads that have no events at present, because there was no room for their rings.

Libraries start pools of threads that mostly sleep, so a node can have far more threads than CPUs.
A thread without events is read from /proc. Once it runs, it gets the room of one that sleeps.
"""

from collections import Counter
from collections.abc import Iterable

from tausample.sampler.backends.perf.threads import PerfThread, State
from tausample.sampler.system import procfs

# A thread gives up its events only when it has slept for this many nanoseconds.
_LEAST_SLEEP = 100_000_000
# One that has run for this many between two readings wants them back.
_LEAST_RUN = 1_000_000


def longest_sleepers(threads: Iterable[PerfThread], now: int) -> list[PerfThread]:
    """Returns the threads that may give up their events, the last of them first.

    A process's first thread keeps them, since its exit is the process's.
    """
    sleepers = [
        each
        for each in threads
        if each.event_set and not each.event_set.is_inherited and each.tid != each.pid
        if each.state != State.PREEMPTED and now - each.last_active >= _LEAST_SLEEP
    ]
    return sorted(sleepers, key=lambda each: -each.last_active)


class PolledThreads:
    """The threads without events. Their CPU time is counted, and the rest is taken as blocked."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._cpu_times: dict[PerfThread, int] = {}  # as /proc last gave them
        self.wanting: dict[PerfThread, None] = {}  # those that want events, in order
        self.cpu_time = 0  # of all of them together

    def threads(self) -> list[PerfThread]:
        return list(self._cpu_times)

    def add(self, thread: PerfThread, *, is_newborn: bool) -> None:
        """A newborn thread has had no events, so all of its time is yet to be counted."""
        self._cpu_times[thread] = 0 if is_newborn else procfs.cpu_time(thread.pid, thread.tid)
        thread.is_sampled, thread.state = False, State.BLOCKED

    def remove(self, thread: PerfThread) -> None:
        self._cpu_times.pop(thread, None)
        self.wanting.pop(thread, None)

    def read(self, thread: PerfThread, now: int) -> bool:
        """Counts what a thread has run since it was last read, and returns whether it has run."""
        ran = max(procfs.cpu_time(thread.pid, thread.tid) - self._cpu_times[thread], 0)
        self._cpu_times[thread] += ran
        thread.cpu_time += ran
        thread.polled_cpu_time += ran
        thread.state_since = min(thread.state_since + ran, now)
        self.cpu_time += ran
        if milliseconds := self.cpu_time // 1_000_000:
            self._counts["milliseconds_unfollowed"] = milliseconds
        if ran >= _LEAST_RUN:
            self.wanting[thread] = None
        return ran > 0
