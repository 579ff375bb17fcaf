"""Merges the smallest call paths, so that a large profile fits on a page."""

from collections import Counter

import numpy as np

from tausample.analysis import activities, split
from tausample.analysis.activities import Activity
from tausample.catalog.groups import Group
from tausample.columns.tables import Array, Table
from tausample.exporters.viewer.nodes import by_function
from tausample.profile.tree import CONTEXT, ROOT, SAMPLE, TIMER, UNWIND, WAITS, Kind, Site, Tree

OTHER_PATHS, OTHER_CALLERS, OTHER_TIMERS = "[other paths]", "[other callers]", "[other timers]"
# The weight of a share of all timers, of all samples and of all waits, in ranking paths.
_WEIGHTS = {(TIMER,): 20.0, (SAMPLE,): 1.0, WAITS: 0.1}
_PATHS_FOR_A_FUNCTION = 3
# The module by which a placeholder is known to have an activity.
_MODULES = dict.fromkeys(activities.OF_MPI, "libmpi.so") | {
    Activity.OPENMP: "libgomp.so",
    Activity.IO: activities.ANY_IO,
}


class Merger:
    """Ranks call paths by their mean cost on the threads that have them, and merges the rest.

    A path that is large on one rank alone is therefore kept. It takes only one row.
    """

    def __init__(self, tree: Tree, own: Table, amounts: list[str]) -> None:
        self._tree, self._activities = tree, activities.of_nodes(tree)
        sizes = np.zeros(len(tree))
        for name in amounts:
            sums = np.bincount(own["node"], np.abs(own[name]), len(tree))
            for kinds, weight in _WEIGHTS.items():
                of_kind = sums * tree.is_kind(*kinds)
                sizes = np.maximum(sizes, weight * of_kind / max(of_kind.sum(), 1))
        threads = np.bincount(own["node"], minlength=len(tree))
        self._paths = self._best_paths(sizes.tolist(), threads.tolist())
        functions: Counter[Site] = Counter()
        for node in np.flatnonzero(sizes * tree.is_kind(SAMPLE)).tolist():
            functions[by_function(tree.sites[node])] += sizes[node]
        self._functions = [site for site, _ in functions.most_common()]

    def _best_paths(self, sizes: list[float], threads: list[int]) -> Array:
        """Returns the nodes, the most important first. Parents come before their children."""
        tree = self._tree
        scores, is_timer = [0.0] * len(tree), tree.is_kind(TIMER).tolist()
        for node in range(len(tree) - 1, ROOT, -1):
            parent = tree.parents[node]
            scores[node] = max(scores[node], sizes[node] / max(threads[node], 1))
            scores[parent] = max(scores[parent], scores[node])
            if is_timer[node] == is_timer[parent]:
                sizes[parent] += sizes[node]
                threads[parent] = max(threads[parent], threads[node])
        return np.argsort(-np.array(scores), kind="stable")

    def _placeholder(self, node: int, kind: Kind, name: str) -> Site:
        """Returns a site for merged paths, in the same part of wall time as `node`."""
        is_kernel = kind != UNWIND and split.is_kernel(self._tree.sites[node])
        module = _MODULES.get(self._activities[node])
        return Site(kind, Group.KERNEL if is_kernel else Group.NOTE, name, module=module)

    def keeping(self, count: int) -> tuple[Tree, Array]:
        """Keeps `count` paths, and merges the others into placeholders such as [other paths].

        Returns a copy of the tree with the placeholders added, and the node in it that takes each
        node's own values. A placeholder lies beneath the nearest node that is kept. The hottest
        functions keep all their samples, and lose only callers.
        """
        is_kept = np.isin(np.arange(len(self._tree)), self._paths[:count])
        hottest = set(self._functions[: count // _PATHS_FOR_A_FUNCTION])
        grown, _ = self._tree.rewritten(Tree.child)
        moved, anchors = [ROOT], [ROOT]
        for node, parent, site in self._tree.below_root():
            anchor = anchors[parent]
            if is_kept[node]:
                place = anchor = node
            elif site.kind == CONTEXT:
                place = anchor = grown.context(moved[parent])
            elif site.group == Group.CAUSE:
                place = anchor = grown.child(moved[parent], site)
            elif site.kind == SAMPLE and (function := by_function(site)) in hottest:
                callers = grown.child(anchor, self._placeholder(node, UNWIND, OTHER_CALLERS))
                place = grown.child(callers, function)
            else:
                kind = SAMPLE if site.kind == UNWIND else site.kind
                name = OTHER_TIMERS if kind == TIMER else OTHER_PATHS
                place = grown.child(anchor, self._placeholder(node, kind, name))
            moved.append(place)
            anchors.append(anchor)
        return grown, np.array(moved)
