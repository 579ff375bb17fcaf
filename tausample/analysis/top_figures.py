"""What a job is doing in a short span of time, by function, by line and by rank."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tausample.analysis import activities, rank_means, split
from tausample.analysis.calls import stacks
from tausample.analysis.calls.placing import timer_label
from tausample.analysis.overview import time_split
from tausample.catalog.groups import Group
from tausample.catalog.openmp import MUTEX_PREFIX, SYNC_PREFIX
from tausample.columns import tables
from tausample.columns.tables import Array
from tausample.profile.measurements import Measurements
from tausample.profile.tree import BLOCKED, PREEMPTED, ROOT, SAMPLE, TIMER, UNWIND, Site


class Spot(NamedTuple):
    """A function of the user's, or its call into a library, with a line in that function."""

    label: Site
    caller: Site | None = None  # the label of the user's function, if `label` is not one
    file: str | None = None
    line: int = 0


class SpotTime(NamedTuple):
    """A spot's shares of all the wall time."""

    spot: Spot
    running: float
    blocked: float
    preempted: float
    most: float  # of one worker's time
    busiest: int  # that worker

    @property
    def share(self) -> float:
        return self.running + self.blocked + self.preempted


class Worker(NamedTuple):
    """A rank, or a thread of a job that has no ranks."""

    number: int  # the rank, or the thread's tid
    name: str  # the rank's host, or the thread's name
    shares: dict[str, float]  # of its own time, for each of `time_split.PARTS`
    spot: Spot | None  # where it spent most


@dataclass(frozen=True, kw_only=True)
class TopFigures:
    """The largest come first in `functions` and `lines`. A function's spot has its hottest line."""

    functions: list[SpotTime]
    lines: list[SpotTime]
    workers: list[Worker]
    shares: dict[str, float]  # of all the time, for each of `time_split.PARTS`


def _spot(stack: stacks.Stack, timer: Site, stackless: Site) -> Spot:
    shown = [frame for frame in stack.frames if frame.is_shown]
    own = next((frame for frame in reversed(shown) if frame.is_open), None)
    is_in_call = timer.traits.api or (timer.function or "").startswith((SYNC_PREFIX, MUTEX_PREFIX))
    label = timer_label(timer) if is_in_call else shown[-1].label if shown else stackless
    if own is None:
        return Spot(label)
    return Spot(label, None if label == own.label else own.label, own.site.file, own.site.line)


def _spots(data: Measurements) -> list[Spot]:
    """Returns the spot that each node's own time counts for."""
    tree, found = data.tree, []
    timers = tree.timers(with_kernel=False).tolist()
    for site, timer, stack in zip(tree.sites, timers, stacks.of_nodes(data), strict=True):
        if timer != ROOT:
            stackless = timer_label(tree.sites[timer])
        elif site.kind == TIMER:
            stackless = Site(UNWIND, Group.NOTE, "[outside all timers]")
        else:
            stackless = Site(UNWIND, Group.NOTE, f"[{site.kind}: {site.function}]")
        found.append(_spot(stack, tree.sites[timer], stackless))
    return found


def _times(data: Measurements, workers: Array) -> dict[tuple[int, Spot], Array]:
    """Returns the running, blocked and preempted time of each worker in each spot.

    Without samples, a timer ran for as long as it did not wait.
    """
    own, spots, timers = data.by_thread(), _spots(data), data.tree.timers()
    keys = {"owner": workers[own["owner"]], "node": own["node"], "time": own["exclusive"]}
    sums = tables.sum_by(keys, ["owner", "node"])
    columns = {SAMPLE if data.has_clock_samples else TIMER: 0, BLOCKED: 1, PREEMPTED: 2}
    found: dict[tuple[int, Spot], Array] = defaultdict(lambda: np.zeros(3))
    for worker, node, time in zip(*(sums[name].tolist() for name in keys), strict=True):
        if (column := columns.get(data.tree.sites[node].kind)) is not None:
            found[worker, spots[node]][column] += time
            if column and not data.has_clock_samples:
                found[worker, spots[timers[node]]][0] -= time
    return {key: np.maximum(times, 0) for key, times in found.items() if times.max() > 0}


