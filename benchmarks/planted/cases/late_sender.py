"""A rank sends only after work that the message does not need."""

from benchmarks.planted.case import TWO_RANKS, Planted, Setup

_PROBLEM = Setup(source="late_sender.c", compiler="mpicc.openmpi", launcher=TWO_RANKS)
CASE = Planted(
    code="late_sender",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-DCURED"),
    function="update_interior",
    line_mark="the cause",
    ranks=(0,),
)
