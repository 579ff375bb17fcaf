"""Merges the smallest call paths, so that a large profile fits on a page."""

from collections import Counter

import numpy as np

from tausample.exporters.page import code_kinds
from tausample.exporters.page.nodes import by_function
from tausample.profile.tree import CONTEXT, ROOT, SAMPLE, TIMER, UNWIND, WAITS, Site, Tree
from tausample.tables import Array, Table

OTHER_PATHS, OTHER_CALLERS, OTHER_TIMERS = "[other paths]", "[other callers]", "[other timers]"
# What a share of all timers, of all samples and of all waits is worth.
_WORTHS = {(TIMER,): 20.0, (SAMPLE,): 1.0, WAITS: 0.1}
_PATHS_FOR_A_FUNCTION = 3


class Merger:
    """Ranks paths by what they cost the threads that have them.

    So a path that is large on one rank alone is kept; it takes only one row.
    """

    def __init__(self, tree: Tree, own: Table, amounts: list[str]) -> None:
        self._tree, self._is_mpi = tree, code_kinds.in_mpi(tree)
        sizes = np.zeros(len(tree))
        for name in amounts:
            sums = np.bincount(own["node"], np.abs(own[name]), len(tree))
            for kinds, worth in _WORTHS.items():
                of_kind = sums * tree.is_kind(*kinds)
                sizes = np.maximum(sizes, worth * of_kind / max(of_kind.sum(), 1))
        threads = np.bincount(own["node"], minlength=len(tree))
        self._paths = self._best_paths(sizes.tolist(), threads.tolist())
        functions: Counter[Site] = Counter()
        for node in np.flatnonzero(sizes * tree.is_kind(SAMPLE)).tolist():
            functions[by_function(tree.sites[node])] += sizes[node]
        self._functions = [site for site, _ in functions.most_common()]

    def _best_paths(self, sizes: list[float], threads: list[int]) -> Array:
        """Parents come before their children."""
        tree = self._tree
        worths, is_timer = [0.0] * len(tree), tree.is_kind(TIMER).tolist()
        for node in range(len(tree) - 1, ROOT, -1):
            parent = tree.parents[node]
            worths[node] = max(worths[node], sizes[node] / max(threads[node], 1))
            worths[parent] = max(worths[parent], worths[node])
            if is_timer[node] == is_timer[parent]:
                sizes[parent] += sizes[node]
                threads[parent] = max(threads[parent], threads[node])
        return np.argsort(-np.array(worths), kind="stable")

    def _note(self, node: int, kind: str, name: str) -> Site:
        """It is in the same part of wall time as the node."""
        is_kernel = kind != UNWIND and code_kinds.is_kernel(self._tree.sites[node])
        module = "libmpi.so" if self._is_mpi[node] else None
        return Site(kind, "kernel" if is_kernel else "note", name, module=module)

    def keeping(self, count: int) -> tuple[Tree, Array]:
        """A copy of the tree with stand-ins added, and where each node's own values go in it.

        A stand-in lies beneath the nearest node that is kept. The hottest functions keep all
        their samples, and lose only callers.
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
            elif site.group == "cause":
                place = anchor = grown.child(moved[parent], site)
            elif site.kind == SAMPLE and (function := by_function(site)) in hottest:
                callers = grown.child(anchor, self._note(node, UNWIND, OTHER_CALLERS))
                place = grown.child(callers, function)
            else:
                kind = SAMPLE if site.kind == UNWIND else site.kind
                name = OTHER_TIMERS if kind == TIMER else OTHER_PATHS
                place = grown.child(anchor, self._note(node, kind, name))
            moved.append(place)
            anchors.append(anchor)
        return grown, np.array(moved)
