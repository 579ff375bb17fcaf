"""What it costs that the runtime finds Python's lines, for an MPI call and for the heap."""

from benchmarks import common

_SCRIPT = ["/usr/bin/python3", str(common.HERE / "inputs/call_sites.py")]
_OURS = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "--backend", "perf"]
# The script's argument, and our options.
_CASES = {
    "`Get_rank()` of mpi4py": ("mpi", []),
    "an allocation and its free, 10 frames deep": ("heap", ["--memory"]),
}


def _row(name: str, argument: str, options: list[str]) -> list[str]:
    prefixes = {
        "plain": [],
        "native": [*_OURS, *options, "--no-python", "--"],
        "python": [*_OURS, *options, "--"],
    }
    times = common.interleaved(
        prefixes, lambda prefix: float(common.record(prefix, [*_SCRIPT, argument])), 3
    )
    return [name, *(common.spread(each, 0) for each in times.values())]


def measure() -> common.Rows:
    heading = ["Nanoseconds of", "Plain", "With `--no-python`", "With Python's lines"]
    return [heading, *(_row(name, *case) for name, case in _CASES.items())]
