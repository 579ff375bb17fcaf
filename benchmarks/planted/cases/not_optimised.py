"""A stencil that was built with -O0."""

from dataclasses import replace

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(source="not_optimised.c", flags=("-O0", "-g"))
CASE = Planted(
    code="not_optimised",
    problem=_PROBLEM,
    cured=replace(_PROBLEM, flags=("-O2", "-g")),
    function="relax",
    line_mark="the cause",
)
