"""Says whose code each node of the tree is, and which part of wall time it counts towards."""

import functools

import numpy as np

from tausample.analysis import split, user_code
from tausample.analysis.rules import mpi_names
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CONTEXT, SAMPLE, TIMER, Site, Tree

OWNERS = ("user", "library", "MPI", "kernel")


def is_mpi_call(site: Site) -> bool:
    """Whether this is the timer of one of MPI's or OpenSHMEM's functions."""
    return site.kind == TIMER and site.traits.api is not None


def _is_mpi(site: Site) -> bool:
    """Whether this is MPI's timer or code. Names count too, for a statically linked library."""
    if site.group == Group.PYTHON:
        return False
    if site.traits.api or mpi_names.is_library(site.module or ""):
        return True
    return not split.is_kernel(site) and bool(mpi_names.api_of_function(site.function or ""))


def in_mpi(tree: Tree) -> Array:
    """Marks MPI's and OpenSHMEM's calls and frames, and all that lies beneath them."""
    marks = [False]
    for _, parent, site in tree.below_root():
        marks.append(marks[parent] or _is_mpi(site))
    return np.array(marks)


def _is_library(own_binaries: set[str], site: Site) -> bool:
    """Whether this is a library's code or timer, by the rules of `user_code`."""
    if site.group in user_code.CODE_GROUPS:
        return not user_code.is_users_label(own_binaries, site)
    return site.group == Group.LIBRARY or bool(site.module and site.module not in own_binaries)


def owners(data: Measurements) -> Array:
    """For each node, an index in OWNERS. A library that MPI calls counts as MPI."""
    sites, found = data.tree.sites, ["user"]
    is_librarys = functools.cache(functools.partial(_is_library, user_code.binaries(data)))
    for _, parent, site in data.tree.below_root():
        is_library = is_librarys(site)
        # The stack beneath a timer begins again at main.
        begins_stack = sites[parent].kind == CONTEXT or sites[parent].group == Group.CAUSE
        is_called_by_mpi = found[parent] == "MPI" and not begins_stack
        if split.is_kernel(site):
            found.append("kernel")
        elif _is_mpi(site) or (is_called_by_mpi and (is_library or site.group == Group.NOTE)):
            found.append("MPI")
        else:
            found.append("library" if is_library else "user")
    return np.array(list(map(OWNERS.index, found)))


def colour(site: Site, owner: str) -> str:
    """Returns the name of a frame's colour in a flame graph, in which Python has its own two."""
    if site.group != Group.PYTHON:
        return owner
    return "Python" if owner == "user" else "Python library"


def splits_by_samples(data: Measurements) -> bool:
    """Whether samples tell compute, MPI and kernel time apart. Otherwise only timers do.

    TAU's samples add nothing to its timers here: they know no kernel, and miss MPI's start and end.
    """
    if data.has_waits or not data.has_clock_samples:
        return data.has_clock_samples
    in_kernel = data.tree.is_kind(SAMPLE) & np.array(list(map(split.is_kernel, data.tree.sites)))
    return bool(in_kernel[data.rows["node"]].any())
