"""Two OpenMP threads are bound to one CPU. The cure gives each its own."""

from dataclasses import replace

from benchmarks.planted.case import Planted, Setup, usable_cpus

_PROBLEM = Setup(
    source="oversubscription.c",
    flags=("-O2", "-g", "-fopenmp"),
    launcher=("taskset", "-c", usable_cpus(1)),
    environment={"OMP_PROC_BIND": "true"},
)

CASE = Planted(
    code="oversubscription",
    problem=_PROBLEM,
    cured=replace(_PROBLEM, launcher=("taskset", "-c", usable_cpus(2))),
    function=None,
)
