"""What OTF2 calls each kind of region. The names are the ends of its constants'."""

import re

from tausample.profile.tree import TIMER, Site

_PARADIGMS = {
    "mpi": "MPI",
    "shmem": "SHMEM",
    "openmp": "OPENMP",
    "manual": "USER",
    "phase": "USER",
    "function": "COMPILER",
    "note": "MEASUREMENT_SYSTEM",
}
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
_OTHER_ROLES = {
    "manual": "CODE",
    "phase": "CODE",
    "library": "WRAPPER",
    "loop": "LOOP",
    "note": "ARTIFICIAL",
    "cause": "ARTIFICIAL",
}


def paradigm(site: Site) -> str:
    if site.kind == TIMER or site.group == "cause":
        return _PARADIGMS.get(site.group, "NONE")
    return "SAMPLING"


def role(site: Site) -> str:
    patterns = _ROLES.get(site.group, {}).items()
    found = (name for name, pattern in patterns if re.search(pattern, site.function or ""))
    return next(found, _OTHER_ROLES.get(site.group, "FUNCTION"))
