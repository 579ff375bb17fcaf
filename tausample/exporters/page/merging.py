"""Merges the smallest call paths, so that a large profile fits on a page."""

import numpy as np

from tausample.exporters.page import code_kinds
from tausample.profile.tree import CONTEXT, ROOT, SAMPLE, TIMER, WAITS, Site, Tree
from tausample.tables import Array, Table

OTHER_PATHS, OTHER_TIMERS = "[other paths]", "[other timers]"
_TIMERS_WORTH = 20  # a timer is kept before a sampled frame of up to so many times its size


def by_worth(tree: Tree, own: Table, amounts: list[str]) -> Array:
    """The nodes, parents before children, by what they cost the threads that have them.

    So a path that is large on one rank alone is kept; it takes only one row.
    """
    shares = [np.bincount(own["node"], np.abs(own[name]), len(tree)) for name in amounts]
    sizes = np.max([each / max(each.sum(), 1) for each in shares], axis=0).tolist()
    threads = np.bincount(own["node"], minlength=len(tree)).tolist()
    worths, is_timer = [0.0] * len(tree), tree.is_kind(TIMER).tolist()
    for node in range(len(tree) - 1, ROOT, -1):
        parent, factor = tree.parents[node], _TIMERS_WORTH if is_timer[node] else 1
        worths[node] = max(worths[node], factor * sizes[node] / max(threads[node], 1))
        worths[parent] = max(worths[parent], worths[node])
        if is_timer[node] == is_timer[parent]:
            sizes[parent] += sizes[node]
            threads[parent] = max(threads[parent], threads[node])
    return np.argsort(-np.array(worths), kind="stable")


def merged(tree: Tree, kept: Array) -> tuple[Tree, Array]:
    """A copy of the tree with stand-ins added, and where each node's own values go in it.

    A stand-in lies beneath the nearest node that is kept, and in the same part of wall time.
    """
    is_kept, is_mpi = np.isin(np.arange(len(tree)), kept), code_kinds.in_mpi(tree)
    grown, _ = tree.rewritten(Tree.child)
    moved, anchors = [ROOT], [ROOT]
    for node, parent, site in tree.below_root():
        if is_kept[node]:
            place = anchor = node
        elif site.kind == CONTEXT:
            place = anchor = grown.context(moved[parent])
        elif site.group == "cause":
            place = anchor = grown.child(moved[parent], site)
        else:
            is_kernel = site.group == "kernel" or site.function == "[kernel]"
            stand_in = Site(
                site.kind if site.kind in (TIMER, *WAITS) else SAMPLE,
                "kernel" if is_kernel else "note",
                OTHER_TIMERS if site.kind == TIMER else OTHER_PATHS,
                module="libmpi.so" if is_mpi[node] else None,
            )
            place, anchor = grown.child(anchors[parent], stand_in), anchors[parent]
        moved.append(place)
        anchors.append(anchor)
    return grown, np.array(moved)
