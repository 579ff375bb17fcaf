"""Divides what a late collector has read at once among the slices in which it happened.

Samples, preemptions that came as samples, and the perf backend's waits have times, and go to their
slices exactly. BPF's other waits and all timers are running sums, which have none. Each thread's
sums are shared out: its waits by the time in each slice that its samples leave unexplained, and
its timers by the time that it was alive and measured. An event's statistics cannot be divided, so
a row without a time goes to the last slice in which its thread lived. The tables on waiting in MPI
go to the last slice of all.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.recording import schema

# The column that says when a row happened, in CLOCK_MONOTONIC. It is 0 if that is not known.
MOMENT = {"moment": "i8"}


def _without_moments(table: Table) -> Table:
    return {name: column for name, column in table.items() if name not in MOMENT}


def _dated(table: Table) -> Table:
    return tables.take(table, table["moment"] != 0)


def _undated(table: Table) -> Table:
    return _without_moments(tables.take(table, table["moment"] == 0))


class _Grid:
    """Threads by slices. Each matrix has a row for a thread and a column for a slice."""

    def __init__(
        self, threads: Array, bounds: Sequence[int], life_of: Callable[[int], tuple[int, int]]
    ) -> None:
        self._threads, self._bounds = threads, np.array(bounds, np.int64)
        starts, ends = np.array(list(map(life_of, threads.tolist())), np.int64).reshape(-1, 2).T
        self.alive = np.diff(np.clip(self._bounds, starts[:, None], ends[:, None])).astype(float)
        self._last_slices = self._slices_at(ends)

    def _slices_at(self, moments: Array) -> Array:
        return self._bounds[1:-1].searchsorted(moments)

    def rows_of(self, table: Table) -> Array:
        return self._threads.searchsorted(table["thread"])

    def slices_of(self, table: Table) -> Array:
        """Returns each row's slice: the one with its moment, or else its thread's last."""
        last, moments = self._last_slices[self.rows_of(table)], table["moment"]
        return np.where(moments != 0, self._slices_at(moments), last)

    def time_in(self, dated: Table) -> Array:
        """Returns the matrix of a table's time."""
        matrix = np.zeros_like(self.alive)
        np.add.at(matrix, (self.rows_of(dated), self.slices_of(dated)), dated["time"])
        return matrix

    def cumulative_shares(self, weights: Array) -> Array:
        """Returns the matrix of the share that has passed by each slice's end, which ends at 1."""
        weights = np.maximum(weights, 0) + self.alive * 1e-6  # for a thread that has no weight
        weights[np.arange(len(weights)), self._last_slices] += 1e-6  # or that had ended before
        sums = weights.cumsum(axis=1)
        shares: Array = sums / sums[:, -1:]
        return shares

    def placed(self, table: Table) -> Iterator[Table]:
        """Yields each slice's whole rows."""
        slices, rows = self.slices_of(table), _without_moments(table)
        for index in range(self.alive.shape[1]):
            yield tables.take(rows, slices == index)

    def shared_out(
        self, table: Table, keys: Sequence[str], weights: Array, *, in_whole_counts: bool = False
    ) -> Iterator[Table]:
        """Yields each slice's part of all columns but `keys`. The parts add up exactly.

        With `in_whole_counts`, the other columns go where the column `count` goes.
        """
        rows = self.rows_of(table)
        given = {name: np.zeros(len(rows), np.int64) for name in table if name not in keys}
        for of_threads in self.cumulative_shares(weights).T:
            shares = of_threads[rows]
            if in_whole_counts:
                shares = np.rint(shares * table["count"]) / table["count"]
            due = {name: np.rint(table[name] * shares).astype(np.int64) for name in given}
            part = {name: due[name] - given[name] for name in given}
            given = due
            yield tables.take(table | part, np.any(list(part.values()), axis=0))


def divide(
    whole: schema.Slice,
    *,
    bounds: Sequence[int],
    origin: int,
    pauses: Sequence[Table],
    life_of: Callable[[int], tuple[int, int]],
) -> Iterator[schema.Slice]:
    """Yields a slice between each two of `bounds`, without the column `moment`.

    `pauses` has each slice's table of pauses. `life_of` gives a thread's start and end. Those and
    `bounds` are CLOCK_MONOTONIC, whereas a slice's times count from `origin`.
    """
    on_waiting = {n: getattr(whole, n) for n in ("blocking_calls", "collectives", "delays")}
    if len(pauses) == 1:
        yield schema.Slice(
            start=whole.start,
            end=whole.end,
            samples=_without_moments(whole.samples),
            timers=whole.timers,
            events=_without_moments(whole.events),
            pauses=pauses[0],
            waits=_without_moments(whole.waits),
            **on_waiting,
        )
        return
    everything = [whole.samples, whole.timers, whole.events, whole.waits, *pauses]
    grid = _Grid(
        np.unique(np.concatenate([each["thread"] for each in everything])), bounds, life_of
    )
    measured = grid.alive.copy()
    for index, paused in enumerate(pauses):
        measured[grid.rows_of(paused), index] -= paused["time"]
    samples, waits = _dated(whole.samples), _dated(whole.waits)
    is_preempted = waits["cause"] == schema.Cause.PREEMPTED
    not_running = measured - grid.time_in(samples)
    # The perf backend's undated waits correct its blocked time, so that time keeps its weight.
    blocked = not_running - grid.time_in(tables.take(waits, is_preempted))
    unexplained = not_running - grid.time_in(waits)

    dated_samples, dated_waits, events = map(grid.placed, (samples, waits, whole.events))
    other_samples = grid.shared_out(
        _undated(whole.samples), list(schema.SAMPLE_KEYS), unexplained, in_whole_counts=True
    )
    other_waits = grid.shared_out(_undated(whole.waits), list(schema.WAIT_KEYS), blocked)
    timers = grid.shared_out(whole.timers, list(schema.TIMER_KEYS), measured)
    for index, paused in enumerate(pauses):
        yield schema.Slice(
            start=bounds[index] - origin,
            end=bounds[index + 1] - origin,
            samples=tables.concatenate([next(dated_samples), next(other_samples)]),
            timers=next(timers),
            events=next(events),
            pauses=paused,
            waits=tables.concatenate([next(dated_waits), next(other_waits)]),
            **(on_waiting if index == len(pauses) - 1 else {}),
        )
