"""Turns the time that single threads lose into the wall time that the job loses."""

from typing import NamedTuple

import numpy as np

from tausample.columns.tables import Array
from tausample.profile.measurements import Measurements

# A thread that is busy for less than this share of its life, as a shell is, joins no stage.
_LEAST_BUSY_SHARE = 0.1
# A thread counts among those that cause a loss if it loses this share of what the worst one does.
_LEAST_SHARE_OF_WORST = 0.5


class Saving(NamedTuple):
    """The wall time that a cure could save, and the threads that lose most."""

    seconds: float
    threads: list[int]


def saving(data: Measurements, *, busy: Array, lost: Array) -> Saving:
    """Returns what the job would gain if each thread were rid of its `lost` seconds.

    Both arrays are by thread id, and `busy` includes `lost`. Threads that live at the same time are
    a stage, which lasts as long as its busiest thread. So one with time to spare loses nothing.
    """
    threads, order = data.threads, np.argsort(data.threads["start"], kind="stable")
    ids, starts, ends = threads.ids[order], threads["start"][order], threads["end"][order]
    # With a part of the run selected, no thread is busy for much of its whole life.
    shares = busy[ids] / np.fmax(ends - starts, 1e-9)
    is_busy = (busy[ids] > 0) & (shares >= _LEAST_BUSY_SHARE * min(shares.max(initial=0), 1))
    ids, starts, ends = ids[is_busy], starts[is_busy], ends[is_busy]
    if not (len(ids) and lost[ids].max() > 0):
        return Saving(0.0, [])
    firsts = np.flatnonzero(np.append(True, starts[1:] >= np.maximum.accumulate(ends)[:-1]))
    before, after = (np.maximum.reduceat(each[ids], firsts) for each in (busy, busy - lost))
    # Samples are estimates, and so can add up to more than a stage has lasted.
    before = np.fmin(before, np.maximum.reduceat(ends, firsts) - starts[firsts])
    worst = ids[lost[ids] >= _LEAST_SHARE_OF_WORST * lost[ids].max()]
    return Saving(float((before - after).clip(min=0).sum()), sorted(worst.tolist()))


def ranks_of(data: Measurements, threads: list[int]) -> tuple[int, ...]:
    """Returns the ranks that these threads belong to; none in a job without ranks."""
    return tuple(np.unique(data.owners()[threads]).tolist()) if data.has_ranks else ()
