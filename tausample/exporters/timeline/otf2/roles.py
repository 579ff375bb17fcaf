"""What OTF2 calls each kind of region. The names are the ends of its constants'."""

import re

from tausample.catalog.groups import Group
from tausample.profile.tree import TIMER, Site

# By a timer's group; the first that is found in its name counts.
_ROLES = {
    "mpi": {
        "FILE_IO": "_File_i?(read|write)",
        "FILE_IO_METADATA": "_File_",
        "BARRIER": "_I?[Bb]arrier",
        "RMA": "^MPI_(Win_|(Put|Get|Rput|Rget)(_c)?$|Fetch_and|Compare_and)|[Aa]ccumulate",
        "COLL_ALL2ALL": "[Aa]ll(reduce|gather|toall)|[Rr]educe_scatter",
        "COLL_ONE2ALL": "_I?([Bb]cast|[Ss]catter)",
        "COLL_ALL2ONE": "_I?([Gg]ather|[Rr]educe(?!_local))",
        "COLL_OTHER": "[Ss]can",
        "POINT2POINT": "[Ss]end|[Rr]ecv|[Pp]robe|_(Wait|Test|Start)(all|any|some)?$",
    },
    "shmem": {
        "BARRIER": "_(barrier|sync)",
        "COLL_ALL2ALL": "_(to_all|reduce|f?collect|alltoall)",
        "COLL_ONE2ALL": "_broadcast",
        "REALLOCATE": "realloc",
        "ALLOCATE": "alloc|align",
        "DEALLOCATE": "free",
        "FUNCTION": "info|team|accessible",
        "RMA": "put|get|_[pg]$|atomic|fetch|inc|add|set|swap|fence|quiet|wait|test|lock",
    },
    "openmp": {
        "PARALLEL": "^OpenMP_(Parallel_Region|Implicit_Task)",
        "IMPLICIT_BARRIER": "^OpenMP_Sync_Region_Barrier_(Impl|Teams)",
        "BARRIER": "^OpenMP_Sync_Region_Barrier",
        "TASK_WAIT": "^OpenMP_Sync_Region_Task",
        "TASK": "^OpenMP_Task",
        "LOOP": "^OpenMP_Work_(Loop|Taskloop|Distribute)",
        "SECTIONS": "^OpenMP_Work_Sections",
        "SINGLE": "^OpenMP_Work_Single",
        "WORKSHARE": "^OpenMP_Work_",
        "CRITICAL": "^OpenMP_Mutex_Waiting_Critical",
        "ATOMIC": "^OpenMP_Mutex_Waiting_Atomic",
        "ORDERED": "^OpenMP_Mutex_Waiting_Ordered",
    },
}


def paradigm(site: Site) -> str:
    """Returns the paradigm of a node's region, such as "MPI"."""
    if site.kind == TIMER or site.group == Group.CAUSE:
        return site.traits.otf2_paradigm
    return "SAMPLING"


def role(site: Site) -> str:
    """Returns the role of a node's region, such as "BARRIER"."""
    patterns = _ROLES.get(site.group, {}).items()
    found = (name for name, pattern in patterns if re.search(pattern, site.function or ""))
    return next(found, site.traits.otf2_role)
