"""Works out how many CPUs a process can use, beside the other processes on its host."""

import functools

import numpy as np
import pandas as pd

from tausample.columns.tables import Array
from tausample.text.ranges import numbers_in

# A thread wants a CPU if it is on one for this share of its life.
_BUSY_SHARE = 0.02


def is_busy(threads: pd.DataFrame) -> Array:
    """Marks the threads that compute, or whose CPU time is not known."""
    is_idle = threads["cpu_time"] <= _BUSY_SHARE * (threads["end"] - threads["start"])
    marks: Array = (~is_idle & (threads["location"] == "thread")).to_numpy()
    return marks


@functools.lru_cache(1 << 12)
def _cpus_in(lists: frozenset[str]) -> Array:
    return np.array(sorted(set().union(*map(numbers_in, lists))), int)


class Cores:
    """The CPUs of a profile's processes. `processes` has each thread's process, by its id."""

    def __init__(self, threads: pd.DataFrame, processes: Array) -> None:
        busy = threads[is_busy(threads) & threads["allowed_cpus"].notna().to_numpy()]
        self._process, self._host = processes[busy.index], pd.factorize(busy["host"])[0]
        self._start, self._end = busy["start"].to_numpy(), busy["end"].to_numpy()
        self._allowed = busy["allowed_cpus"].to_numpy()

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
        demands = pd.Series(overlaps.clip(min=0) / max(end - start, 1e-9))
        load = np.full(len(cpus), size / len(cpus))
        for allowed, demand in demands.groupby(self._allowed[others]).sum().items():
            theirs = _cpus_in(frozenset([allowed]))
            load += np.isin(cpus, theirs) * demand / max(len(theirs), 1)
        return float(np.sum(size / len(cpus) / np.maximum(load, 1)))
