"""The perf backend's live threads, and which of them a record belongs to."""

import numpy as np

from tausample.columns.tables import Array
from tausample.sampler.backends.perf.threads import PerfThread

_ABOVE_ALL = 1 << 32  # as a tid, it ends every search


class ThreadTable:
    """The threads by tid. Until `forget_ended`, it also knows who had a tid before, and when."""

    def __init__(self) -> None:
        self.by_tid: dict[int, PerfThread] = {}
        self.by_id: dict[int, PerfThread] = {}
        self._former: list[tuple[int, int, PerfThread]] = []  # a tid, until when, and its thread
        self._index: tuple[Array, list[PerfThread]] | None = None

    def add(self, thread: PerfThread) -> None:
        self.by_tid[thread.tid] = self.by_id[thread.id] = thread
        self._index = None

    def remove(self, thread: PerfThread, time: int) -> None:
        """Takes a thread's tid from it."""
        del self.by_tid[thread.tid], self.by_id[thread.id]
        self._former.append((thread.tid, time, thread))
        self._index = None

    def forget_ended(self) -> None:
        self._former = []

    def owners_of(self, records: Array) -> tuple[Array, list[PerfThread]]:
        """Returns each record's index in a list of threads, or -1, and that list."""
        if self._index is None:
            live = sorted(self.by_tid)
            self._index = np.array([*live, _ABOVE_ALL]), [self.by_tid[tid] for tid in live]
        live_tids, threads = self._index
        tids = records["tid"].astype(np.int64)
        owners = live_tids.searchsorted(tids)
        owners[live_tids[owners] != tids] = -1
        if not (self._former and len(records)):
            return owners, threads

        # A record belongs to the first thread that lost its tid after the record's time.
        threads = list(dict.fromkeys([*threads, *(thread for _, _, thread in self._former)]))
        positions = {thread: position for position, thread in enumerate(threads)}
        former = np.array(sorted((t, end, positions[each]) for t, end, each in self._former))
        ends = np.unique(former[:, 1])
        keys = former[:, 0] * (len(ends) + 1) + ends.searchsorted(former[:, 1])
        wanted = tids * (len(ends) + 1) + ends.searchsorted(records["time"].astype(np.int64))
        found = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        is_former = (former[found, 0] == tids) & (keys[found] >= wanted)
        return np.where(is_former, former[found, 2], owners), threads
