"""What an empty OpenMP construct takes, with and without tausample."""

import functools

from benchmarks import common

# By label: the construct, the threads, and the extra frames above it.
_CASES = {
    "region, 1 thread": ("region", 1, 0),
    "region, 1 thread, 50 more callers": ("region", 1, 50),
    "region, 2 threads": ("region", 2, 0),
    "barrier, 2 threads": ("barrier", 2, 0),
    "lock, 1 thread": ("lock", 1, 0),
    "task, 1 thread": ("task", 1, 0),
}


def _nanoseconds(command: list[str], prefix: list[str]) -> float:
    cost = float(common.record(prefix, command))
    if prefix and not common.our_facts()["timer_calls"].get("OpenMP_Parallel_Region"):
        raise SystemExit(f"{' '.join(command)} was not timed.")
    return cost


def measure() -> common.Rows:
    ours = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "--backend"]
    prefixes = {"plain": [], "tausample": [*ours, "bpf"], "perf backend": [*ours, "perf"]}
    rows = [["Nanoseconds", *prefixes]]
    for runtime, compiler in (("libgomp", "gcc"), ("libomp", "clang")):
        common.run([compiler, "-O2", "-fopenmp", str(common.HERE / "regions.c"), "-o", runtime])
        for label, (construct, threads, frames) in _CASES.items():
            command = ["env", f"OMP_NUM_THREADS={threads}", f"./{runtime}", construct, str(frames)]
            costs = common.interleaved(prefixes, functools.partial(_nanoseconds, command), 3)
            rows.append([f"{runtime}: {label}", *(common.spread(c, 0) for c in costs.values())])
    return rows
