"""What timing MPI and OpenSHMEM costs with the defaults: call sites, sizes, matrix and sampling."""

import os
import statistics

from benchmarks import common

_OURS = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "--"]
_MPICH = ["mpirun.mpich", "-iface", "lo", "-bind-to", "core", "-np", "2"]
_OSHRUN = ["oshrun", "--oversubscribe", "--mca", "memory", "^patcher", "-np", "2"]
# The compiler, the program, the launcher, and a function with its number of calls.
_CASES = {
    "Open MPI, 8 bytes one way": ("mpicc.openmpi", "ping_pong", common.MPIRUN, "MPI_Send", 400_000),
    "MPICH, 8 bytes one way": ("mpicc.mpich", "ping_pong", _MPICH, "MPI_Send", 400_000),
    "OpenSHMEM, a solver's step": ("oshcc", "plate", _OSHRUN, "shmem_double_put", 96_000),
}


def _row(name: str) -> list[str]:
    compiler, program, launcher, function, calls = _CASES[name]
    common.run([compiler, "-O2", "-g", str(common.HERE / f"{program}.c"), "-o", program, "-lm"])
    within_runs: list[float] = []

    def once(prefix: list[str]) -> float:
        time, *direct = map(float, common.record(prefix, [*launcher, f"./{program}"]).split())
        if prefix and common.our_facts()["timer_calls"][function] != calls:
            raise SystemExit(f"{name}: not every call was counted.")
        within_runs.extend(time / each for each in direct if prefix)
        return time

    plain, ours = common.interleaved({"plain": [], "ours": _OURS}, once, 15).values()
    ratios = [f"{of(ours) / of(plain):.3f}" for of in (statistics.median, min)]
    within = common.spread(within_runs, 2) if within_runs else "-"
    return [name, common.spread(plain, 0), common.spread(ours, 0), *ratios, within]


def measure() -> common.Rows:
    os.environ["UCX_TLS"] = "self,sm"
    ratios = ["Ratio of medians", "of fastest turns", "within a run"]
    return [["Program", "Plain, ns", "Profiled, ns", *ratios], *map(_row, _CASES)]
