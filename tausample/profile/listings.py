"""A profile as TAU keeps it: for each thread, rows of numbers under names."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tausample.columns.tables import Array, Table

# The columns of `Listing.values`.
CALLS, SUBCALLS = 0, 1
INCLUSIVES = slice(3, None, 2)


class Listing(NamedTuple):
    """One thread's rows of timers and events.

    Times are in microseconds, and a name may occur twice.
    """

    names: list[str]
    groups: list[str]
    values: Array  # calls, subcalls, then exclusive and inclusive for each metric
    event_names: list[str]
    events: Array  # count, max, min, mean and sum of squares

    def merged(self, key: Callable[[str], str] = str) -> "Listing":
        """Returns a listing in which the rows whose names have the same `key` are added up."""
        names, rows = _numbered(self.names, key)
        values = np.zeros((len(names), self.values.shape[1]))
        np.add.at(values, rows, self.values)
        groups = [self.groups[row] for row in np.unique(rows, return_index=True)[1]]
        return self._replace(names=names, groups=groups, values=values).with_events_merged(key)

    def with_events_merged(self, key: Callable[[str], str]) -> "Listing":
        """Returns a listing in which only the events are merged by `key`."""
        event_names, rows = _numbered(self.event_names, key)
        events = self.events
        if len(event_names) < len(events):
            events = np.array([_one_event(events[rows == n]) for n in range(len(event_names))])
        return self._replace(event_names=event_names, events=events)


def _numbered(names: list[str], key: Callable[[str], str]) -> tuple[list[str], Array]:
    """Returns the distinct keys of the names, and each name's index among them."""
    numbers: dict[str, int] = {}
    rows = np.array([numbers.setdefault(key(name), len(numbers)) for name in names], np.int64)
    return list(numbers), rows


def _one_event(rows: Array) -> Array:
    """Merges several rows of event statistics into one."""
    if len(used := rows[rows[:, 0] > 0]) < 2:
        return np.asarray([*used, *rows][0])
    count, most, least, mean, squares = used.T
    return np.array(
        [count.sum(), most.max(), least.min(), mean @ count / count.sum(), sum(squares)]
    )


def thread_sums(rows: Table) -> dict[int, tuple[int, float]]:
    """Returns each thread's row count and total time, which show whether all of it is selected."""
    counts, times = np.bincount(rows["thread"]), np.bincount(rows["thread"], rows["exclusive"])
    return dict(enumerate(zip(counts.tolist(), times.tolist(), strict=True)))


class Listings(NamedTuple):
    """The listings of several threads, and the names of the metrics in their columns."""

    metrics: list[str]
    by_thread: dict[int, Listing]
