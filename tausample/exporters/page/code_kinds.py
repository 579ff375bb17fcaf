"""Whose code each node of the tree is, and which part of wall time it counts towards."""

import functools
import os
import re

import numpy as np

from tausample.profile import communication, split
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, WAITS, Site, Tree
from tausample.tables import Array

OWNERS = ("user", "library", "MPI", "kernel")
PARTS = ("compute", "MPI", "kernel", "blocked", "preempted")
NO_PART = len(PARTS)

_MPI_LIBRARY = re.compile(r"lib(mpi|mpich\w*|mpi_\w+|mpifort\w*|mpicxx|oshmem)[.-]")
_SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/", "/opt/", "[")


@functools.cache
def _is_mpi_library(module: str | None) -> bool:
    return bool(_MPI_LIBRARY.match(os.path.basename(module or "")))


def in_mpi(tree: Tree) -> Array:
    """Marks MPI's and OpenSHMEM's calls and frames, and all that lies beneath them."""
    marks = [False]
    for _, parent, site in tree.below_root():
        marks.append(marks[parent] or communication.is_call(site) or _is_mpi_library(site.module))
    return np.array(marks)


def owners(data: Measurements) -> Array:
    """For each node, an index in OWNERS."""
    programs = set(data.threads["executable"])

    def owner(site: Site, is_mpi: bool) -> str:
        if site.group == "kernel" or site.function == "[kernel]":
            return "kernel"
        if is_mpi:
            return "MPI"
        is_installed = (site.module or "").startswith(_SYSTEM_FOLDERS)
        is_library = site.group == "library" or (is_installed and site.module not in programs)
        return "library" if is_library else "user"

    names = map(owner, data.tree.sites, in_mpi(data.tree).tolist())
    return np.array(list(map(OWNERS.index, names)))


def splits_by_samples(data: Measurements) -> bool:
    """Otherwise a timer ran for as long as it did not wait."""
    is_sampled = data.tree.is_kind(SAMPLE, *WAITS)[data.rows["node"]].any()
    return bool(data.has_clock_samples and is_sampled)


def parts(data: Measurements) -> tuple[Array, Array]:
    """For each node, the part that its own time is added to, and the one that it is taken from.

    This is the text report's split, with its user time divided into compute and MPI.
    """
    tree = data.tree
    weights, is_mpi = split._weights(tree, splits_by_samples(data)), in_mpi(tree)

    def part(is_counted: Array, counts_as_mpi: Array) -> Array:
        found = is_counted.argmax(axis=1)
        return np.where(is_counted.any(axis=1), np.where(found, found + 1, counts_as_mpi), NO_PART)

    return part(weights > 0, is_mpi), part(weights < 0, is_mpi[tree.timers()])
