"""Splits a profile's wall time by node, thread or slice: user, kernel, blocked and preempted.

User and kernel time are together the running time of `rules.wall_time`.
"""

from typing import NamedTuple

import numpy as np

from tausample.analysis.rules.hot_spots import is_kernel_estimate
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import BLOCKED, PREEMPTED, SAMPLE, TIMER, Site, Tree

PARTS = ("user", "kernel", "blocked", "preempted")
_USER, _KERNEL, _BLOCKED, _PREEMPTED, NO_PART = range(len(PARTS) + 1)


class Attribution(NamedTuple):
    """For each node, the indices in PARTS that its own time is added to and taken from."""

    added_to: Array
    taken_from: Array  # the part of the timer that has this time already; or NO_PART


def is_kernel(site: Site) -> bool:
    return site.group == Group.KERNEL or is_kernel_estimate(site)


def attribution(tree: Tree, *, has_waits: bool, uses_samples: bool) -> Attribution:
    """Says how each node counts.

    A timer ran for as long as it did not wait, and its samples tell how much of that was in the
    kernel. If waits were not recorded, the samples are all that is known of running time.
    """
    own = np.where(list(map(is_kernel, tree.sites)), _KERNEL, _USER)
    is_timer, is_sample = tree.is_kind(TIMER), tree.is_kind(SAMPLE)
    if uses_samples and not has_waits:
        return Attribution(np.where(is_sample, own, NO_PART), np.full(len(tree), NO_PART))
    of_timer = own[tree.timers()]
    is_moved = is_sample & (of_timer == _USER) & uses_samples
    added_to = np.select(
        [is_timer | is_moved, tree.is_kind(BLOCKED), tree.is_kind(PREEMPTED)],
        [own, _BLOCKED, _PREEMPTED],
        NO_PART,
    )
    return Attribution(added_to, np.where(is_timer | (added_to == NO_PART), NO_PART, of_timer))


def _sums(part: Measurements, weights: Array, column: str, keys: Array) -> Table:
    rows = np.flatnonzero(np.count_nonzero(weights, axis=1)[part.rows["node"]])
    nodes, times = part.rows["node"][rows], part.rows["exclusive"][rows]
    columns = {name: times * weights[:, index][nodes] for index, name in enumerate(PARTS)}
    return tables.sum_by({"key": keys[part.rows[column][rows]]} | columns, ["key"])


def _never_negative(sums: Table) -> Table:
    """A few samples can stand for more than the running time, which is exact and so prevails."""
    running = np.maximum(sums["user"] + sums["kernel"], 0)
    kernel = np.clip(sums["kernel"], 0, running)
    waits = {name: np.maximum(sums[name], 0) for name in ("blocked", "preempted")}
    return sums | {"user": running - kernel, "kernel": kernel} | waits


def split_along(data: Measurements, column: str, keys: Array) -> Table:
    """Returns a column of nanoseconds for each of PARTS, summed by the column "key".

    A row's key is the element of `keys` that its `column` (node, thread or slice) indexes.
    """
    added_to, taken_from = attribution(
        data.tree, has_waits=data.has_waits, uses_samples=data.has_clock_samples
    )
    one_hot = np.eye(NO_PART + 1, len(PARTS), dtype=np.int64)
    weights = one_hot[added_to] - one_hot[taken_from]
    found = parts.each(data, _sums, weights, column, keys, by_slice=column == "slice")
    return _never_negative(tables.sum_of_all(found, ["key"]))
