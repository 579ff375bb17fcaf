"""A region whose slow thread changes at each step, under LLVM's runtime, with sleeping waiters."""

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(
    source="thread_imbalance.c",
    compiler="clang",
    flags=("-O2", "-g", "-fopenmp", "-DROTATING"),
    environment={"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"},
)
CASE = Planted(
    code="thread_imbalance",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-DCURED"),
    function="react",
    line_mark="the cause",
)
