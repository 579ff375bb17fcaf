"""Pure Python work in two threads."""

from dataclasses import replace

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(source="gil_contention.py", launcher=("/usr/bin/python3",))
CASE = Planted(
    code="gil_contention",
    problem=_PROBLEM,
    cured=replace(_PROBLEM, arguments=("processes",)),
    function="scramble",
    line_mark="the cause",
)
