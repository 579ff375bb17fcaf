"""The share of each kernel's time that not_optimised and not_vectorised say a cure saves, and does.

Each kernel of kernels.c runs with its data in the core's own caches, and in memory.
"""

import subprocess
from pathlib import Path
from types import ModuleType

from benchmarks import common
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.rules import not_optimised, not_vectorised
from tausample.loaders.recording.loading import read_measurements
from tausample.profile import selection
from tausample.profile.measurements import Measurements

_KERNELS = (
    *("triad", "polynomial", "dot", "quotient", "potential", "stencil", "matrices"),
    *("gather", "recurrence", "branches", "calls", "hash", "small_calls"),
)
_SECONDS = "0.05"  # for each kernel
_VECTORS = "-O3 -ffast-math -march=native"
# The rule, the flags that have the problem, and those that cure it.
_CURES = (
    (not_optimised, "-O0", "-O2 -fno-tree-vectorize"),
    (not_vectorised, "-O2 -fno-tree-vectorize", _VECTORS),
    (not_optimised, "-O3 -ffast-math", _VECTORS),
)


def _built(flags: str) -> str:
    program = Path(f"kernels{flags.replace(' ', '')}").resolve()
    if not program.exists():
        source = common.HERE / "kernels.c"
        subprocess.run(["gcc", "-g", *flags.split(), source, "-lm", "-o", program], check=True)
    return str(program)


def _seconds_a_call(flags: str, data: str) -> dict[str, float]:
    lines = common.run([_built(flags), _SECONDS, data, *_KERNELS]).splitlines()
    return {name: float(seconds) for name, seconds in map(str.split, lines)}


def _recorded(flags: str, data: str) -> Measurements:
    profiler = [*common.TAUSAMPLE, "run", "-o", str(common.OUTPUT), "-F", "4000", "--"]
    common.record(profiler, [_built(flags), _SECONDS, data, *_KERNELS])
    return read_measurements(common.OUTPUT)


def _predicted(rule: ModuleType, recorded: Measurements, kernel: str) -> float:
    """Returns the share of a kernel's time that a rule says a cure saves."""
    case = Case(selection.apply(recorded, selection.Selection(under=kernel)))
    saved = sum(finding.seconds for finding in rule.find(case))
    return float(saved / case.thread_states.work.sum())


def measure() -> common.Rows:
    rows = [["Built with", "Data", "Kernel", "Predicted saving", "Measured saving", "Off by"]]
    for rule, problem, cure in _CURES:
        for data in ("L1", "memory"):
            before, after = _seconds_a_call(problem, data), _seconds_a_call(cure, data)
            recorded = _recorded(problem, data)
            for kernel in _KERNELS:
                measured = 1 - after[kernel] / before[kernel]
                if predicted := _predicted(rule, recorded, kernel):
                    error = measured / predicted - 1
                    figures = [f"{predicted:.0%}", f"{measured:.0%}", f"{error:+.0%}"]
                else:
                    figures = ["no finding", f"{measured:.0%}", ""]
                rows.append([problem, data, kernel, *figures])
    return rows
