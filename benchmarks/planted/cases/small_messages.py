"""Two ranks exchange a row one number at a time."""

from benchmarks.planted.case import TWO_RANKS, Planted, Setup

_PROBLEM = Setup(source="small_messages.c", compiler="mpicc.openmpi", launcher=TWO_RANKS)
CASE = Planted(
    code="small_messages",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-DCURED"),
    function="exchange_row",
    line_mark="the cause",
    ranks=(0, 1),
)
