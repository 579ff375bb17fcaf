"""A triangular loop in Fortran with a static schedule, under libgomp, with spinning waiters."""

from dataclasses import replace

from benchmarks.planted.case import Planted, Setup

_SPINNING = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "active"}
_PROBLEM = Setup(
    source="thread_imbalance.f90",
    compiler="gfortran",
    flags=("-O2", "-g", "-fopenmp"),
    environment=_SPINNING | {"OMP_SCHEDULE": "static"},
)
CASE = Planted(
    code="thread_imbalance",
    problem=_PROBLEM,
    cured=replace(_PROBLEM, environment=_SPINNING | {"OMP_SCHEDULE": "dynamic"}),
    function="eliminate",
    line_mark="the cause",
)
