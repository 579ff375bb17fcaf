"""What recording adds to a system call and to a context switch, in the target and outside it."""

import shlex
import statistics
import subprocess

from benchmarks import common

_OURS = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "--backend"]
_PERF_TRACE = shlex.join(["perf", "trace", "-s", "-o", str(common.OUTPUT), "--"])
_PROFILERS = {
    "no profiler": [],
    "tausample": [*_OURS, "bpf", "--"],
    "tausample --kernel": [*_OURS, "bpf", "--kernel", "--"],
    "tausample, perf backend": [*_OURS, "perf", "--"],
    # It needs tracefs mounted, which it gets in a mount namespace of its own.
    "perf trace -s": [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec {_PERF_TRACE} "$@"',
        "sh",
    ],
    "perf record --switch-events": [
        "perf",
        "record",
        "-q",
        "-N",
        "-o",
        str(common.OUTPUT),
        "-e",
        "cpu-clock",
        "-F",
        "293",
        "--switch-events",
        "--",
    ],
}
_ROUNDS = 9


def _outside(prefix: list[str]) -> float:
    """The loop runs beside a recording of a program that only waits."""
    common.record([], ["true"])
    pipe, waits = subprocess.PIPE, ["sh", "-c", "echo; read line"]
    with subprocess.Popen([*prefix, *waits], stdin=pipe, stdout=pipe, stderr=pipe) as target:
        assert target.stdout
        target.stdout.readline()
        cost = float(common.run(["./loops", "call"]))
        target.communicate(b"\n")
    return cost


def measure() -> common.Rows:
    common.run(["gcc", "-O2", "-pthread", str(common.HERE / "kernel_loops.c"), "-o", "loops"])
    columns = [
        common.interleaved(_PROFILERS, cost, _ROUNDS)
        for cost in (
            lambda prefix: float(common.record(prefix, ["./loops", "call"])),
            lambda prefix: float(common.record(prefix, ["./loops", "switch"])),
            _outside,
        )
    ]

    def cell(costs: dict[str, list[float]], name: str) -> str:
        added = statistics.median(costs[name]) - statistics.median(costs["no profiler"])
        spread = common.spread(costs[name], 0)
        return spread if name == "no profiler" else f"{spread}, {added:+.0f}"

    return [
        ["Profiler", "System call", "Context switch", "Untraced system call"],
        *([name, *(cell(costs, name) for costs in columns)] for name in _PROFILERS),
    ]
