"""The rows of the flat and tree views: one rank's sums, or mean, min and max over ranks."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tausample import tables
from tausample.profile.measurements import Measurements
from tausample.profile.tree import ROOT, SAMPLE, TIMER, Site, Tree
from tausample.tables import Array, Table

K = TypeVar("K", bound=Hashable)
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


def merged(tree: Tree, totals: Table, keys: Sequence[K]) -> tuple[list[K], Table]:
    """Sums the nodes that have the same key. The node column then indexes the returned keys."""
    indices: dict[K, int] = {}
    numbers = [indices.setdefault(key, len(indices)) for key in keys]
    nodes, is_outermost = totals["node"], tree.outermost(numbers)
    flat = totals | {
        "node": np.array(numbers)[nodes],
        "inclusive": totals["inclusive"] * is_outermost[nodes],
        "calls": totals["calls"] * (is_outermost | tree.is_kind(TIMER))[nodes],
    }
    return list(indices), tables.sum_by(flat, ["owner", "node"])


def flattened(
    tree: Tree, totals: Table, key: Callable[[Site], Site] = _as_in_flat_view
) -> tuple[list[Site], Table]:
    return merged(tree, totals, list(map(key, tree.sites)))


def call_site_totals(data: Measurements, owners: Array) -> tuple[list[tuple[Site, Site]], Table]:
    """Pairs of timer and calling line, which the node column indexes. `owners` is by thread."""
    rows = data.call_sites
    pairs: dict[tuple[Site, Site], int] = {}
    numbers = [
        pairs.setdefault((data.tree.sites[node], data.callers[caller]), len(pairs))
        for node, caller in zip(rows["node"].tolist(), rows["caller"].tolist(), strict=True)
    ]
    keys = {"owner": owners[rows["thread"]], "node": np.array(numbers, np.int64)}
    totals = tables.sum_by(keys | {name: rows[name] for name in VALUES}, list(keys))
    return list(pairs), totals | {"exclusive": np.maximum(totals["exclusive"], 0)}


class Summary:
    """A rank is the sum of its threads. A job without ranks is one sum."""

    def __init__(self, data: Measurements) -> None:
        self.call_tree, self._data = data.tree, data
        own = data.by_thread()
        size = int(data.threads.index.max()) + 1 if len(data.threads) else 0
        ranks = self._ranks = np.zeros(size, np.int64)
        ranks[data.threads.index] = data.threads["rank"] if data.has_ranks else 0
        self.rank_count = max(len(np.unique(ranks[data.threads.index])), 1)
        self.idle_threads = self._leave_out_idle_time(own, ranks)
        self._totals = self.call_tree.totals(own | {"owner": ranks[own["owner"]]})
        roots = self._totals["inclusive"][self._totals["node"] == ROOT]
        self.total = float(roots.sum()) / self.rank_count

    def _leave_out_idle_time(self, own: Table, ranks: Array) -> int:
        """Otherwise MPI's sleeping helper threads would triple every rank's wall time."""

        def per_thread(column: str, nodes: Array) -> Array:
            return np.bincount(own["owner"], own[column] * nodes, len(ranks))

        is_root = own["node"] == ROOT
        sampled = per_thread("exclusive", self.call_tree.is_kind(SAMPLE)[own["node"]])
        timer_rows = np.bincount(
            own["owner"], self.call_tree.is_kind(TIMER)[own["node"]] & ~is_root, len(ranks)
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
        return list(self._rows(*flattened(self.call_tree, self._totals, key)).values())

    def call_sites(self) -> list[tuple[Row, Site]]:
        """Each with the line that made the calls."""
        pairs, totals = call_site_totals(self._data, self._ranks)
        rows = self._rows([timer for timer, _ in pairs], totals)
        return [(row, pairs[index][1]) for index, row in rows.items()]

    def regrouped(self, sites: list[Site], pairs: Array) -> dict[int, Row]:
        """Adds the values of each pair's node to the row for its index in `sites`."""
        totals = self._by_node
        first, last = (totals["node"].searchsorted(pairs[:, 0], side) for side in ("left", "right"))
        counts = last - first
        rows = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        moved = tables.take(totals, rows) | {"node": np.repeat(pairs[:, 1], counts)}
        return self._rows(sites, tables.sum_by(moved, ["owner", "node"]))

    @functools.cached_property
    def _by_node(self) -> Table:
        return tables.take(self._totals, np.argsort(self._totals["node"], kind="stable"))

    def tree(self, least_share: float) -> Iterator[tuple[int, bool, bool, Row]]:
        """Timers are always there; other nodes only from `least_share` of the total."""
        rows = self._rows(self.call_tree.sites, self._totals)
        least = least_share * self.total
        shown = {
            n: row for n, row in rows.items() if row.site.kind == TIMER or row.inclusive >= least
        }
        return self.depth_first(self.call_tree, shown)

    @staticmethod
    def depth_first(tree: Tree, rows: dict[int, Row]) -> Iterator[tuple[int, bool, bool, Row]]:
        """Largest first: depth, whether it has siblings, whether it is the last, and the row."""
        children = defaultdict(list)
        for node in sorted(rows, key=lambda node: -rows[node].inclusive):
            children[tree.parents[node]].append(node)

        def below(node: int, depth: int) -> list[tuple[int, int, bool, bool]]:
            nodes = children[node]
            return [(each, depth, len(nodes) > 1, each == nodes[-1]) for each in reversed(nodes)]

        to_visit = below(-1 if ROOT in rows else ROOT, 0)
        while to_visit:
            node, depth, has_siblings, is_last = to_visit.pop()
            yield depth, has_siblings, is_last, rows[node]
            to_visit += below(node, depth + 1)
