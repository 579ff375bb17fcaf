"""Undoes what tausample's export has changed in order to follow TAU."""

from collections.abc import Sequence

import numpy as np

from tausample.analysis.rules.hot_spots import is_kernel_estimate
from tausample.catalog import estimates, openmp, tau_marks, tau_nodes
from tausample.catalog.groups import Group
from tausample.columns.tables import Array, Table
from tausample.loaders.tau.numbers import Thread
from tausample.profile.measurements import EventName
from tausample.profile.tree import CONTEXT, SAMPLE, Site, Tree


def with_true_peers(events: list[EventName], metadata: dict[str, str]) -> list[EventName]:
    """Returns the events with their peers as ranks, if the export has named them as its nodes."""
    ranks = tau_nodes.ranks_in_mark(metadata.get(tau_marks.RANKS_OF_NODES, ""))
    return [each._replace(type=tau_nodes.with_peer_as_rank(each.type, ranks)) for each in events]


def true_calls(rows: Table, tree: Tree, threads: Sequence[Thread]) -> Array:
    """Returns the rows' calls, without the one that each estimate has for pprof."""
    is_kernel = [site.kind == SAMPLE and is_kernel_estimate(site) for site in tree.sites]
    is_marked = [tau_marks.KERNEL_ESTIMATED in thread.metadata for thread in threads]
    is_estimate = np.array(is_kernel)[rows["node"]] & np.array(is_marked)[rows["thread"]]
    is_by_routine = [site.kind == SAMPLE and estimates.is_row(site.function) for site in tree.sites]
    is_estimate |= np.array(is_by_routine)[rows["node"]]
    return np.where(is_estimate, 0, rows["calls"])


def estimated_frames(tree: Tree, metadata: dict[str, str]) -> frozenset[Site]:
    """The export says only that some Python frames are estimates, so all are taken for such."""
    sites = tree.sites if tau_marks.PYTHON_ESTIMATED in metadata else ()
    return frozenset(site for site in sites if site.group == Group.PYTHON)


def name_implicit_tasks(tree: Tree) -> Tree:
    """Returns a tree with the same node ids, whose implicit tasks are named after their regions."""
    named = Tree()
    named.parents = list(tree.parents)
    for _, parent, site in tree.below_root():
        above = named.sites[parent]
        kind, _, function = (above.function or "").partition(" ")
        outer_kind = openmp.IMPLICIT_TASK if site.kind == CONTEXT else openmp.PARALLEL_REGION
        if site.function == openmp.IMPLICIT_TASK and kind == outer_kind:
            name = f"{openmp.IMPLICIT_TASK} {function}".rstrip()
            named.sites.append(
                site._replace(function=name, file=above.file, line=above.line, module=above.module)
            )
        else:
            named.sites.append(site)
    return named
