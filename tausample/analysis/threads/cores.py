"""Works out how many CPUs a process can use, beside the other processes on its host."""

import functools

import numpy as np

from tausample.columns.tables import Array
from tausample.profile.threads import ThreadTable
from tausample.text.ranges import numbers_in

# A thread wants a CPU if it is on one for this share of its life.
_BUSY_SHARE = 0.02
# Very many threads that take turns, as with Python's GIL, need only this share of an equal turn.
_TURN_SHARE = 0.5


def is_busy(threads: ThreadTable) -> Array:
    """Marks the threads that compute, or whose CPU time is not known."""
    processes = threads.process_numbers()
    least = np.minimum(_BUSY_SHARE, _TURN_SHARE / np.bincount(processes)[processes])
    is_idle = threads["cpu_time"] <= least * (threads["end"] - threads["start"])
    marks: Array = ~is_idle & (threads["location"] == "thread")
    return marks


@functools.lru_cache(1 << 12)
def _cpus_in(lists: frozenset[str]) -> Array:
    return np.array(sorted(set().union(*map(numbers_in, lists))), int)


class Cores:
    """The CPUs of a profile's processes. `processes` has each thread's process, by its id."""

    def __init__(self, threads: ThreadTable, processes: Array) -> None:
        is_known = np.array([each is not None for each in threads["allowed_cpus"]], bool)
        busy = threads.where(is_busy(threads) & is_known)
        self._process = processes[busy.ids]
        self._host = np.unique(busy["host"].astype(str), return_inverse=True)[1]
        self._start, self._end = busy["start"], busy["end"]
        self._allowed = busy["allowed_cpus"]

    def of_team(self, process: int, size: float) -> float:
        """Returns the CPUs that so many busy threads of a process would get, at most `size`.

        Each CPU is shared in proportion among the threads that may run on it meanwhile.
        """
        own = np.flatnonzero(self._process == process)
        if not len(own) or not len(cpus := _cpus_in(frozenset(self._allowed[own]))):
            return size
        start, end = self._start[own].min(), self._end[own].max()
        others = np.flatnonzero((self._host == self._host[own[0]]) & (self._process != process))
        overlaps = np.minimum(self._end[others], end) - np.maximum(self._start[others], start)
        demands = overlaps.clip(min=0) / max(end - start, 1e-9)
        lists, its_list = np.unique(self._allowed[others], return_inverse=True)
        load = np.full(len(cpus), size / len(cpus))
        for allowed, demand in zip(lists, np.bincount(its_list, demands), strict=True):
            theirs = _cpus_in(frozenset([allowed]))
            load += np.isin(cpus, theirs) * demand / max(len(theirs), 1)
        return float(np.sum(size / len(cpus) / np.maximum(load, 1)))
