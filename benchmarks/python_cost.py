"""What profiling takes from a call-heavy script and from a NumPy one, beside py-spy.

Whole runs differ by more than the cost, since the machine's speed drifts. So a script times each of
its short, equal steps, and what those take beyond the median of their neighbours is lost time. That
has interrupts, stops, and the cold caches after them. What a plain run loses is taken off.
"""

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import common
from tausample.sampler.system import procfs

_SCRIPTS = {"calls": "call-heavy", "numpy": "NumPy"}
_TURNS, _WARM_UP_SECONDS, _SECONDS = 5, 0.7, 2.0
_NEIGHBOURS = 15  # steps, which take less time than lies between two samples
_WINDOWS = 20  # in a run. Their median leaves out the spells in which the hypervisor takes the CPU
_PLAIN, _STEPS = "plain", Path("steps")


class _Run(NamedTuple):
    losses: list[float]  # for each window, the lost time as a share of the useful
    own_cpu: float  # of the profiler's processes, as a share of one CPU


def _profilers() -> dict[str, list[str]]:
    """Returns prefixes, each at its default rate. The second shows what the method resolves."""
    ours = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "--backend"]
    prefixes = {
        _PLAIN: [],
        "none": [],
        "tausample": [*ours, "bpf", "--"],
        "tausample, perf backend": [*ours, "perf", "--"],
    }
    if py_spy := shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy"):
        record = [py_spy, "record", "--format", "raw", "-o", str(common.OUTPUT)]
        prefixes |= {"py-spy": [*record, "--"], "py-spy --native": [*record, "--native", "--"]}
    return prefixes


def _cpu_nanoseconds(root: int, script: int) -> dict[int, int]:
    """Returns the CPU time of each thread beneath `root`, but for the script's."""
    tids = (tid for pid, tid, _ in procfs.thread_tree(root) if pid != script)
    lines = {tid: procfs.read(f"/proc/{tid}/task/{tid}/schedstat") for tid in tids}
    return {tid: int(line.split()[0]) for tid, line in lines.items() if line}


def _losses() -> list[float]:
    steps = np.diff(np.fromfile(_STEPS, np.int64))
    blocks = steps[: len(steps) - len(steps) % _NEIGHBOURS].reshape(-1, _NEIGHBOURS)
    return [
        float(window.mean(axis=1).sum() / np.median(window, axis=1).sum() - 1)
        for window in np.array_split(blocks, _WINDOWS)
    ]


def _run(prefix: list[str], kind: str) -> _Run:
    common.remove_output()
    _STEPS.unlink(missing_ok=True)
    script = [sys.executable, str(common.HERE / "python_steps.py"), kind]
    command = [*prefix, *script, str(_WARM_UP_SECONDS), str(_SECONDS), str(_STEPS)]
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, stdout=pipe, stderr=null, text=True) as process:
        assert process.stdout
        pid = next((int(line.split()[1]) for line in process.stdout if line[:4] == "pid "), None)
        if pid is None:
            sys.exit(f"{' '.join(command)} failed.")
        began, before = time.monotonic_ns(), _cpu_nanoseconds(process.pid, pid)
        time.sleep(0.95 * _SECONDS)  # the work at a run's end is no cost to the script
        after, length = _cpu_nanoseconds(process.pid, pid), time.monotonic_ns() - began
        process.stdout.read()
    own = sum(spent - before.get(tid, 0) for tid, spent in after.items())
    return _Run(_losses(), own / length)


def _rows(kind: str) -> common.Rows:
    runs = common.interleaved(_profilers(), lambda prefix: _run(prefix, kind), _TURNS)
    plain = statistics.median(loss for run in runs.pop(_PLAIN) for loss in run.losses)

    def slowdown(run: _Run) -> float:
        return (statistics.median(run.losses) - plain) / (1 + plain)

    return [
        [
            _SCRIPTS[kind],
            name,
            common.spread([100 * slowdown(run) for run in turns], 2),
            common.spread([100 * run.own_cpu for run in turns], 2),
        ]
        for name, turns in runs.items()
    ]


def measure() -> common.Rows:
    heading = ["Script", "Profiler", "Slowdown (%)", "The profiler's own CPU time (% of a core)"]
    return [heading, *(row for kind in _SCRIPTS for row in _rows(kind))]
