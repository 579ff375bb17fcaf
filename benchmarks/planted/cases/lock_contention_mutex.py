"""Work under a std::mutex, with waits too short for the perf backend to read them all."""

from benchmarks.planted.case import Planted, Setup

_PROBLEM = Setup(
    source="lock_contention_mutex.cpp",
    compiler="g++",
    flags=("-O2", "-g", "-pthread"),
    arguments=("500000",),
)
CASE = Planted(
    code="lock_contention",
    problem=_PROBLEM,
    cured=_PROBLEM.with_flags("-DCURED"),
    function="deposit(long, long)",
    line_mark="the cause",
    backends=("perf", "bpf"),
)
