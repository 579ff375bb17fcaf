"""Sums the rows of a profile for each process and parallel region, in one pass."""

import numpy as np

from tausample.analysis import support_code
from tausample.analysis.threads.constructs import OUTSIDE, Constructs, Role
from tausample.catalog import openmp
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import BLOCKED, SAMPLE, TIMER, Tree


def process_numbers(data: Measurements) -> Array:
    """For each thread's id, a number that only the threads of its process have."""
    numbers = np.zeros(len(data.owners()), np.int64)
    numbers[data.threads.ids] = data.threads.process_numbers()
    return numbers


def _columns(tree: Tree, found: Constructs) -> dict[str, tuple[Array, str]]:
    """For each of a thread's sums: a mask of its nodes, and the rows' column that it sums."""
    is_timer, parents = tree.is_kind(TIMER), np.array(tree.parents)
    is_work, is_barrier, is_lock = (found.role == r for r in (Role.WORK, Role.BARRIER, Role.LOCK))
    kinds = found.kind
    is_region = (kinds == openmp.PARALLEL_REGION) & (found.region[parents] == OUTSIDE)
    modules = {site.module for site in tree.sites}
    runtimes = {module for module in modules if module and support_code.is_openmp_library(module)}
    in_runtime = np.array([site.module in runtimes for site in tree.sites]) & tree.is_kind(SAMPLE)
    return {
        "time": (is_timer, "exclusive"),
        "calls": (is_region, "calls"),
        "implicit_tasks": ((kinds == openmp.IMPLICIT_TASK) & is_region[parents], "calls"),
        "work": (is_timer & is_work, "exclusive"),
        "in_runtime": (in_runtime & is_work, "exclusive"),
        "barrier": (is_timer & is_barrier, "exclusive"),
        "barriers": (is_barrier & (kinds != ""), "calls"),
        "barrier_sleeps": (tree.is_kind(BLOCKED) & is_barrier, "calls"),
        "lock": (is_timer & is_lock, "exclusive"),
        "mpi": (is_timer & (found.role == Role.MPI), "exclusive"),
    }


def _openers(sums: Table, processes: Array) -> Array:
    """Returns each process's thread that is longest in regions of its own, or else its first."""
    opened = tables.sum_by({name: sums[name] for name in ("thread", "wall")}, ["thread"])
    process = processes[opened["thread"]]
    order = np.lexsort([opened["thread"], -opened["wall"], process])
    chosen: Array = opened["thread"][order[np.unique(process[order], return_index=True)[1]]]
    return chosen


def _of_part(
    part: Measurements,
    columns: dict[str, tuple[Array, str]],
    region: Array,
    processes: Array,
    may_open: Array,
) -> Table:
    is_used = np.any([mask for mask, _ in columns.values()], axis=0)
    rows = tables.take(part.rows, is_used[part.rows["node"]])
    keys = {"thread": rows["thread"], "region": region[rows["node"]]}
    group, examples = tables.groups(keys, list(keys))
    sums = tables.take(keys, examples)
    for name, (mask, source) in columns.items():
        own = np.flatnonzero(mask[rows["node"]])
        total = np.bincount(group[own], rows[source][own], len(examples))
        sums[name] = np.maximum(total, 0).astype(np.int64)
    sums["calls"] *= may_open[sums["thread"]]
    sums["wall"] = np.where(sums["calls"] > 0, sums["time"], 0)
    is_opener = np.isin(sums["thread"], _openers(sums, processes))
    sums = tables.take(sums, np.where(sums["region"] == OUTSIDE, is_opener, sums["time"] > 0))
    sums |= {
        "process": processes[sums["thread"]],
        "members": np.ones_like(sums["time"]),
        "longest": sums["time"],
        "least_barrier": sums["barrier"],
    }
    least = ("least_barrier", "thread")
    return tables.sum_by(sums, ["process", "region"], least=least, most=["longest"])


def of_profile(data: Measurements, found: Constructs) -> Table:
    """Returns a row for each process and region, with times in nanoseconds.

    Most columns are sums over the threads; `_columns` defines them. The others are:

    - `thread`: the lowest id among the threads, and `members`: their number.
    - `wall`: the time of the threads that opened the region.
    - `longest` and `least_barrier`: the most time of any thread, and the least at barriers.

    The row for OUTSIDE is of one thread only: the one that opens the process's regions.
    """
    # In TAU's files every row has a call, also that of a region which a worker has only joined.
    may_open = np.ones(len(data.owners()), bool)
    if data.listed_sums:
        may_open[data.threads.ids] = data.threads["number"] == 0
    arguments = _columns(data.tree, found), found.region, process_numbers(data), may_open
    sums = tables.concatenate(list(parts.each(data, _of_part, *arguments)))
    # Outside regions, and in a selected time in which a region did not begin, there is no call.
    return sums | {"wall": np.where(sums["wall"] > 0, sums["wall"], sums["longest"])}
