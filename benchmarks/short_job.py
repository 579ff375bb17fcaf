"""What `run` costs a LAMMPS job of a few seconds on 2 ranks: in all, and within its loop."""

import compileall
import contextlib
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import common

_RATE = 293
_WHOLE_SECONDS, _WHOLE_TURNS = 4, 3
_LOOP_SECONDS, _LOOP_TURNS = 2, 7
_TRIAL_STEPS = 500


class _Run(NamedTuple):
    """In seconds."""

    whole: float
    loop: float  # as LAMMPS prints it
    profiler_in_loop: float  # the CPU time of the profiler's own processes


def _profiler_seconds(pid: int) -> float:
    """Returns the CPU time of a process and its descendants, without mpirun and what that runs."""
    total = 0.0
    with contextlib.suppress(OSError):
        if Path(f"/proc/{pid}/comm").read_text().strip() != common.MPIRUN[0]:
            for task in Path(f"/proc/{pid}/task").iterdir():
                total += int((task / "schedstat").read_text().split()[0]) / 1e9
                total += sum(
                    map(_profiler_seconds, map(int, (task / "children").read_text().split()))
                )
    return total


def _run(command: list[str]) -> _Run:
    common.remove_output()
    start, loop, profiler = time.perf_counter(), 0.0, 0.0
    with (
        open("errors", "w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as job,
    ):
        for line in job.stdout or ():
            if line.split()[:1] == ["Step"]:  # the heading that LAMMPS prints as its loop begins
                profiler = -_profiler_seconds(job.pid)
            elif found := re.match(r"Loop time of (\S+)", line):
                loop, profiler = float(found[1]), profiler + _profiler_seconds(job.pid)
    if job.returncode or not loop:
        sys.exit(f"{' '.join(command)} failed:\n{Path('errors').read_text()}")
    return _Run(time.perf_counter() - start, loop, profiler)


def _turns(steps: int, turns: int) -> dict[str, list[_Run]]:
    prefixes = {"no profiler": [], **common.profilers(_RATE)}
    del prefixes["perf -g"]
    return common.interleaved(prefixes, lambda each: _run(each + common.lammps(steps)), turns)


def _added(values: list[float], plain: list[float]) -> str:
    return common.spread([a - b for a, b in zip(values, plain, strict=True)], 2)


def measure() -> common.Rows:
    # As pip does. Under PYTHONDONTWRITEBYTECODE a checkout would be compiled anew by each run.
    compileall.compile_dir(common.HERE.parent / "tausample", quiet=1)
    (trial,) = _turns(_TRIAL_STEPS, 1)["no profiler"]  # which also warms the caches
    steps_a_second = _TRIAL_STEPS / trial.loop
    in_loop = max(_WHOLE_SECONDS - (trial.whole - trial.loop), _LOOP_SECONDS)
    long = _turns(round(steps_a_second * in_loop), _WHOLE_TURNS)
    short = _turns(round(steps_a_second * _LOOP_SECONDS), _LOOP_TURNS)
    rows = [
        [
            "Profiler",
            "Whole command, seconds",
            "Added",
            "of that outside the loop",
            f"Loop of {_LOOP_SECONDS} s, times plain",
            "fastest turns",
            "Profiler's CPU ms in that loop",
        ]
    ]
    wholes = {name: [each.whole for each in runs] for name, runs in long.items()}
    outside = {name: [each.whole - each.loop for each in runs] for name, runs in long.items()}
    loops = {name: [each.loop for each in runs] for name, runs in short.items()}
    for name, runs in short.items():
        rows.append(
            [
                name,
                common.spread(wholes[name], 2),
                _added(wholes[name], wholes["no profiler"]),
                _added(outside[name], outside["no profiler"]),
                common.ratios(loops[name], loops["no profiler"], 3),
                f"{min(loops[name]) / min(loops['no profiler']):.3f}",
                common.spread([each.profiler_in_loop * 1e3 for each in runs], 0),
            ]
        )
    return rows
