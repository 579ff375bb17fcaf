"""Whose code each node of the tree is, and which part of wall time it counts towards."""

import functools
import os
import re

import numpy as np

from tausample.profile import split
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CONTEXT, SAMPLE, WAITS, Site, Tree
from tausample.tables import Array

OWNERS = ("user", "library", "MPI", "kernel")
PARTS = ("compute", "MPI", "kernel", "blocked", "preempted")
NO_PART = len(PARTS)

_MPI_LIBRARY = re.compile(r"lib(mpi|mpich\w*|mpi_\w+|mpifort\w*|mpicxx|oshmem)[.-]")
_SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/", "/opt/", "[")


@functools.cache
def _is_mpi_library(module: str | None) -> bool:
    return bool(_MPI_LIBRARY.match(os.path.basename(module or "")))


def _is_mpi(site: Site) -> bool:
    """By name too, for a library that is linked statically."""
    is_named = (site.function or "").startswith(("MPI_", "PMPI_"))
    return is_named or site.group in ("mpi", "shmem") or _is_mpi_library(site.module)


def is_kernel(site: Site) -> bool:
    return site.group == "kernel" or site.function == "[kernel]"


def in_mpi(tree: Tree) -> Array:
    """Marks MPI's and OpenSHMEM's calls and frames, and all that lies beneath them."""
    marks = [False]
    for _, parent, site in tree.below_root():
        marks.append(marks[parent] or _is_mpi(site))
    return np.array(marks)


def owners(data: Measurements) -> Array:
    """For each node, an index in OWNERS. A library that MPI calls counts as MPI."""
    programs, sites, found = set(data.threads["executable"]), data.tree.sites, ["user"]
    for _, parent, site in data.tree.below_root():
        is_installed = (site.module or "").startswith(_SYSTEM_FOLDERS)
        is_library = site.group == "library" or (is_installed and site.module not in programs)
        # The stack beneath a timer begins again at main.
        begins_stack = sites[parent].kind == CONTEXT or sites[parent].group == "cause"
        is_called_by_mpi = found[parent] == "MPI" and not begins_stack
        if is_kernel(site):
            found.append("kernel")
        elif _is_mpi(site) or (is_called_by_mpi and (is_library or site.group == "note")):
            found.append("MPI")
        else:
            found.append("library" if is_library else "user")
    return np.array(list(map(OWNERS.index, found)))


def splits_by_samples(data: Measurements) -> bool:
    """Otherwise a timer ran for as long as it did not wait.

    TAU's samples add nothing to its timers here: they know no kernel, and miss MPI's start and end.
    """
    is_telling = data.tree.is_kind(SAMPLE, *WAITS)
    if not data.has_waits:
        is_telling &= np.array(list(map(is_kernel, data.tree.sites)))
    return bool(data.has_clock_samples and is_telling[data.rows["node"]].any())


def parts(data: Measurements) -> tuple[Array, Array]:
    """For each node, the part that its own time is added to, and the one that it is taken from.

    This is the text report's split, with its user time divided into compute and MPI.
    """
    tree = data.tree
    weights, is_mpi = split.weights_of(tree, splits_by_samples(data)), in_mpi(tree)

    def part(is_counted: Array, counts_as_mpi: Array) -> Array:
        found = is_counted.argmax(axis=1)
        return np.where(is_counted.any(axis=1), np.where(found, found + 1, counts_as_mpi), NO_PART)

    return part(weights > 0, is_mpi), part(weights < 0, is_mpi[tree.timers()])
