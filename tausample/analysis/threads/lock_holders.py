"""Says where OpenMP's locks were taken by the threads that others had to wait for."""

from collections import Counter, defaultdict

from tausample.catalog.openmp import LOCK_WAIT
from tausample.columns import tables
from tausample.profile import events
from tausample.profile.measurements import Measurements
from tausample.profile.tree import Site


def by_wait(data: Measurements) -> defaultdict[Site, Counter[Site]]:
    """For each lock's timer: the nanoseconds that all threads waited, by the holder's line.

    A holder that took the lock at the waiter's own line is not among them.
    """
    rows = events.of_kind(data, LOCK_WAIT)
    sums = tables.sum_by({name: rows[name] for name in ("node", "event", "sum")}, ["node", "event"])
    found: defaultdict[Site, Counter[Site]] = defaultdict(Counter)
    for node, event, microseconds in zip(*(each.tolist() for each in sums.values()), strict=True):
        if callers := data.event_names[event].callers:
            found[data.tree.sites[node]][callers[-1]] += round(microseconds * 1e3)
    return found
