"""The rows of numbers that both of TAU's formats have."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tausample.columns.tables import Array
from tausample.loaders.tau.finding import ThreadId, malformed
from tausample.profile.listings import Listing

LONGEST_NAME = 256 << 10
LONGEST_TEXT = 256 << 20
MOST_ROWS = 2_000_000  # of one thread's timers, or events: a short row takes 50 times its size
TOO_MANY_ROWS = f"there are over {MOST_ROWS:,} rows, the limit for one thread"
_LARGEST = 9e15  # as microseconds, it still fits 64 bits of nanoseconds
_LARGEST_COUNT = 9e18
# TAU's names for the metrics that are times, the best first.
_CLOCKS = (
    "TIME",
    "GET_TIME_OF_DAY",
    "CLOCK_GET_TIME",
    "P_WALL_CLOCK_TIME",
    "LINUX_TIMERS",
    "BGL_TIMERS",
    "BGP_TIMERS",
    "BGQ_TIMERS",
    "CRAY_TIMERS",
    "TAU_MPI_WTIME",
    "TAUGPU_TIME",
    "CPU_TIME",
    "P_VIRTUAL_TIME",
)


class Thread(NamedTuple):
    """What TAU's files hold for one thread."""

    id: ThreadId
    metadata: dict[str, str]
    listing: Listing


def clock_among(metrics: Sequence[str]) -> int | None:
    """Returns the index of the metric that is taken for time, preferring a wall clock."""
    names = [metric.upper() for metric in metrics]
    return next((names.index(clock) for clock in _CLOCKS if clock in names), None)


def _table(path: Path, rows: Sequence[tuple[int, Sequence[str]]], largest: list[float]) -> Array:
    """Converts rows of words, each with its line number, into an array of numbers.

    `largest` has each column's limit. The first column is a count, and so may not be negative.
    """
    values = []
    for line, words in rows:
        if len(words) != len(largest):
            raise malformed(path, line, f"the row has {len(words)} numbers, not {len(largest)}")
        try:
            values.append(list(map(float, words)))
        except ValueError:
            raise malformed(path, line, f"'{' '.join(words)[:80]}' is not all numbers") from None
    table = np.array(values, float).reshape(-1, len(largest))
    is_bad = ~(np.abs(table) <= largest) & np.isfinite(largest)
    is_bad[:, 0] |= table[:, 0] < 0
    for row, column in np.argwhere(is_bad)[:1].tolist():
        raise malformed(path, rows[row][0], f"{rows[row][1][column][:40]} is out of range")
    return table


def timer_values(
    path: Path, rows: Sequence[tuple[int, Sequence[str]]], metrics: Sequence[str]
) -> Array:
    """Returns the columns of `Listing.values`: calls, subcalls, and two for each metric."""
    limits = [_LARGEST if metric.upper() in _CLOCKS else _LARGEST_COUNT for metric in metrics]
    return _table(path, rows, [_LARGEST_COUNT] * 2 + np.repeat(limits, 2).tolist())


def event_values(path: Path, rows: Sequence[tuple[int, Sequence[str]]]) -> Array:
    """Returns the columns of `Listing.events`: count, max, min, mean and sum of squares."""
    return _table(path, rows, [_LARGEST_COUNT] + [np.inf] * 4)


def is_finite(events: Array) -> Array:
    """Marks the rows of events that can be computed with; a bandwidth, for one, can be infinite.

    The bounds leave room for sums of squares.
    """
    return np.asarray((np.abs(events[:, 1:]) < [1e100, 1e100, 1e100, 1e250]).all(axis=1))
