"""Tells the functions and libraries of MPI and OpenSHMEM by their names."""

import functools
import os
import re

from tausample.catalog.groups import Group

_FUNCTIONS = {
    # The second form is Fortran's.
    Group.MPI: re.compile(r"P?MPIX?_[A-Z]\w*|p?mpi_\w+_"),
    Group.SHMEM: re.compile(r"p?shmem_\w+"),
}
_STARTER = re.compile(r"MPI_(Init(_thread)?|Session_init)|shmem_init(_thread)?|start_pes")
_API_LIBRARY = re.compile(r"lib(mpi((ch|cxx|fort|_)\w*)?|oshmem|sma)[.-]")
# Open MPI's support libraries and its `mca_` components count as MPI itself.
_SUPPORT_LIBRARY = re.compile(r"libopen-(pal|rte)[.-]|mca_")


@functools.lru_cache(1 << 14)
def api_of_function(name: str) -> Group | None:
    """Returns MPI or SHMEM for a function of that interface, and None for any other.

    The name must be one of user space: Linux has functions that begin with `shmem_` too.
    """
    return next((api for api, form in _FUNCTIONS.items() if form.fullmatch(name)), None)


def ends_library(function: str) -> bool:
    """Whether a timer's name is that of a function that ends MPI or OpenSHMEM."""
    return function in ("MPI_Finalize", "MPI_Session_finalize", "shmem_finalize")


def starts_library(function: str) -> bool:
    """Whether a timer's name is that of a function that starts MPI or OpenSHMEM."""
    return bool(_STARTER.fullmatch(function))


def public_name(function: str) -> str:
    """Returns the name by which programs call such a function: MPI_Send for PMPI_Send."""
    return function[1:] if function.startswith(("P", "p")) else function


def is_api_library(module: str) -> bool:
    """Whether the file at this path is one that programs link with, to call MPI or OpenSHMEM.

    Launchers and their tools load the rest of an implementation, but none of these.
    """
    return bool(_API_LIBRARY.match(os.path.basename(module)))


@functools.cache
def is_library(module: str) -> bool:
    """Whether the file at this path is part of an MPI or OpenSHMEM implementation."""
    return is_api_library(module) or bool(_SUPPORT_LIBRARY.match(os.path.basename(module)))
