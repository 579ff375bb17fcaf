"""Threads that only wait. Otherwise MPI's sleeping helpers would triple every rank's wall time."""

import functools

import numpy as np

from tausample import tables
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import IDLE_SHARE, OPENMP_IDLE, ROOT, SAMPLE, TIMER, WAITS
from tausample.tables import Array, Table


def owners(data: Measurements) -> Array:
    """By thread: its rank. A job without ranks is one sum."""
    ranks = np.zeros(int(data.threads.index.max()) + 1 if len(data.threads) else 0, np.int64)
    ranks[data.threads.index] = data.threads["rank"] if data.has_ranks else 0
    return ranks


def _time_at(part: Measurements, is_meant: Array) -> int:
    return int(part.rows["exclusive"][is_meant[part.rows["node"]]].sum())


def _refunded(is_idle: Array, timers: Array, amounts: list[str], rows: Table) -> Table:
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


def _idle_threads(part: Measurements, ranks: Array) -> Array:
    tree, rows = part.tree, part.rows
    group, examples = tables.groups(rows, ["thread"])
    threads = rows["thread"][examples]

    def per_thread(weights: Array) -> Array:
        return np.bincount(group, weights, len(threads))

    sampled, lives, waited = (
        per_thread(rows["exclusive"] * tree.is_kind(*kinds)[rows["node"]])
        for kinds in ([SAMPLE], [TIMER], WAITS)
    )
    has_timers = per_thread(tree.timers(with_kernel=False)[rows["node"]] != ROOT) > 0
    ran = lives - waited if part.has_waits and not part.has_clock_samples else sampled
    is_busy, ranks = has_timers | (ran > IDLE_SHARE * lives), ranks[threads]
    for rank in set(ranks.tolist()) - set(ranks[is_busy].tolist()):
        is_busy[np.flatnonzero(ranks == rank)[0]] = True
    idle: Array = threads[~is_busy & (lives > sampled)]
    return idle


def _only_samples(is_idle: Array, is_sample: Array, timers: Array, rows: Table) -> Table:
    in_idle, is_sample = is_idle[rows["thread"]], is_sample[rows["node"]]
    samples = tables.take(rows, in_idle & is_sample)
    as_timers = samples | {"node": timers[samples["node"]], "calls": samples["calls"] * 0}
    return tables.concatenate([tables.take(rows, ~in_idle | is_sample), as_timers])


def without_waiting(data: Measurements) -> tuple[Measurements, list[int]]:
    """An idle thread keeps only its samples, and their time. Also gives those threads."""
    tree, ranks = data.tree, owners(data)
    is_idle = np.zeros(len(ranks), bool)
    for threads in parts.each(data, _idle_threads, ranks):
        is_idle[threads] = True
    change = functools.partial(_only_samples, is_idle, tree.is_kind(SAMPLE), tree.timers())
    return parts.changed(data, change), np.flatnonzero(is_idle).tolist()
