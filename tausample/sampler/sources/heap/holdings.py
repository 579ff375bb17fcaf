"""What a process holds on its heap: the live blocks, and those at the peak, by allocation site."""

import numpy as np

from tausample.columns import moments, tables
from tausample.columns.tables import Table
from tausample.runtime.heap.reader import SHARDS, Heap

_MOST_SITES_AT_PEAK = 500


def _by_site(blocks: Table) -> Table:
    sizes = moments.of_values(blocks["bytes"].astype(float))
    return moments.merge_by(sizes | {"site": blocks["site"]}, ["site"])


def live(heap: Heap) -> Table:
    """Returns the sizes of live blocks, without site 0, whose allocations were not measured."""
    shards = [_by_site(heap.blocks_in(shard)) for shard in range(SHARDS)]
    sizes = moments.merge_by(tables.concatenate(shards), ["site"])
    return tables.take(sizes, sizes["site"] != 0)


def at_peak(heap: Heap) -> Table:
    """Returns the bytes of the largest sites at the peak. The others are summed under site 0."""
    held = heap.at_peak()
    sites = held["site"].copy()
    sites[np.argsort(-held["bytes"])[_MOST_SITES_AT_PEAK:]] = 0
    return _by_site(tables.sum_by(held | {"site": sites}, ["site"]))
