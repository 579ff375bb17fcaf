"""A loop that only the main thread runs, between libgomp's regions."""

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(
    source="serial_section.c", flags=("-O2", "-g", "-fopenmp"), environment={"OMP_NUM_THREADS": "2"}
)
CASE = Planted(
    code="serial_section",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-DCURED"),
    function="update_boundary",
    line_mark="the cause",
)
