"""Four ranks spin on two CPUs. No CPU is free, so the cure is to run two."""

from dataclasses import replace

from benchmarks.planted.case import Planted, Setup, usable_cpus

_MPIRUN = (
    "taskset",
    "-c",
    usable_cpus(2),
    "mpirun.openmpi",
    "--oversubscribe",
    "--bind-to",
    "none",
)
_PROBLEM = Setup(
    source="oversubscription_mpi.c",
    compiler="mpicc.openmpi",
    launcher=(*_MPIRUN, "-np", "4"),
    environment={"OMPI_MCA_mpi_yield_when_idle": "0"},
)

CASE = Planted(
    code="oversubscription",
    problem=_PROBLEM,
    cured=replace(_PROBLEM, launcher=(*_MPIRUN, "-np", "2")),
    function=None,
    ranks=(0, 1, 2, 3),
    backends=(),  # only the benchmark runs it
)
