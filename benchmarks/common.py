"""How the benchmarks call the profilers."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TAUSAMPLE = [sys.executable, "-m", "tausample"]
MPIRUN = ["mpirun", "--oversubscribe", "-np", "2"]
OUTPUT = Path("out")

Rows = list[list[str]]


def lammps(steps: int) -> list[str]:
    script = str(HERE.parent / "examples/melt.in")
    return [*MPIRUN, "lmp", "-in", script, "-log", "none", "-var", "steps", str(steps)]


def profilers(rate: int) -> dict[str, list[str]]:
    """Prefixes for a command. Each records into OUTPUT."""
    ours = [*TAUSAMPLE, "run", "-o", str(OUTPUT), "-F", str(rate)]
    perf = ["perf", "record", "-q", "-N", "-o", str(OUTPUT), "-e", "cpu-clock", "-F", str(rate)]
    return {
        "tausample": [*ours, "--backend", "bpf", "--"],
        "tausample, perf backend": [*ours, "--backend", "perf", "--"],
        "perf -g": [*perf, "-g", "--"],
        "perf dwarf": [*perf, "--call-graph", "dwarf", "--"],
    }


def run(command: Sequence[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def record(prefix: Sequence[str], command: Sequence[str]) -> str:
    if OUTPUT.is_dir():
        shutil.rmtree(OUTPUT)
    OUTPUT.unlink(missing_ok=True)
    return run([*prefix, *command])


def our_facts() -> Any:
    return json.loads(run([*TAUSAMPLE, "info", str(OUTPUT), "--json"]))


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def interleaved(
    prefixes: Mapping[str, list[str]], measure: Callable[[list[str]], float], rounds: int = 5
) -> dict[str, list[float]]:
    """Takes turns, so that a slow spell of the machine hits all alike."""
    turns = [[measure(prefix) for prefix in prefixes.values()] for _ in range(rounds)]
    return {name: [turn[index] for turn in turns] for index, name in enumerate(prefixes)}


def spread(values: Sequence[float], digits: int) -> str:
    median, low, high = (f"{f(values):.{digits}f}" for f in (statistics.median, min, max))
    return f"{median} ({low} to {high})"
