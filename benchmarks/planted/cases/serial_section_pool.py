"""A loop that the main thread runs while a pool of pthreads idles."""

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(source="serial_section_pool.c", flags=("-O2", "-g", "-pthread"))
CASE = Planted(
    code="serial_section",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-DCURED"),
    function="update_boundary",
    line_mark="the cause",
)
