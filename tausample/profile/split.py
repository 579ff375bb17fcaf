"""Where wall time went: in user code, in the kernel, blocked, or waiting for a CPU."""

import numpy as np

from tausample import tables
from tausample.profile.measurements import Measurements
from tausample.profile.tree import BLOCKED, PREEMPTED, ROOT, SAMPLE, TIMER, Tree
from tausample.tables import Array, Table

PARTS = ("user", "kernel", "blocked", "preempted")
NO_PART = -1


def parts_of(tree: Tree) -> Array:
    """For each node, the index in PARTS of its own time. Timers have none: theirs is all of it."""
    parts = [NO_PART]
    for _, parent, site in tree.below_root():
        if site.kind == SAMPLE:
            parts.append(int(site.group == "kernel" or site.function == "[kernel]"))
        else:
            parts.append(
                PARTS.index(site.kind) if site.kind in (BLOCKED, PREEMPTED) else parts[parent]
            )
    return np.array(parts)


def own_timers(tree: Tree) -> Array:
    """For each node, the innermost of the program's timers, which the kernel's are not."""
    timers = [ROOT]
    for node, parent, site in tree.below_root():
        timers.append(node if site.kind == TIMER and site.group != "kernel" else timers[parent])
    return np.array(timers)


def split_by(data: Measurements, **keys: Array) -> Table:
    """A column of nanoseconds for each part, summed by keys that have a value for each row."""
    parts = parts_of(data.tree)[data.rows["node"]]
    columns = {name: data.rows["exclusive"] * (parts == index) for index, name in enumerate(PARTS)}
    sums = tables.sum_by(tables.take(keys | columns, parts != NO_PART), list(keys))
    return sums | {name: np.maximum(sums[name], 0) for name in PARTS}
