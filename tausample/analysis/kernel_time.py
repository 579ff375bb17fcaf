"""The kernel's part in a profile: its events under each timer, and its interrupts on each rank."""

from collections import Counter, defaultdict

import numpy as np

from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, TIMER, Site


def is_kernel_timer(site: Site) -> bool:
    """Whether a site is one of the events that `--kernel` times."""
    return site.kind == TIMER and site.group == Group.KERNEL


def is_interrupt(site: Site) -> bool:
    return is_kernel_timer(site) and (site.function or "").startswith(("irq_", "softirq_"))


def _by_node(part: Measurements) -> Table:
    own = part.by_thread()
    return tables.sum_by(own | {"owner": np.zeros_like(own["owner"])}, ["owner", "node"])


def by_timer(data: Measurements) -> dict[Site, Counter[Site]]:
    """Returns, for each timer, the nanoseconds of the kernel's timers directly under it.

    They are sums over all threads. A profile with no such timers gives the times of the sampled
    kernel functions.
    """
    tree, timers = data.tree, data.tree.timers(with_kernel=False).tolist()
    totals = tree.totals(tables.sum_of_all(parts.each(data, _by_node), ["owner", "node"]))
    timed: dict[Site, Counter[Site]] = defaultdict(Counter)
    sampled: dict[Site, Counter[Site]] = defaultdict(Counter)
    for node, time in zip(totals["node"].tolist(), totals["inclusive"].tolist(), strict=True):
        site, timer = tree.sites[node], tree.sites[timers[node]]
        if is_kernel_timer(site) and tree.parents[node] == timers[node]:
            timed[timer][site] += time
        elif site.group == Group.KERNEL and site.kind == SAMPLE:
            sampled[timer][site] += time
    return timed or sampled


def _time_by_key(part: Measurements, keys: Array, is_meant: Array) -> Array:
    times = part.rows["exclusive"] * is_meant[part.rows["node"]]
    return np.bincount(keys[part.rows["thread"]], times, keys.max() + 1)


def interrupts_by_rank(data: Measurements, ranks: Array) -> dict[int, float]:
    """Returns each rank's nanoseconds in timed interrupts. `ranks` has the rank of each thread."""
    is_meant = np.array(list(map(is_interrupt, data.tree.sites)))
    present, indices = np.unique(ranks, return_inverse=True)  # ranks may lie far apart
    sums = sum(parts.each(data, _time_by_key, indices, is_meant), np.zeros(len(present)))
    return dict(zip(present.tolist(), sums.tolist(), strict=True))