def _function(spot: Spot) -> Hashable:
    return spot.label, spot.caller


def _ranked(
    times: dict[tuple[int, Spot], Array], wholes: dict[int, float], key: Callable[[Spot], Hashable]
) -> list[SpotTime]:
    sums: dict[Hashable, Array] = defaultdict(lambda: np.zeros(3))
    lines: dict[Hashable, dict[Spot, float]] = defaultdict(lambda: defaultdict(float))
    shares: dict[Hashable, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for (worker, spot), own in times.items():
        group, time = key(spot), float(own.sum())
        sums[group] += own
        lines[group][spot] += time
        shares[group][worker] += time / wholes[worker]
    found, whole = [], sum(wholes.values())
    for group, own in sums.items():
        running, blocked, preempted = (own / whole).tolist()
        hottest = max(lines[group], key=lines[group].__getitem__)
        busiest = max(shares[group], key=shares[group].__getitem__)
        most = shares[group][busiest]
        found.append(SpotTime(hottest, running, blocked, preempted, most, busiest))
    return sorted(found, key=lambda each: -each.share)


def _states(data: Measurements, workers: Array) -> dict[int, Array]:
    """Returns each worker's time: a row for each of `split.PARTS`, a column for each Activity."""
    tree, nodes, times = data.tree, data.rows["node"], data.rows["exclusive"]
    added_to, taken_from = split.attribution(
        tree, has_waits=data.has_waits, uses_samples=data.has_clock_samples
    )
    doing = activities.of_nodes(tree)
    numbers, indices = np.unique(workers[data.rows["thread"]], return_inverse=True)
    table = np.zeros((len(numbers), split.NO_PART + 1, len(activities.Activity)))
    np.add.at(table, (indices, added_to[nodes], doing[nodes]), times)
    np.subtract.at(table, (indices, taken_from[nodes], doing[tree.timers()][nodes]), times)
    return dict(zip(numbers.tolist(), table[:, : split.NO_PART], strict=True))


def _fractions(states: Array) -> dict[str, float]:
    user, kernel, blocked, preempted = states
    times = time_split.running_parts(user, kernel, max((user + kernel).sum(), 0))
    times |= {"blocked": max(blocked.sum(), 0), "preempted": max(preempted.sum(), 0)}
    return {name: float(time / max(sum(times.values()), 1)) for name, time in times.items()}


def _hottest_by_worker(times: dict[tuple[int, Spot], Array]) -> dict[int, Spot]:
    by_function, hottest = Counter[Hashable](), {}
    for (worker, spot), own in times.items():
        by_function[worker, _function(spot)] += int(own.sum())

    def heat(key: tuple[int, Spot]) -> tuple[int, float]:
        return by_function[key[0], _function(key[1])], times[key].sum()

    for worker, spot in sorted(times, key=heat):
        hottest[worker] = spot
    return hottest


def of(summary: rank_means.Summary) -> TopFigures:
    """Returns the figures of a profile whose rows are in memory."""
    data, threads = summary.data, summary.data.threads
    number, name = ("rank", "host") if data.has_ranks else ("tid", "name")
    workers = np.zeros(len(data.owners()), np.int64)
    workers[threads.ids] = threads[number]
    times, states = _times(data, workers), _states(data, workers)
    seen: dict[int, float] = defaultdict(float)
    for (worker, _), own in times.items():
        seen[worker] += own.sum()
    wholes = {worker: max(float(each.sum()), seen[worker], 1) for worker, each in states.items()}
    busy = threads.where(~summary.is_idle[threads.ids])
    names = dict(zip(busy[number].tolist(), busy[name], strict=True))
    hottest = _hottest_by_worker(times)
    return TopFigures(
        functions=_ranked(times, wholes, _function),
        lines=_ranked(times, wholes, lambda spot: spot),
        workers=[
            Worker(worker, names[worker], _fractions(own), hottest.get(worker))
            for worker, own in states.items()
            if worker in names and own.sum() > 0
        ],
        shares=_fractions(np.sum(list(states.values()), axis=0)) if states else {},
    )
