"""The rows of the flat and tree views: one rank's sums, or mean, min and max over ranks."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tausample import tables
from tausample.profile.measurements import Measurements
from tausample.profile.tree import ROOT, SAMPLE, TIMER, Site, Tree
from tausample.tables import Array, Table

VALUES = ("calls", "subcalls", "exclusive", "inclusive")
# A thread with no timer that computes for less of its life than this only waits.
_IDLE_SHARE = 0.02


@dataclass(frozen=True)
class Row:
    """Means over ranks; times in nanoseconds."""

    site: Site
    calls: float
    subcalls: float
    exclusive: float
    inclusive: float
    exclusive_range: tuple[float, float]
    inclusive_range: tuple[float, float]


def _as_in_flat_view(site: Site) -> Site:
    return site._replace(guessed=False) if site.guessed else site


def flat_keys(tree: Tree, key: Callable[[Site], Site]) -> tuple[list[Site], Array, Array]:
    """The distinct sites, each node's index among them, and whether it is the outermost."""
    indices: dict[Site, int] = {}
    keys = [indices.setdefault(key(site), len(indices)) for site in tree.sites]
    return list(indices), np.array(keys), tree.outermost(keys)


def flattened(
    tree: Tree, totals: Table, key: Callable[[Site], Site] = _as_in_flat_view
) -> tuple[list[Site], Table]:
    """Sums the nodes of each site. The node column then indexes the returned sites."""
    sites, keys, is_outermost = flat_keys(tree, key)
    nodes = totals["node"]
    flat = totals | {
        "node": keys[nodes],
        "inclusive": totals["inclusive"] * is_outermost[nodes],
        "calls": totals["calls"] * (is_outermost | tree.is_kind(TIMER))[nodes],
    }
    return sites, tables.sum_by(flat, ["owner", "node"])


class Summary:
    """A rank is the sum of its threads. A job without ranks is one sum."""

    def __init__(self, data: Measurements) -> None:
        self._tree = data.tree
        own = data.by_thread()
        size = int(data.threads.index.max()) + 1 if len(data.threads) else 0
        ranks = np.zeros(size, np.int64)
        ranks[data.threads.index] = data.threads["rank"] if data.has_ranks else 0
        self.rank_count = max(len(np.unique(ranks[data.threads.index])), 1)
        self.idle_threads = self._leave_out_idle_time(own, ranks)
        self._totals = self._tree.totals(own | {"owner": ranks[own["owner"]]})
        roots = self._totals["inclusive"][self._totals["node"] == ROOT]
        self.total = float(roots.sum()) / self.rank_count

    def _leave_out_idle_time(self, own: Table, ranks: Array) -> int:
        """Otherwise MPI's sleeping helper threads would triple every rank's wall time."""

        def per_thread(column: str, nodes: Array) -> Array:
            return np.bincount(own["owner"], own[column] * nodes, len(ranks))

        is_root = own["node"] == ROOT
        sampled = per_thread("exclusive", self._tree.is_kind(SAMPLE)[own["node"]])
        timer_rows = np.bincount(
            own["owner"], self._tree.is_kind(TIMER)[own["node"]] & ~is_root, len(ranks)
        )
        is_present = np.bincount(own["owner"], minlength=len(ranks)) > 0
        is_busy = (timer_rows > 0) | (sampled > _IDLE_SHARE * per_thread("exclusive", is_root))
        for rank in np.setdiff1d(ranks[is_present], ranks[is_busy]):
            is_busy[np.flatnonzero(is_present & (ranks == rank))[0]] = True
        idle_roots = is_root & ~is_busy[own["owner"]]
        waiting = own["exclusive"][idle_roots] > sampled[own["owner"][idle_roots]]
        own["exclusive"][idle_roots] = sampled[own["owner"][idle_roots]]
        own["calls"][idle_roots] = 0
        return int(waiting.sum())

    def _rows(self, sites: list[Site], totals: Table) -> dict[int, Row]:
        if not tables.length(totals):
            return {}
        totals = tables.take(totals, np.argsort(totals["node"], kind="stable"))
        nodes, starts, counts = np.unique(totals["node"], return_index=True, return_counts=True)
        means = [
            (np.add.reduceat(totals[name], starts) / self.rank_count).tolist() for name in VALUES
        ]
        ranges = [
            zip(
                (np.minimum.reduceat(totals[name], starts) * (counts == self.rank_count)).tolist(),
                np.maximum.reduceat(totals[name], starts).tolist(),
                strict=True,
            )
            for name in ("exclusive", "inclusive")
        ]
        columns = zip(nodes.tolist(), *means, *ranges, strict=True)
        return {node: Row(sites[node], *values) for node, *values in columns}

    def flat(self, key: Callable[[Site], Site] = _as_in_flat_view) -> list[Row]:
        """A row for each key."""
        return list(self._rows(*flattened(self._tree, self._totals, key)).values())

    def tree(self, least_share: float) -> Iterator[tuple[int, bool, bool, Row]]:
        """Depth first, largest first: depth, whether it has siblings, whether it is the last.

        Timers are always there; other nodes only from `least_share` of the total.
        """
        rows = self._rows(self._tree.sites, self._totals)
        children = defaultdict(list)
        for node, row in sorted(rows.items(), key=lambda item: -item[1].inclusive):
            if row.site.kind == TIMER or row.inclusive >= least_share * self.total:
                children[self._tree.parents[node]].append(node)
        to_visit = [(ROOT, 0, False, True)] if rows else []
        while to_visit:
            node, depth, has_siblings, is_last = to_visit.pop()
            yield depth, has_siblings, is_last, rows[node]
            below = children[node]
            to_visit += [(c, depth + 1, len(below) > 1, c == below[-1]) for c in reversed(below)]
