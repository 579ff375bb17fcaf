"""Chooses the processes whose threads are examined, and turns their gains into the job's."""

import functools
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tausample.analysis.threads import cores, region_sums
from tausample.analysis.threads.process import Process
from tausample.analysis.threads.regions import Regions
from tausample.analysis.threads.stacks import Stacks
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements

# So many processes are examined; fewer, down to the least, if they would have too many threads.
_MOST_PROCESSES, _LEAST_PROCESSES, _MOST_THREADS = 32, 4, 1024


def may_have_teams(data: Measurements) -> bool:
    """Whether some process has two threads that compute. It reads no rows."""
    busy = data.threads[cores.is_busy(data.threads)]
    return bool(busy.duplicated(["rank", "process"]).any())


def covered(starts: Array, ends: Array) -> float:
    """Returns the length of the union of some spans."""
    order = np.argsort(starts)
    reached = np.maximum.accumulate(np.append(-np.inf, ends[order]))[:-1]
    return float((ends[order] - np.maximum(starts[order], reached)).clip(min=0).sum())


def _rows_of(part: Measurements, is_chosen: Array) -> Table:
    rows = {name: part.rows[name] for name in ("thread", "node", "calls", "exclusive")}
    return tables.sum_by(tables.take(rows, is_chosen[rows["thread"]]), ["thread", "node"])


def _process_table(data: Measurements, regions: Regions, numbers: Array) -> pd.DataFrame:
    """Returns a row for each process. `busy` is its nanoseconds outside MPI, as its opener's."""
    threads = data.threads.assign(key=numbers[data.threads.index], size=cores.is_busy(data.threads))
    ways = {"rank": "min", "world": "min", "start": "min", "end": "max"}
    table = threads.groupby("key").agg(ways | {"size": "sum", "cpu_time": "sum"})
    inside, outside, count = regions.inside, regions.outside, len(table)
    in_regions = inside["wall"] - inside["mpi"] / inside["threads"]
    table["busy"] = np.add(
        np.bincount(inside["process"], in_regions, count),
        np.bincount(outside["process"], outside["time"] - outside["mpi"], count),
        dtype=float,
    )
    is_team = np.bincount(inside["process"], inside["threads"] > 1, count) > 0
    table["is_threaded"] = (is_team | (table["size"] > 1)) & (table["busy"] > 0)
    return table


def _chosen(table: pd.DataFrame) -> list[int]:
    """Returns the busiest processes, which set the job's pace, and some from among all others."""
    threaded = table[table["is_threaded"]].sort_values("busy", ascending=False, kind="stable")
    affordable = _MOST_THREADS // max(int(threaded["size"].to_numpy().max(initial=0)), 1)
    count = min(max(affordable, _LEAST_PROCESSES), _MOST_PROCESSES)
    if len(threaded) > count:
        spread = np.linspace(count // 2, len(threaded) - 1, count - count // 2).round()
        threaded = threaded.iloc[[*range(count // 2), *spread.astype(int).tolist()]]
    return sorted(threaded.index.tolist())


class Census:
    """The processes with several threads, or a sample of them in a large job."""

    def __init__(self, data: Measurements, regions: Regions, user_frames: Array) -> None:
        numbers = region_sums.process_numbers(data)
        self._table, self._has_ranks = _process_table(data, regions, numbers), data.has_ranks
        self._chosen = _chosen(self._table)
        self.processes: list[Process] = []
        if not self._chosen:
            return
        is_chosen = np.zeros(len(numbers), bool)
        is_chosen[data.threads.index] = np.isin(numbers[data.threads.index], self._chosen)
        rows = tables.concatenate(list(parts.each(data, _rows_of, is_chosen)))
        stacks, cpus = Stacks(data, user_frames), cores.Cores(data.threads, numbers)
        openers = dict(zip(regions.outside["process"], regions.outside["thread"], strict=True))
        for number in self._chosen:
            ids = np.flatnonzero(is_chosen & (numbers == number))
            own = tables.take(rows, numbers[rows["thread"]] == number)
            process = Process(
                number=number,
                threads=data.threads.loc[ids],
                rows=own | {"thread": ids.searchsorted(own["thread"])},
                regions=tables.take(regions.inside, regions.inside["process"] == number),
                opener=int(ids.searchsorted(openers.get(number, ids[0]))),
                cores_for=functools.cache(functools.partial(cpus.of_team, number)),
                has_samples=data.has_clock_samples,
                constructs=regions.constructs,
                stacks=stacks,
            )
            self.processes.append(process)

    def seconds_saved(self, gains: Mapping[int, float]) -> float:
        """Returns the job's gain, given the nanoseconds that some processes would each save.

        An MPI world lasts as long as its rank with the most time outside MPI. Worlds, and processes
        without ranks, add up as far as they run one after another.
        """
        table = self._table
        table = table[table.index.isin(self._chosen) | ~table["is_threaded"]]
        # A process with one thread may be a script, which only waits.
        at_most = table["cpu_time"].where(table["cpu_time"] > 0, np.inf) * 1e9
        before = table["busy"].where(table["is_threaded"], np.minimum(table["busy"], at_most))
        table = table.assign(before=before, after=before.sub(pd.Series(gains), fill_value=0))
        if not self._has_ranks:
            table = table[table["is_threaded"]].assign(world=lambda each: each.index)
        ways = {"before": "max", "after": "max", "start": "min", "end": "max"}
        worlds = table.groupby("world").agg(ways)
        lives = float((worlds["end"] - worlds["start"]).sum())
        every = worlds if self._has_ranks else self._table[self._table["is_threaded"]]
        span = covered(every["start"].to_numpy(), every["end"].to_numpy())
        saved = float((worlds["before"] - worlds["after"]).sum()) / 1e9
        return saved * span / lives if lives else saved

    def ranks_of(self, numbers: list[int]) -> tuple[int, ...]:
        """Returns these processes' ranks. All that were examined stand for the others too."""
        if not self._has_ranks:
            return ()
        table = self._table
        meant = (
            table[table["is_threaded"]] if sorted(numbers) == self._chosen else table.loc[numbers]
        )
        return tuple(sorted(set(meant["rank"].tolist())))
