"""A vectorised loop that was built for the first x86-64 processors. It needs one with AVX2."""

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(source="not_vectorised.c", flags=("-O3", "-g"))
CASE = Planted(
    code="not_optimised",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-march=native"),
    function="evaluate",
    line_mark="the cause",
)
