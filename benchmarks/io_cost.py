"""What --io adds to small calls, and what watching for crashes adds to a signal."""

import subprocess

from benchmarks import common

_OURS = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "--backend", "bpf"]
_WITHOUT_BPF = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "--backend", "perf"]
_PROFILERS = {
    "no profiler": [],
    "tausample": [*_OURS, "--"],
    "tausample --io": [*_OURS, "--io", "--"],
    "tausample, perf backend": [*_WITHOUT_BPF, "--"],
    "tausample --io, perf backend": [*_WITHOUT_BPF, "--io", "--"],
    "strace -c": ["strace", "-c", "-o", str(common.OUTPUT)],
}


def _outside(prefix: list[str], loop: str) -> float:
    """The loop runs beside a recording of a program that only waits."""
    common.record([], ["true"])
    pipe, waits = subprocess.PIPE, ["sh", "-c", "echo; read line"]
    with subprocess.Popen([*prefix, *waits], stdin=pipe, stdout=pipe, stderr=pipe) as target:
        assert target.stdout
        target.stdout.readline()
        cost = float(common.run(["./loops", loop]))
        target.communicate(b"\n")
    return cost


def measure() -> common.Rows:
    common.run(["gcc", "-O2", str(common.HERE / "io_loops.c"), "-o", "loops"])
    columns = [
        common.interleaved(_PROFILERS, cost)
        for cost in (
            lambda prefix: float(common.record(prefix, ["./loops", "write"])),
            lambda prefix: float(common.record(prefix, ["./loops", "fwrite"])),
            lambda prefix: float(common.record(prefix, ["./loops", "open"])),
            lambda prefix: _outside(prefix, "write"),
            lambda prefix: _outside(prefix, "signal"),
        )
    ]
    traced = ["Write of 8 bytes", "fwrite of 8 bytes", "Open, write and close"]
    return [
        ["Profiler", *traced, "Untraced write", "Untraced signal"],
        *([name, *(common.spread(costs[name], 0) for costs in columns)] for name in _PROFILERS),
    ]
