"""Splits the time of each parallel region's team: work, imbalance, locks, MPI and scheduling."""

from dataclasses import dataclass

import numpy as np

from tausample.analysis.threads import constructs, region_sums
from tausample.analysis.threads.constructs import OUTSIDE, Constructs
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.profile.measurements import Measurements

# What a barrier costs a thread when all arrive together, for each doubling of the team; and what
# waking from a sleep in it adds. Both are nanoseconds.
_BARRIER_COST, _WAKE_UP_COST = 1_000, 50_000
# These columns of `Regions.inside` add up to `threads` times `wall`.
PARTS = ("work", "imbalance", "lock", "mpi", "scheduling")


@dataclass(frozen=True, kw_only=True)
class Regions:
    """The time in a profile's parallel regions and outside them. Times are in nanoseconds."""

    constructs: Constructs
    # A row for each process and region. It has the columns of `region_sums.of_profile`, the mean
    # size of the team as `threads`, and PARTS. A region whose threads were not timed is left out.
    inside: Table
    # A row for each process, which is of the thread that opens its regions.
    outside: Table


def _split(sums: Table) -> Table:
    """Adds the team's size, and tells imbalance from what the runtime itself takes."""
    size = np.where(
        sums["calls"] > 0, sums["implicit_tasks"] / np.maximum(sums["calls"], 1), sums["members"]
    )
    # The second is larger if regions are nested, or if the long calls have the large teams.
    threads = np.maximum(size, sums["time"] / sums["wall"])
    capacity = threads * sums["wall"]
    each = _BARRIER_COST * np.log2(np.maximum(threads, 2))
    own_cost = np.minimum(
        each * sums["barriers"] + _WAKE_UP_COST * sums["barrier_sleeps"],
        sums["least_barrier"] * sums["members"],
    )
    # Workers that start late end late too, and the opener waits for that long.
    late_start = (capacity - sums["time"]) / np.maximum(threads - 1, 1)
    imbalance = np.where(threads > 1, np.maximum(sums["barrier"] - own_cost - late_start, 0), 0)
    work = np.maximum(sums["work"] - sums["in_runtime"], 0)
    scheduling = np.maximum(capacity - work - imbalance - sums["lock"] - sums["mpi"], 0)
    return sums | {
        "threads": threads,
        "work": work,
        "imbalance": imbalance,
        "scheduling": scheduling,
    }


def of_profile(data: Measurements) -> Regions:
    """Returns the regions of what is selected."""
    found = constructs.of_tree(data.tree)
    sums = region_sums.of_profile(data, found)
    is_outside = sums["region"] == OUTSIDE
    # Uprobes time a region only in its opener, and no implicit task.
    is_timed = (sums["implicit_tasks"] > 0) | (sums["members"] > 1)
    return Regions(
        constructs=found,
        inside=_split(tables.take(sums, ~is_outside & is_timed)),
        outside=tables.take(sums, is_outside),
    )
