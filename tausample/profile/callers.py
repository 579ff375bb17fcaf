"""The reverse view: for each function and timer, the timers and callers that it occurs under."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tausample.profile.tree import ROOT, SAMPLE, TIMER, UNWIND, WAITS, Site, Tree
from tausample.profile.views import Row, Summary


class Reversed(NamedTuple):
    """One function or timer. Each list runs depth first, as Summary.tree does."""

    row: Row
    timers: list[tuple[int, bool, bool, Row]]
    callers: list[tuple[int, bool, bool, Row]]


def _subject(site: Site) -> Site | None:
    if site.kind == TIMER:
        return None if site.group == "application" else site
    if site.kind not in (SAMPLE, UNWIND, *WAITS) or site.group in ("loop", "cause"):
        return None
    kind, group = site.kind if site.kind in WAITS else SAMPLE, site.group.replace("inlined", "user")
    return site._replace(kind=kind, line=0, guessed=False, group=group)


def _above(tree: Tree, node: int, kind: str) -> Iterator[Site]:
    while (node := tree.parents[node]) >= ROOT:
        if tree.sites[node].kind == kind:
            yield tree.sites[node]._replace(guessed=False)


def _upside_down(
    summary: Summary, wanted: list[tuple[list[int], str, float]]
) -> Iterator[list[tuple[int, bool, bool, Row]]]:
    """For each list of nodes, the paths of a kind above them, innermost first, with the values
    that came through each if they are not too small. All are summed in one visit to the data."""
    trees, sites, pairs = [], list[Site](), []
    for nodes, kind, _ in wanted:
        inverted = Tree()
        for node in nodes:
            place = ROOT
            for site in _above(summary.call_tree, node, kind):
                place = inverted.child(place, site)
                pairs.append((node, len(sites) + place))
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
    """By default the timers and functions with most time of their own, and only that time.

    For those that are asked for by name, it is all the time inside them.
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

    def is_telling(row: Row) -> bool:
        return (row.exclusive if row.site.kind in WAITS else row.inclusive) >= max(least, 1)

    shown, wanted = [row for row in ranked if names or is_telling(row)][:limit], []
    for site in (row.site for row in shown):
        wanted.append((nodes_of[site], TIMER, 0 if site.kind == TIMER else least))
        wanted.append((nodes_of[site], site.kind if site.kind in WAITS else UNWIND, least))
    paths = _upside_down(summary, wanted)
    return [Reversed(row, next(paths), next(paths)) for row in shown]
