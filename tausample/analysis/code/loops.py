"""Each loop's own and inclusive CPU time."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tausample.analysis.code.samples import SampledPiece
from tausample.analysis.rank_means import merging
from tausample.columns.tables import Table
from tausample.profile.measurements import Measurements
from tausample.profile.tree import ROOT, Site


@dataclass(frozen=True)
class LoopTime:
    """A loop of the source, with all the compiler's copies of it. Times are of all threads."""

    site: Site
    own: float  # nanoseconds outside its inner loops and the calls that are not inlined
    inclusive: float


def times(data: Measurements, places: Table) -> list[LoopTime]:
    """Returns the loops that have some of these selected places. Recursion counts once."""
    nests = data.code.nests
    own = np.bincount(places["nest"], places["time"] * places["is_own"], len(nests))
    inclusive = np.bincount(places["nest"], places["time"], len(nests)).tolist()
    for nest in range(len(nests) - 1, ROOT, -1):
        inclusive[nests.parents[nest]] += inclusive[nest]
    sites, merge = merging(nests, nests.sites)
    nodes = np.arange(len(nests))
    columns = {"owner": 0 * nodes, "node": nodes, "calls": 0 * nodes, "exclusive": own}
    sums = merge(columns | {"inclusive": np.array(inclusive)})
    rows = zip(*(sums[name].tolist() for name in ("node", "exclusive", "inclusive")), strict=True)
    return [LoopTime(sites[at], own, whole) for at, own, whole in rows if at != ROOT and whole]


def pieces_by_loop(pieces: list[SampledPiece]) -> dict[Site, list[SampledPiece]]:
    found = defaultdict(list)
    for piece in pieces:
        if piece.loop:
            found[piece.loop].append(piece)
    return found
