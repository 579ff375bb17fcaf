"""Says which parallel region each node of the tree lies in, and what a thread does there."""

import enum
from dataclasses import dataclass

import numpy as np

from tausample.catalog import openmp
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.profile.tree import TIMER, Site, Tree

OUTSIDE = 0  # the number that stands for no region


class Role(enum.IntEnum):
    """What a thread does while a timer is its innermost."""

    WORK = 0
    FORK = 1  # the runtime starts or ends a region
    BARRIER = 2  # it waits for the other threads, or for tasks
    LOCK = 3
    MPI = 4


@dataclass(frozen=True, kw_only=True)
class Constructs:
    """The regions of a tree. A nested region counts as a part of the outermost."""

    regions: list[Site]  # by number; that of OUTSIDE is the root's
    kind: Array  # by node; see `kind_of`
    # These are by node too, and a sample or wait has the values of its timer.
    region: Array
    role: Array


def kind_of(site: Site) -> str:
    """Returns TAU's name for an OpenMP timer, without its function; empty for any other label."""
    is_construct = site.kind == TIMER and site.group == Group.OPENMP
    return (site.function or "").partition(" ")[0] if is_construct else ""


def code_of(site: Site) -> Site:
    """Returns a label for the code of an OpenMP timer: the function and line of its construct."""
    function = (site.function or "").partition(" ")[2] or None
    return Site(TIMER, Group.FUNCTION, function, site.file, site.line, site.module)


def _role(site: Site, outer: Role) -> Role:
    kind = kind_of(site)
    if site.traits.api or outer == Role.MPI:
        return Role.MPI
    if site.group == Group.KERNEL:
        return outer
    if kind.startswith(openmp.SYNC_PREFIX):
        return Role.BARRIER
    if kind.startswith(openmp.MUTEX_PREFIX):
        return Role.LOCK
    return Role.FORK if kind == openmp.PARALLEL_REGION else Role.WORK


def has_regions(tree: Tree) -> bool:
    """Whether any parallel region was timed."""
    return any(
        kind_of(site) == openmp.PARALLEL_REGION for site in tree.sites if site.group == Group.OPENMP
    )


def of_tree(tree: Tree) -> Constructs:
    """Numbers the regions by their place in the source, whatever path leads to them."""
    numbers = {tree.sites[0]: OUTSIDE}
    region, role = [OUTSIDE], [Role.WORK]
    for _, parent, site in tree.below_root():
        is_timer = site.kind == TIMER
        if is_timer and region[parent] == OUTSIDE and kind_of(site) == openmp.PARALLEL_REGION:
            region.append(numbers.setdefault(site, len(numbers)))
        else:
            region.append(region[parent])
        role.append(_role(site, role[parent]) if is_timer else role[parent])
    kind = np.array([kind_of(site) if site.group == Group.OPENMP else "" for site in tree.sites])
    return Constructs(
        regions=list(numbers), kind=kind, region=np.array(region), role=np.array(role, int)
    )
