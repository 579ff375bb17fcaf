"""The rows of the flat and tree views: one rank's sums, or mean, min and max over ranks."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tausample.analysis import idle, pruning
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.partial_tree import PartialTree
from tausample.profile.tree import INCLUSIVE, METRIC, ROOT, SAMPLE, TIMER, Site, Tree

K = TypeVar("K", bound=Hashable)
VALUES = ("calls", "subcalls", "exclusive", "inclusive")
_RANGED = ("exclusive", "inclusive")
_LEAST, _MOST = ([f"{end} {name}" for name in _RANGED] for end in ("least", "most"))
_ROWS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Row:
    """One row of a view, with its means over ranks and the ranges of its times, in nanoseconds."""

    site: Site
    calls: float
    subcalls: float
    exclusive: float
    inclusive: float
    exclusive_range: tuple[float, float]
    inclusive_range: tuple[float, float]
    counts: dict[str, float]  # by the column of each metric, and by its inclusive twin


def as_in_flat_view(site: Site) -> Site:
    """Returns the label by which the flat view merges nodes: guessed frames join the rest."""
    return site._replace(guessed=False) if site.guessed else site


class Merging:
    """A picklable function that adds up the totals of the nodes that have the same number.

    Inclusive amounts count only at the outermost of such nodes, so that recursion counts once.
    """

    def __init__(self, tree: Tree, numbers: list[int]) -> None:
        self._numbers, self._is_outermost = np.array(numbers), tree.outermost(numbers)
        self._has_calls = self._is_outermost | tree.is_kind(TIMER)

    def __call__(self, totals: Table) -> Table:
        nodes = totals["node"]
        is_outermost = self._is_outermost[nodes]
        flat = totals | {
            "node": self._numbers[nodes],
            **{n: totals[n] * is_outermost for n in totals if n.startswith("inclusive")},
            "calls": totals["calls"] * self._has_calls[nodes],
        }
        return tables.sum_by(flat, ["owner", "node"])


def merging(tree: Tree, keys: Sequence[K]) -> tuple[list[K], Merging]:
    """Returns the distinct `keys`, which are by node, and a function that merges totals by them.

    In the merged totals, the node column is an index into the distinct keys.
    """
    indices: dict[K, int] = {}
    numbers = [indices.setdefault(key, len(indices)) for key in keys]
    return list(indices), Merging(tree, numbers)


def merged(tree: Tree, totals: Table, keys: Sequence[K]) -> tuple[list[K], Table]:
    """Returns the distinct `keys` and the totals summed by them, as `merging` describes."""
    distinct, merge = merging(tree, keys)
    return distinct, merge(totals)


def flattened(
    tree: Tree, totals: Table, key: Callable[[Site], Site] = as_in_flat_view
) -> tuple[list[Site], Table]:
    """Returns the distinct labels and the totals summed by them, whatever their callers."""
    return merged(tree, totals, list(map(key, tree.sites)))


def call_site_totals(
    data: Measurements, owners: Array, always: bool = False
) -> tuple[list[tuple[Site, Site]], Table]:
    """Returns pairs of timer and calling line, and totals whose node column indexes them.

    `owners` gives each thread's value for the owner column. A wrapper's call sites are always
    recorded, but they are returned only if call sites were asked for when recording, or with
    `always`.
    """
    rows = data.call_sites
    if not (always or data.presentation.get("call_sites")):
        rows = tables.take(rows, np.zeros(0, int))
    group, examples = tables.groups(rows, ["node", "caller"])
    first = np.full(len(examples), len(group))
    np.minimum.at(first, group, np.arange(len(group)))
    pairs: dict[tuple[Site, Site], int] = {}
    numbers = np.zeros(len(first), np.int64)
    for row in np.sort(first).tolist():
        pair = data.tree.sites[rows["node"][row]], data.callers[rows["caller"][row]]
        numbers[group[row]] = pairs.setdefault(pair, len(pairs))
    keys = {"owner": owners[rows["thread"]], "node": numbers[group]}
    totals = tables.sum_by(keys | {name: rows[name] for name in VALUES}, list(keys))
    return list(pairs), totals | {"exclusive": np.maximum(totals["exclusive"], 0)}


def _over_ranks(totals: Table) -> Table:
    """Returns for each node the sums and extremes over ranks; "owner" counts the ranks that have
    it.
    """
    extremes = {f"{end} {name}": totals[name] for end in ("least", "most") for name in _RANGED}
    columns = totals | extremes | {"owner": np.ones(tables.length(totals), np.int64)}
    return tables.sum_by(columns, ["node"], _LEAST, _MOST)


def _regrouped(pairs: Array, totals: Table) -> Table:
    """Adds the totals of each pair's first node to its second. `pairs` are sorted by the first."""
    owners, found = totals["owner"], []
    bounds = pairs[:, 0].searchsorted(np.arange(totals["node"].max(initial=0) + 2))
    first = bounds[totals["node"]]
    counts = bounds[totals["node"] + 1] - first
    # Whole ranks at a time, because a row is repeated for each of its callers.
    blocks = (np.cumsum(counts) // _ROWS_AT_ONCE)[owners.searchsorted(owners)]
    for block in np.split(np.arange(len(owners)), np.flatnonzero(np.diff(blocks)) + 1):
        own = counts[block]
        chosen = np.repeat(first[block] - np.cumsum(own) + own, own) + np.arange(own.sum())
        moved = tables.take(totals, np.repeat(block, own)) | {"node": pairs[chosen, 1]}
        found.append(tables.sum_by(moved, ["owner", "node"]))
    return tables.concatenate(found)


def _rank_totals(part: Measurements, ranks: Array, is_idle: Array) -> Table:
    own = part.by_thread()
    own["calls"][(own["node"] == ROOT) & is_idle[own["owner"]]] = 0
    return part.tree.totals(own | {"owner": ranks[own["owner"]]})


def _statistics(part: Measurements, ranks: Array, is_idle: Array, change: parts.Change) -> Table:
    return _over_ranks(change(_rank_totals(part, ranks, is_idle)))


def _whole_amounts(part: Measurements, counts: Array) -> Array:
    """Returns a part's total time, and then its total of each metric, at the `counts` nodes."""
    rows = tables.take(part.rows, counts[part.rows["node"]])
    own = replace(part, rows=rows).by_thread()
    if isinstance(part.tree, PartialTree):  # a selection may hold a timer without its callees
        totals = part.tree.totals(own)
        names = ("inclusive", *(INCLUSIVE + name for name in part.metric_columns))
        return np.array([totals[name][totals["node"] == ROOT].sum() for name in names])
    return np.array([own[name].sum() for name in ("exclusive", *part.metric_columns)])


def _is_counted_in_root(tree: Tree) -> Array:
    """Marks the nodes whose exclusive amounts add up to the root's: the timers."""
    marks = [True]
    for _, parent, site in tree.below_root():
        marks.append(marks[parent] and site.kind == TIMER)
    return np.array(marks)


class Summary:
    """A profile's statistics over ranks, without the time of idle threads and OpenMP workers.

    A rank is the sum of its threads. A job without ranks counts as one rank.
    """

    def __init__(self, data: Measurements) -> None:
        data, self.openmp_idle_time = idle.without_idle_workers(data)
        data, idle_threads = idle.without_waiting(data)
        self.call_tree, self.data, self.idle_threads = data.tree, data, len(idle_threads)
        self._ranks = data.owners()
        self.is_idle = np.zeros(len(self._ranks), bool)
        self.is_idle[idle_threads] = True
        self.rank_count = max(len(set(self._ranks[data.threads.ids].tolist())), 1)
        self.total, *counts = (self._of_roots() / self.rank_count).tolist()
        self._whole_counts = [
            (INCLUSIVE + name, count)
            for name, count in zip(data.metric_columns, counts, strict=True)
        ]

    def _of_roots(self) -> Array:
        """Returns the total time of all ranks, and then their total of each metric."""
        data = self.data
        if isinstance(data, parts.Streamed):  # without the cost of every node's totals
            found = parts.each(data, _whole_amounts, _is_counted_in_root(data.tree))
            return np.asarray(np.sum(list(found), axis=0))
        names = ("inclusive", *(INCLUSIVE + name for name in data.metric_columns))
        is_root = self._totals["node"] == ROOT
        return np.array([self._totals[name][is_root].sum() for name in names])

    @functools.cached_property
    def _totals(self) -> Table:
        return _rank_totals(self.data, self._ranks, self.is_idle)

    def _changed_rows(self, sites: list[Site], change: parts.Change) -> dict[int, Row]:
        """Returns rows by their index in `sites`.

        `change` gets each rank's totals at each node, and must turn the nodes into indices of
        `sites`.
        """
        if not isinstance(self.data, parts.Streamed):
            return self._rows(sites, _over_ranks(change(self._totals)))
        found = parts.each(self.data, _statistics, self._ranks, self.is_idle, change)
        return self._rows(sites, tables.sum_of_all(found, ["node"], _LEAST, _MOST))

    def _rows(self, sites: list[Site], sums: Table) -> dict[int, Row]:
        means = [(sums[name] / self.rank_count).tolist() for name in VALUES]
        is_in_all = sums["owner"] == self.rank_count
        ranges = [
            zip((sums[least] * is_in_all).tolist(), sums[most].tolist(), strict=True)
            for least, most in zip(_LEAST, _MOST, strict=True)
        ]
        names = [name for name in sums if name.startswith((METRIC, INCLUSIVE))]
        counts = np.reshape([sums[name] for name in names], (len(names), len(is_in_all)))
        counts_of = [
            dict(zip(names, each, strict=True)) for each in (counts.T / self.rank_count).tolist()
        ]
        columns = zip(sums["node"].tolist(), *means, *ranges, counts_of, strict=True)
        return {node: Row(sites[node], *values) for node, *values in columns}

    def flat(self, key: Callable[[Site], Site] = as_in_flat_view) -> list[Row]:
        """Returns a row for each distinct `key` of the nodes' labels."""
        keys = list(map(key, self.call_tree.sites))
        return list(self._changed_rows(*merging(self.call_tree, keys)).values())

    def call_sites(self) -> list[tuple[Row, Site]]:
        """Returns a row for each timer and calling line, together with that line."""
        pairs, totals = call_site_totals(self.data, self._ranks)
        rows = self._rows([timer for timer, _ in pairs], _over_ranks(totals))
        return [(row, pairs[index][1]) for index, row in rows.items()]

    def regrouped(self, sites: list[Site], pairs: Array) -> dict[int, Row]:
        """Returns rows by their index in `sites`.

        Each of `pairs` is a node and such an index, to whose row the node's values are added.
        """
        in_order = pairs[np.argsort(pairs[:, 0], kind="stable")]
        return self._changed_rows(sites, functools.partial(_regrouped, in_order))

    def _is_shown(self, row: Row, least_share: float) -> bool:
        if row.site.kind == TIMER and row.site.group != Group.KERNEL:
            return True
        is_counted = row.site.kind == TIMER and not row.inclusive  # a tracepoint
        whole = (row.counts[name] >= least_share * total > 0 for name, total in self._whole_counts)
        return is_counted or row.inclusive >= least_share * self.total or any(whole)

    def by_node(self) -> dict[int, Row]:
        """Returns a row for each node of the call tree that has any values."""
        return self._changed_rows(self.call_tree.sites, dict)

    def tree(
        self, least_share: float, limit: int | None = None
    ) -> tuple[Iterator[tuple[int, bool, bool, Row]], int]:
        """Returns the tree view's rows in the form of `depth_first`, and how many `limit` has cut.

        The program's timers need no time. Any other node needs `least_share` of the total time, or
        of a metric's total. The root, and each frame that has this share, lead on to the hottest
        sample beneath them.
        """
        rows, parents = self.by_node(), self.call_tree.parents
        amount = "exclusive" if self.data.has_clock_samples else "calls"
        heat = {n: getattr(row, amount) for n, row in rows.items() if row.site.kind == SAMPLE}
        hottest = pruning.hottest_below(parents, heat)
        wanted = [node for node, row in rows.items() if self._is_shown(row, least_share)]
        ends = [hottest[ROOT]] if hottest else []
        for node in sorted(wanted, key=lambda node: -rows[node].inclusive):
            ends.append(node if rows[node].site.kind == TIMER else hottest.get(node, node))
        shown, left_out = pruning.pruned(parents, ends, limit)
        return self.depth_first(self.call_tree, {n: rows[n] for n in rows if n in shown}), left_out

    @staticmethod
    def depth_first(tree: Tree, rows: dict[int, Row]) -> Iterator[tuple[int, bool, bool, Row]]:
        """Yields the rows depth first, with the largest of each node's children first.

        Each entry is the depth, whether the row has siblings, whether it is the last of them, and
        the row.
        """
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
