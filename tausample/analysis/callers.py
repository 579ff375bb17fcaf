"""The reverse view: for each function and timer, the timers and callers that it occurs under."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tausample.analysis.rank_means import Row, Summary
from tausample.catalog.groups import Group
from tausample.profile.tree import ROOT, SAMPLE, TIMER, UNWIND, WAITS, Kind, Site, Tree


class Reversed(NamedTuple):
    """One function or timer, with the inverted trees of the timers and of the callers above it.

    Each list runs depth first, as `Summary.tree` does.
    """

    row: Row
    timers: list[tuple[int, bool, bool, Row]]
    callers: list[tuple[int, bool, bool, Row]]


def _subject(site: Site) -> Site | None:
    """Returns the label under which a node is listed in this view; None if it is not listed."""
    if site.kind == TIMER:
        return None if site.group == Group.APPLICATION else site
    if site.kind not in (SAMPLE, UNWIND, *WAITS) or site.group in (Group.LOOP, Group.CAUSE):
        return None
    kind = site.kind if site.kind in WAITS else SAMPLE
    group = Group.USER if site.group == Group.INLINED else site.group
    return site._replace(kind=kind, line=0, guessed=False, group=group)


def _above(tree: Tree, node: int, kind: Kind) -> Iterator[Site]:
    """Yields the labels of a node's ancestors of one kind, innermost first."""
    while (node := tree.parents[node]) >= ROOT:
        if tree.sites[node].kind == kind:
            yield tree.sites[node]


def _inverted_trees(
    summary: Summary, wanted: list[tuple[list[int], Kind, float]]
) -> Iterator[list[tuple[int, bool, bool, Row]]]:
    """Yields an inverted tree for each entry of `wanted`.

    An entry is a list of nodes, the kind of their ancestors to follow, and the least time that is
    worth a row. A tree holds the paths above those nodes, innermost first, with the values that
    came through each. All trees are summed in one pass over the data.
    """
    trees, sites, pairs = [], list[Site](), []
    for nodes, kind, _ in wanted:
        inverted = Tree()
        for node in nodes:
            inverted_node = ROOT
            for site in _above(summary.call_tree, node, kind):
                inverted_node = inverted.child(inverted_node, site)
                pairs.append((node, len(sites) + inverted_node))
        trees.append((inverted, len(sites)))
        sites += inverted.sites
    rows = summary.regrouped(sites, np.array(pairs, np.int64).reshape(-1, 2))
    for (inverted, first), (_, _, least) in zip(trees, wanted, strict=True):
        own = ((node, rows.get(first + node)) for node in range(len(inverted)))
        shown = {node: row for node, row in own if row and row.inclusive >= least}
        yield list(Summary.depth_first(inverted, shown))


def reversed_view(
    summary: Summary, names: set[str] | None, limit: int | None, least_share: float
) -> list[Reversed]:
    """Returns functions and timers, each with the timers and callers that it occurs under.

    By default these are the ones with most exclusive time, and only that time is counted. For those
    that `names` asks for, all the time inside them is counted.
    """
    tree = summary.call_tree
    subjects = list(map(_subject, tree.sites))
    is_outermost = tree.outermost(subjects)
    nodes_of: dict[Site, list[int]] = defaultdict(list)
    for node, subject in enumerate(subjects):
        kind = tree.sites[node].kind
        if subject is None or (names is not None and subject.function not in names):
            continue
        if is_outermost[node] if names or kind in (TIMER, *WAITS) else kind != UNWIND:
            nodes_of[subject].append(node)
    pairs = [(node, index) for index, nodes in enumerate(nodes_of.values()) for node in nodes]
    rows = summary.regrouped(list(nodes_of), np.array(pairs, np.int64).reshape(-1, 2))
    ranked = sorted(rows.values(), key=lambda row: (-row.exclusive, -row.inclusive))
    least = least_share * summary.total

    def is_significant(row: Row) -> bool:
        return (row.exclusive if row.site.kind in WAITS else row.inclusive) >= max(least, 1)

    shown, wanted = [row for row in ranked if names or is_significant(row)][:limit], []
    for site in (row.site for row in shown):
        wanted.append((nodes_of[site], TIMER, 0 if site.kind == TIMER else least))
        wanted.append((nodes_of[site], site.kind if site.kind in WAITS else UNWIND, least))
    paths = _inverted_trees(summary, wanted)
    return [Reversed(row, next(paths), next(paths)) for row in shown]
