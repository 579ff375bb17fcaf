"""Leaves idle time out of a profile: OpenMP's workers between regions, and idle threads' waiting.

`rules.idle_threads` decides which threads are idle.
"""

import functools

import numpy as np

from tausample.analysis.rules import idle_threads
from tausample.analysis.rules.thread_times import COLUMN_OF_CAUSE, SUMS, ThreadTimes
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import BLOCKED, OPENMP_IDLE, PREEMPTED, ROOT, SAMPLE, TIMER, Tree

_COLUMN_OF_KIND = {TIMER: "life", SAMPLE: "sampled", PREEMPTED: "preempted"}


def _time_at(part: Measurements, is_meant: Array) -> int:
    return int(part.rows["exclusive"][is_meant[part.rows["node"]]].sum())


def _refunded(is_idle: Array, timers: Array, amounts: list[str], rows: Table) -> Table:
    """Drops the rows of the idle nodes, and takes their amounts off the timers above them."""
    idle = tables.take(rows, is_idle[rows["node"]])
    refund = {name: -idle[name] for name in amounts}
    off_timers = idle | refund | {"node": timers[idle["node"]], "calls": idle["calls"] * 0}
    return tables.concatenate([tables.take(rows, ~is_idle[rows["node"]]), off_timers])


def without_idle_workers(data: Measurements) -> tuple[Measurements, int]:
    """Leaves out what OpenMP's workers spin and sleep between regions. Also gives that time."""
    is_idle = np.array([site.function == OPENMP_IDLE for site in data.tree.sites])
    if not is_idle.any():
        return data, 0
    amounts = ["exclusive", *data.metric_columns]
    change = functools.partial(_refunded, is_idle, data.tree.timers(), amounts)
    return parts.changed(data, change), sum(parts.each(data, _time_at, is_idle))


def _columns(tree: Tree) -> Array:
    """For each node, the index in SUMS of the narrowest column that its time is in; or -1."""
    names: list[str | None] = ["life"]
    for _, parent, site in tree.below_root():
        if site.kind != BLOCKED:
            names.append(_COLUMN_OF_KIND.get(site.kind))
        elif site.group == Group.CAUSE:
            names.append(COLUMN_OF_CAUSE.get(site.function or "", "blocked"))
        else:
            names.append(names[parent] or "blocked")
    indices: dict[str | None, int] = {name: index for index, name in enumerate(SUMS)}
    return np.array([indices.get(name, -1) for name in names])


def _sums(part: Measurements, columns: Array, is_timed: Array) -> Table:
    nodes = part.rows["node"]
    keys = {"thread": part.rows["thread"], "column": columns[nodes], "is_timed": is_timed[nodes]}
    return tables.sum_by(keys | {"time": part.rows["exclusive"]}, list(keys))


def thread_times(data: Measurements) -> ThreadTimes:
    """The totals of `data.threads`, for measurements that are `without_idle_workers`."""
    threads, owners = data.threads, data.owners()
    is_timed = data.tree.timers(with_kernel=False) != ROOT
    rows = tables.concatenate(list(parts.each(data, _sums, _columns(data.tree), is_timed)))
    totals = np.zeros((len(SUMS) + 1, len(owners)))  # the last is for the column -1
    np.add.at(totals, (rows["column"], rows["thread"]), rows["time"])
    sums = dict(zip(SUMS, totals[:-1, threads.ids], strict=True))
    sums["blocked"] += sum(sums[name] for name in set(COLUMN_OF_CAUSE.values()))
    return ThreadTimes(
        rank=owners[threads.ids],
        process=threads.process_numbers(),
        is_main=threads["number"] == 0,
        has_timers=np.isin(threads.ids, rows["thread"][rows["is_timed"]]),
        cpu_time=threads["cpu_time"] * 1e9,
        **sums,
        has_ranks=data.has_ranks,
        has_waits=data.has_waits,
        has_clock_samples=data.has_clock_samples,
    )


def _only_samples(is_idle: Array, is_sample: Array, timers: Array, rows: Table) -> Table:
    in_idle, is_sample = is_idle[rows["thread"]], is_sample[rows["node"]]
    samples = tables.take(rows, in_idle & is_sample)
    as_timers = samples | {"node": timers[samples["node"]], "calls": samples["calls"] * 0}
    return tables.concatenate([tables.take(rows, ~in_idle | is_sample), as_timers])


def without_waiting(
    data: Measurements, times: ThreadTimes | None = None
) -> tuple[Measurements, list[int]]:
    """Leaves idle threads only their samples, and the time of those. Also gives these threads.

    `times` are the data's `thread_times`, if the caller has them.
    """
    tree, is_idle = data.tree, np.zeros(len(data.owners()), bool)
    is_idle[data.threads.ids] = idle_threads.find(times or thread_times(data))
    change = functools.partial(_only_samples, is_idle, tree.is_kind(SAMPLE), tree.timers())
    return parts.changed(data, change), np.flatnonzero(is_idle).tolist()
