"""Reads a few of the waits of a thread that has very many short ones, as at a contended lock.

Such a wait is over before a batch reports it. So the thread is glimpsed several times, whatever it
is doing, and the next batch shows which glimpses lay within one wait. Only those are unwound.
"""

import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tausample.columns.tables import Table
from tausample.sampler.processes.tracker import Thread
from tausample.sampler.sources.waits import reading
from tausample.sampler.sources.waits.intervals import Place
from tausample.sampler.sources.waits.pace import Budget
from tausample.sampler.sources.waits.reading import Glimpse
from tausample.sampler.store.store import Store

# In a storm, a batch has this many unread waits of a thread, and they fill this share of its time.
_LEAST_WAITS, _LEAST_SHARE = 5, 0.1
_TRIES, _MOST_MET = 8, 2  # after each batch
# The seconds before each try. The collector may be on the thread's own CPU, and must let it run.
_PAUSE = 100e-6
# Once this many waits have been met, or the like of as many tried for, only every few batches try.
_ENOUGH_MET, _ENOUGH_BATCHES, _RESTING_BATCHES = 20, 40, 4


class Storms:
    """The glimpses of one thread after each batch: the one with the most time in unread waits."""

    def __init__(self, store: Store, budget: Budget) -> None:
        self._store, self._budget = store, budget
        self._unread: Counter[int] = Counter()  # the time in the present batch, by thread
        self._glimpses: dict[int, list[Glimpse]] = {}  # by thread
        self._last_batch = self._switches_lost = self._batches = self._met = 0

    def note_unread(self, thread: Thread, intervals: Table) -> None:
        """Takes in a thread's finished intervals that have no place."""
        times = intervals["time"][intervals["is_blocked"]]
        if len(times) >= _LEAST_WAITS and not thread.process.is_launcher:
            self._unread[thread.record.id] += int(times.sum())

    def met(
        self, thread: Thread, intervals: Table, switches_lost: int
    ) -> Iterator[tuple[int, Place]]:
        """Yields the index and place of waits that lasted all through a glimpse."""
        glimpses, found = self._glimpses.pop(thread.record.id, []), dict[int, Glimpse]()
        for glimpse in glimpses if switches_lost == self._switches_lost else ():
            at = int(np.searchsorted(intervals["start"], glimpse.began_at, side="right")) - 1
            if at >= 0 and intervals["is_blocked"][at] and intervals["end"][at] >= glimpse.ended_at:
                found[at] = glimpse
        ends = intervals["end"]
        # Those that have also lasted through the reading of their Python frames come first.
        order = sorted(found, key=lambda at: bool(ends[at] < found[at].python_read_at))
        for at in order[:_MOST_MET]:
            glimpse = found[at]
            if glimpse.space is thread.process.space:
                self._met += 1
                yield (
                    at,
                    reading.place_of(
                        self._store, thread.process, glimpse, asleep_until=int(ends[at])
                    ),
                )

    def after_batch(self, now: int, switches_lost: int) -> None:
        """Glimpses a thread, if one is in a storm."""
        unread, span = self._unread.most_common(1), now - self._last_batch
        self._unread, self._glimpses = Counter(), {}
        self._last_batch, self._switches_lost = now, switches_lost
        if not unread or unread[0][1] < _LEAST_SHARE * span or not self._store.options.is_sampling:
            return
        self._batches += 1
        has_enough = self._met >= _ENOUGH_MET or self._batches > _ENOUGH_BATCHES
        thread = self._store.processes.threads.get(unread[0][0])
        if thread and not (has_enough and self._batches % _RESTING_BATCHES):
            self._glimpses[thread.record.id] = list(self._glimpse(thread))

    def _glimpse(self, thread: Thread) -> Iterator[Glimpse]:
        tid = thread.process.live_threads.get(thread.record.id)
        for _ in self._budget.rationed(range(_TRIES if tid else 0)):
            time.sleep(_PAUSE)
            try:
                if tid and (glimpse := reading.glimpse(self._store, thread.process, tid)):
                    yield glimpse
            except TimeoutError:
                return
