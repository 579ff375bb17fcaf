"""Where wall time went: in user code, in the kernel, blocked, or waiting for a CPU."""

import numpy as np

from tausample import tables
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, TIMER, WAITS, Tree
from tausample.tables import Array, Table

PARTS = ("user", "kernel", "blocked", "preempted")


def weights_of(tree: Tree, has_clock_samples: bool) -> Array:
    """For each node, how its own time counts towards each of PARTS.

    Without samples, a timer ran for as long as it did not wait.
    """
    weights = np.zeros((len(tree), len(PARTS)), np.int64)
    timer_parts: list[int] = []
    for node, (parent, site) in enumerate(zip(tree.parents, tree.sites, strict=True)):
        running = int(site.group == "kernel" or site.function == "[kernel]")
        timer_parts.append(running if site.kind == TIMER else timer_parts[parent])
        if site.kind == (SAMPLE if has_clock_samples else TIMER):
            weights[node, running] = 1
        elif site.kind in WAITS:
            weights[node, PARTS.index(site.kind)] = 1
            weights[node, timer_parts[node]] = -(not has_clock_samples)
    return weights


def _sums(data: Measurements, weights: Array, keys: Table) -> Table:
    nodes, times = data.rows["node"], data.rows["exclusive"]
    rows = np.flatnonzero(np.count_nonzero(weights, axis=1)[nodes])
    nodes, times = nodes[rows], times[rows]
    columns = {name: times * weights[:, i][nodes] for i, name in enumerate(PARTS)}
    return tables.sum_by(tables.take(keys, rows) | columns, list(keys))


def _never_negative(sums: Table) -> Table:
    return sums | {name: np.maximum(sums[name], 0) for name in PARTS}


def split_by(data: Measurements, **keys: Array) -> Table:
    """A column of nanoseconds for each part, summed by keys that have a value for each row."""
    return _never_negative(_sums(data, weights_of(data.tree, data.has_clock_samples), keys))


def _of_part(part: Measurements, weights: Array, column: str, keys: Array) -> Table:
    return _sums(part, weights, {"key": keys[part.rows[column]]})


def split_along(data: Measurements, column: str, keys: Array) -> Table:
    """`split_by` for streamed data too. The column "key" has the `keys` that `column` indexes."""
    weights = weights_of(data.tree, data.has_clock_samples)
    found = parts.each(data, _of_part, weights, column, keys, by_slice=column == "slice")
    return _never_negative(tables.sum_of_all(found, ["key"]))
