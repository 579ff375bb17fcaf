"""A profile as TAU keeps it: for each thread, rows of numbers under names."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tausample.tables import Array, Table

CALLS, SUBCALLS = 0, 1
EXCLUSIVES, INCLUSIVES = slice(2, None, 2), slice(3, None, 2)


class Listing(NamedTuple):
    """One thread. Times are in microseconds, and a name may occur twice."""

    names: list[str]
    groups: list[str]
    values: Array  # calls, subcalls, then exclusive and inclusive for each metric
    event_names: list[str]
    events: Array  # count, max, min, mean and sum of squares

    def merged(self, key: Callable[[str], str] = str) -> "Listing":
        """One row for each key of a name."""
        names, rows = _numbered(self.names, key)
        values = np.zeros((len(names), self.values.shape[1]))
        np.add.at(values, rows, self.values)
        groups = [self.groups[row] for row in np.unique(rows, return_index=True)[1]]
        return self._replace(names=names, groups=groups, values=values).with_events_merged(key)

    def with_events_merged(self, key: Callable[[str], str]) -> "Listing":
        event_names, rows = _numbered(self.event_names, key)
        events = self.events
        if len(event_names) < len(events):
            events = np.array([_one_event(events[rows == n]) for n in range(len(event_names))])
        return self._replace(event_names=event_names, events=events)


def _numbered(names: list[str], key: Callable[[str], str]) -> tuple[list[str], Array]:
    numbers: dict[str, int] = {}
    rows = np.array([numbers.setdefault(key(name), len(numbers)) for name in names], np.int64)
    return list(numbers), rows


def _one_event(rows: Array) -> Array:
    if len(used := rows[rows[:, 0] > 0]) < 2:
        return np.asarray([*used, *rows][0])
    count, most, least, mean, squares = used.T
    return np.array(
        [count.sum(), most.max(), least.min(), mean @ count / count.sum(), sum(squares)]
    )


def thread_sums(rows: Table) -> dict[int, tuple[int, float]]:
    """What changes when only a part of a thread is selected."""
    counts, times = np.bincount(rows["thread"]), np.bincount(rows["thread"], rows["exclusive"])
    return dict(enumerate(zip(counts.tolist(), times.tolist(), strict=True)))


class Listings(NamedTuple):
    metrics: list[str]
    by_thread: dict[int, Listing]
