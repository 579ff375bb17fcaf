"""Says what a thread is doing at each node of the tree: its own work, MPI, OpenMP or I/O."""

import enum
import functools
import os
import re

import numpy as np

from tausample.analysis import code_kinds, support_code
from tausample.analysis.rules import mpi_names
from tausample.catalog.groups import Group
from tausample.catalog.openmp import PARALLEL_REGION
from tausample.columns.tables import Array
from tausample.profile.tree import CONTEXT, TIMER, Site, Tree


class Activity(enum.IntEnum):
    """What a node's own time is spent on."""

    WORK = 0
    MPI = 1  # or OpenSHMEM
    MPI_INIT = 2
    MPI_FINALIZE = 3
    OPENMP = 4  # the runtime's barriers, locks and starts of regions
    IO = 5
    MPI_IO = 6


OF_MPI = (Activity.MPI, Activity.MPI_INIT, Activity.MPI_FINALIZE, Activity.MPI_IO)
ANY_IO = "[I/O]"  # the module of a label that stands for several paths, which all do I/O
_OPENMP_OVERHEAD = (PARALLEL_REGION, "OpenMP_Sync_Region", "OpenMP_Mutex_Waiting")
_SYSTEM_CALL = r"p?(read|write)(v2?|64)?|f(data)?sync|open(at)?(64)?|close|sendfile(64)?"
_IO_IN_KERNEL = re.compile(rf"(__x64_|k)?sys_({_SYSTEM_CALL})")
_IO_IN_LIBRARY = re.compile(
    rf"_*(GI_+)?(libc_|IO_(new_)?)?({_SYSTEM_CALL}|f(read|write|open|close|flush|puts|gets)(64)?"
    r"|v?f?printf(_chk|_internal)?|(isoc\d+_)?fscanf|puts|getline)"
    r"|_gfortran_(st_(read|write|open|close)|transfer_)\w*|for_(read|write)_\w+"
    r"|H5[DFA](read|write|open2?|create2?|close|flush)|nc(mpi)?_(put|get)_var\w*"
)
_IO_LIBRARY = re.compile(r"lib(c|pthread|gfortran|ifcore\w*|hdf5\w*|p?netcdf\w*)[.-]")


def _of_mpi(site: Site) -> Activity:
    name = mpi_names.public_name(site.function or "")
    if mpi_names.starts_library(name):
        return Activity.MPI_INIT
    if name.startswith("MPI_File_"):
        return Activity.MPI_IO
    return Activity.MPI_FINALIZE if mpi_names.ends_library(name) else Activity.MPI


def _is_io(site: Site) -> bool:
    if site.module == ANY_IO:
        return True
    if site.group == Group.KERNEL:
        return bool(_IO_IN_KERNEL.fullmatch(site.function or ""))
    if site.group == Group.CAUSE:
        return site.function == "I/O"
    is_library = site.group == Group.LIBRARY or _IO_LIBRARY.match(
        os.path.basename(site.module or "")
    )
    return bool(is_library and _IO_IN_LIBRARY.fullmatch(site.function or ""))


def _begun_by(site: Site) -> Activity | None:
    """Returns the activity that a timer or frame enters, if its label tells of one."""
    function = site.function or ""
    if site.group == Group.PYTHON:
        return None
    if site.group == Group.OPENMP:
        return Activity.OPENMP if function.startswith(_OPENMP_OVERHEAD) else Activity.WORK
    if support_code.is_openmp_library(site.module or ""):
        return Activity.OPENMP
    if support_code.is_openmp_function(function):
        return Activity.OPENMP
    return Activity.IO if _is_io(site) else None


def of_nodes(tree: Tree) -> Array:
    """Returns each node's Activity. That of a sample or wait is its timer's, or its stack's."""
    in_mpi, begun_by = code_kinds.in_mpi(tree), functools.cache(_begun_by)
    of_mpi, found = functools.cache(_of_mpi), [Activity.WORK]
    for node, parent, site in tree.below_root():
        above = found[parent]
        if in_mpi[node]:
            found.append(above if above in OF_MPI and above != Activity.MPI else of_mpi(site))
        elif site.kind == CONTEXT:
            found.append(above)
        elif (begun := begun_by(site)) is not None:
            found.append(begun)
        elif site.kind == TIMER and site.group != Group.KERNEL:
            found.append(Activity.WORK)
        else:
            found.append(above)
    return np.array(found)
