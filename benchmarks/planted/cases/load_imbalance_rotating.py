"""The ranks have the extra work in turn, so their totals are equal."""

from benchmarks.planted.case import TWO_RANKS, Planted, Setup

_PROBLEM = Setup(
    source="load_imbalance.c", compiler="mpicc.openmpi", launcher=TWO_RANKS
).with_flags("-DROTATING")
CASE = Planted(
    code="load_imbalance",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-DCURED"),
    function="assemble",
    line_mark="the cause",
    ranks=(0, 1),
)
