"""How the benchmarks call the profilers."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

HERE = Path(__file__).resolve().parent
TAUSAMPLE = [sys.executable, "-m", "tausample"]
MPIRUN = ["mpirun", "--oversubscribe", "-np", "2"]
OUTPUT = Path("out")

Rows = list[list[str]]
T = TypeVar("T")


def lammps(steps: int) -> list[str]:
    script = str(HERE.parent / "examples/melt.in")
    return [*MPIRUN, "lmp", "-in", script, "-log", "none", "-var", "steps", str(steps)]


def lammps_for(seconds: int) -> list[str]:
    script = (HERE.parent / "examples/melt.in").read_text()
    Path("timed.in").write_text(f"timer timeout {seconds} every 20\n{script}")
    return [*MPIRUN, "lmp", "-in", "timed.in", "-log", "none", "-var", "steps", str(10**9)]


def tau(period: int, *settings: str) -> list[str]:
    """A prefix that samples every `period` microseconds."""
    return ["env", f"TAU_EBS_PERIOD={period}", *settings, "tau_exec", "-T", "serial", "-ebs"]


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


def remove_output() -> None:
    if OUTPUT.is_dir():
        shutil.rmtree(OUTPUT)
    OUTPUT.unlink(missing_ok=True)


def record(prefix: Sequence[str], command: Sequence[str]) -> str:
    remove_output()
    return run([*prefix, *command])


def our_facts() -> Any:
    return json.loads(run([*TAUSAMPLE, "info", str(OUTPUT), "--json"]))


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def interleaved(
    prefixes: Mapping[str, list[str]], measure: Callable[[list[str]], T], rounds: int = 5
) -> dict[str, list[T]]:
    """Takes turns, so that a slow spell of the machine hits all alike."""
    turns = [[measure(prefix) for prefix in prefixes.values()] for _ in range(rounds)]
    return {name: [turn[index] for turn in turns] for index, name in enumerate(prefixes)}


def spread(values: Sequence[float], digits: int) -> str:
    median, low, high = (f"{f(values):.{digits}f}" for f in (statistics.median, min, max))
    return f"{median} ({low} to {high})"


def ratios(values: Sequence[float], peers: Sequence[float], digits: int = 2) -> str:
    """Turn by turn."""
    return spread([value / peer for value, peer in zip(values, peers, strict=True)], digits)
