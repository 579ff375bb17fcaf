"""The rows of the flat and tree views: one rank's sums, or mean, min and max over ranks."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tausample import tables
from tausample.profile import idle
from tausample.profile.measurements import Measurements
from tausample.profile.tree import INCLUSIVE, METRIC, ROOT, TIMER, Site, Tree
from tausample.tables import Array, Table

K = TypeVar("K", bound=Hashable)
VALUES = ("calls", "subcalls", "exclusive", "inclusive")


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
    counts: dict[str, float]  # by the column of each metric, and by its inclusive twin


def _as_in_flat_view(site: Site) -> Site:
    return site._replace(guessed=False) if site.guessed else site


def merged(tree: Tree, totals: Table, keys: Sequence[K]) -> tuple[list[K], Table]:
    """Sums the nodes that have the same key. The node column then indexes the returned keys."""
    indices: dict[K, int] = {}
    numbers = [indices.setdefault(key, len(indices)) for key in keys]
    nodes, is_outermost = totals["node"], tree.outermost(numbers)
    flat = totals | {
        "node": np.array(numbers)[nodes],
        **{n: totals[n] * is_outermost[nodes] for n in totals if n.startswith("inclusive")},
        "calls": totals["calls"] * (is_outermost | tree.is_kind(TIMER))[nodes],
    }
    return list(indices), tables.sum_by(flat, ["owner", "node"])


def flattened(
    tree: Tree, totals: Table, key: Callable[[Site], Site] = _as_in_flat_view
) -> tuple[list[Site], Table]:
    return merged(tree, totals, list(map(key, tree.sites)))


def call_site_totals(
    data: Measurements, owners: Array, always: bool = False
) -> tuple[list[tuple[Site, Site]], Table]:
    """Pairs of timer and calling line, which the node column indexes. `owners` is by thread.

    A wrapper's call sites are always recorded, but as a rule shown only if all were asked for.
    """
    rows = data.call_sites
    if not (always or data.presentation.get("call_sites")):
        rows = tables.take(rows, np.zeros(0, int))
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
        data, self.openmp_idle_time = idle.without_idle_workers(data)
        data, idle_threads = idle.without_waiting(data)
        self.call_tree, self.data, self.idle_threads = data.tree, data, len(idle_threads)
        own, ranks = data.by_thread(), idle.owners(data)
        own["calls"][(own["node"] == ROOT) & np.isin(own["owner"], idle_threads)] = 0
        self.rank_count = max(len(np.unique(ranks[data.threads.index])), 1)
        self._totals = self.call_tree.totals(own | {"owner": ranks[own["owner"]]})
        roots = self._totals["inclusive"][self._totals["node"] == ROOT]
        self.total = float(roots.sum()) / self.rank_count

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
        names = [name for name in totals if name.startswith((METRIC, INCLUSIVE))]
        sums = [np.add.reduceat(totals[name], starts) / self.rank_count for name in names]
        counts_of = [
            dict(zip(names, each, strict=True))
            for each in np.reshape(sums, (len(names), len(nodes))).T.tolist()
        ]
        columns = zip(nodes.tolist(), *means, *ranges, counts_of, strict=True)
        return {node: Row(sites[node], *values) for node, *values in columns}

    def flat(self, key: Callable[[Site], Site] = _as_in_flat_view) -> list[Row]:
        """A row for each key."""
        return list(self._rows(*flattened(self.call_tree, self._totals, key)).values())

    def call_sites(self) -> list[tuple[Row, Site]]:
        """Each with the line that made the calls."""
        pairs, totals = call_site_totals(self.data, idle.owners(self.data))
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

    def _is_shown(self, row: Row, least_share: float) -> bool:
        if row.site.kind == TIMER and row.site.group != "kernel":
            return True
        is_counted = row.site.kind == TIMER and not row.inclusive  # a tracepoint
        whole = (row.counts[name] >= least_share * total > 0 for name, total in self._whole_counts)
        return is_counted or row.inclusive >= least_share * self.total or any(whole)

    @functools.cached_property
    def _whole_counts(self) -> list[tuple[str, float]]:
        is_root, names = self._totals["node"] == ROOT, self.data.metric_columns
        return [
            (INCLUSIVE + n, self._totals[INCLUSIVE + n][is_root].sum() / self.rank_count)
            for n in names
        ]

    def tree(self, least_share: float) -> Iterator[tuple[int, bool, bool, Row]]:
        """The program's timers are always there; the rest from `least_share` of a total."""
        rows = self._rows(self.call_tree.sites, self._totals)
        shown = {n: row for n, row in rows.items() if self._is_shown(row, least_share)}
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
