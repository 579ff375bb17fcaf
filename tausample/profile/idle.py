"""Threads that only wait. Otherwise MPI's sleeping helpers would triple every rank's wall time."""

from dataclasses import replace

import numpy as np

from tausample import tables
from tausample.profile.measurements import Measurements
from tausample.profile.tree import IDLE_SHARE, OPENMP_IDLE, ROOT, SAMPLE, TIMER, WAITS
from tausample.tables import Array


def owners(data: Measurements) -> Array:
    """By thread: its rank. A job without ranks is one sum."""
    ranks = np.zeros(int(data.threads.index.max()) + 1 if len(data.threads) else 0, np.int64)
    ranks[data.threads.index] = data.threads["rank"] if data.has_ranks else 0
    return ranks


def without_idle_workers(data: Measurements) -> tuple[Measurements, int]:
    """Leaves out what OpenMP's workers spin and sleep between regions. Also gives that time."""
    tree, rows = data.tree, data.rows
    is_idle = np.array([site.function == OPENMP_IDLE for site in tree.sites])[rows["node"]]
    if not is_idle.any():
        return data, 0
    idle = tables.take(rows, is_idle)
    refund = {name: -idle[name] for name in ("exclusive", *data.metric_columns)}
    off_timers = idle | refund | {"node": tree.timers()[idle["node"]], "calls": idle["calls"] * 0}
    kept = tables.concatenate([tables.take(rows, ~is_idle), off_timers])
    return replace(data, rows=kept), int(idle["exclusive"].sum())


def without_waiting(data: Measurements) -> tuple[Measurements, list[int]]:
    """An idle thread keeps only its samples, and their time. Also gives those threads."""
    tree, rows, ranks = data.tree, data.rows, owners(data)
    is_sample, is_timer = (tree.is_kind(kind)[rows["node"]] for kind in (SAMPLE, TIMER))

    def per_thread(weights: Array) -> Array:
        return np.bincount(rows["thread"], weights, len(ranks))

    sampled, lives = (per_thread(rows["exclusive"] * kind) for kind in (is_sample, is_timer))
    is_present = per_thread(np.ones(len(is_sample))) > 0
    has_timers = per_thread(tree.timers(with_kernel=False)[rows["node"]] != ROOT) > 0
    waited = per_thread(rows["exclusive"] * tree.is_kind(*WAITS)[rows["node"]])
    ran = lives - waited if data.has_waits and not data.has_clock_samples else sampled
    is_busy = has_timers | (ran > IDLE_SHARE * lives)
    for rank in np.setdiff1d(ranks[is_present], ranks[is_busy]):
        is_busy[np.flatnonzero(is_present & (ranks == rank))[0]] = True
    is_idle = is_present & ~is_busy & (lives > sampled)
    in_idle = is_idle[rows["thread"]]
    samples = tables.take(rows, in_idle & is_sample)
    as_timers = samples | {"node": tree.timers()[samples["node"]], "calls": samples["calls"] * 0}
    kept = tables.concatenate([tables.take(rows, ~in_idle | is_sample), as_timers])
    return replace(data, rows=kept), np.flatnonzero(is_idle).tolist()
