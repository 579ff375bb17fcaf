"""Work inside an OpenMP critical section."""

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(
    source="lock_contention.c",
    flags=("-O2", "-g", "-fopenmp"),
    environment={"OMP_NUM_THREADS": "2"},
)
CASE = Planted(
    code="lock_contention",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-DCURED"),
    function="deposit",
    line_mark="the cause",
)
