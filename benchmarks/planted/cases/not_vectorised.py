"""A loop over arrays that the compiler was told not to vectorise."""

from dataclasses import replace

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(source="not_vectorised.c", flags=("-O2", "-g", "-fno-tree-vectorize"))
CASE = Planted(
    code="not_vectorised",
    problem=_PROBLEM,
    cured=replace(_PROBLEM, flags=("-O3", "-g", "-march=native")),
    function="evaluate",
    line_mark="the cause",
)
