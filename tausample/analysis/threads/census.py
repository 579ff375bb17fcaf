"""Chooses the processes whose threads are examined, and turns their gains into the job's."""

import functools
from collections.abc import Mapping

import numpy as np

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
    of_busy = data.threads.process_numbers()[cores.is_busy(data.threads)]
    return len(np.unique(of_busy)) < len(of_busy)


def covered(starts: Array, ends: Array) -> float:
    """Returns the length of the union of some spans."""
    order = np.argsort(starts)
    reached = np.maximum.accumulate(np.append(-np.inf, ends[order]))[:-1]
    return float((ends[order] - np.maximum(starts[order], reached)).clip(min=0).sum())


def _rows_of(part: Measurements, is_chosen: Array) -> Table:
    rows = {name: part.rows[name] for name in ("thread", "node", "calls", "exclusive")}
    return tables.sum_by(tables.take(rows, is_chosen[rows["thread"]]), ["thread", "node"])


def _process_table(data: Measurements, regions: Regions, numbers: Array) -> Table:
    """Returns a row for each process. `busy` is its nanoseconds outside MPI, as its opener's."""
    threads = {name: data.threads[name] for name in ("rank", "world", "start", "end")}
    threads["process"] = numbers[data.threads.ids]
    threads["size"] = cores.is_busy(data.threads).astype(np.int64)
    threads["cpu_time"] = np.nan_to_num(data.threads["cpu_time"])
    table = tables.sum_by(threads, ["process"], least=("rank", "world", "start"), most=["end"])
    inside, outside, count = regions.inside, regions.outside, tables.length(table)
    in_regions = inside["wall"] - inside["mpi"] / inside["threads"]
    table["busy"] = np.add(
        np.bincount(inside["process"], in_regions, count),
        np.bincount(outside["process"], outside["time"] - outside["mpi"], count),
        dtype=float,
    )
    is_team = np.bincount(inside["process"], inside["threads"] > 1, count) > 0
    table["is_threaded"] = (is_team | (table["size"] > 1)) & (table["busy"] > 0)
    return table


def _chosen(table: Table) -> list[int]:
    """Returns the busiest processes, which set the job's pace, and some from among all others."""
    threaded = np.flatnonzero(table["is_threaded"])
    threaded = threaded[np.argsort(-table["busy"][threaded], kind="stable")]
    affordable = _MOST_THREADS // max(int(table["size"][threaded].max(initial=0)), 1)
    count = min(max(affordable, _LEAST_PROCESSES), _MOST_PROCESSES)
    if len(threaded) > count:
        spread = np.linspace(count // 2, len(threaded) - 1, count - count // 2).round()
        threaded = threaded[[*range(count // 2), *spread.astype(int).tolist()]]
    return sorted(threaded.tolist())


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
        is_chosen[data.threads.ids] = np.isin(numbers[data.threads.ids], self._chosen)
        rows = tables.concatenate(list(parts.each(data, _rows_of, is_chosen)))
        stacks, cpus = Stacks(data, user_frames), cores.Cores(data.threads, numbers)
        openers = dict(zip(regions.outside["process"], regions.outside["thread"], strict=True))
        for number in self._chosen:
            threads = data.threads.where(numbers[data.threads.ids] == number)
            ids = threads.ids
            own = tables.take(rows, numbers[rows["thread"]] == number)
            process = Process(
                number=number,
                threads=threads,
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
        table, is_threaded = self._table, self._table["is_threaded"]
        # A process with one thread may be a script, which only waits.
        at_most = np.where(table["cpu_time"] > 0, table["cpu_time"], np.inf) * 1e9
        before = np.where(is_threaded, table["busy"], np.minimum(table["busy"], at_most))
        spans = {
            "world": table["world" if self._has_ranks else "process"],
            "before": before,
            "after": before - [gains.get(number, 0) for number in table["process"].tolist()],
            "start": table["start"],
            "end": table["end"],
        }
        counts = np.isin(table["process"], self._chosen) | (~is_threaded & self._has_ranks)
        worlds = tables.sum_by(
            tables.take(spans, counts), ["world"], least=["start"], most=("before", "after", "end")
        )
        lives = float((worlds["end"] - worlds["start"]).sum())
        every = worlds if self._has_ranks else tables.take(table, is_threaded)
        span = covered(every["start"], every["end"])
        saved = float((worlds["before"] - worlds["after"]).sum()) / 1e9
        return saved * span / lives if lives else saved

    def ranks_of(self, numbers: list[int]) -> tuple[int, ...]:
        """Returns these processes' ranks. All that were examined stand for the others too."""
        if not self._has_ranks:
            return ()
        meant = self._table["is_threaded"] if sorted(numbers) == self._chosen else numbers
        return tuple(sorted(set(self._table["rank"][meant].tolist())))
