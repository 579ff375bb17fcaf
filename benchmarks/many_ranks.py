"""The time and memory to sum up a synthetic recording of 10,000 ranks, made from one of LAMMPS."""

import contextlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import common, synthetic
from benchmarks.common import OUTPUT
from tausample.recording import reader

_RANKS, _RANKS_A_NODE = (1_000, 10_000), 64
# Slices are merged in pairs at 25.6 s, so just before that a recording has the most that it keeps.
_RUN_SECONDS = 22
_COMMANDS = (
    ["report"],
    ["report", "--json"],
    ["report", "--view", "flat"],
    ["report", "--view", "calls"],
    ["report", "--view", "tree"],
    ["report", "--view", "mpi"],
    ["info"],
)


def _memory(pid: int) -> int:
    """Of a process and its descendants, in bytes. Shared pages count once."""
    with contextlib.suppress(OSError):
        own = re.search(r"^Pss: *(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return (int(own[1]) << 10 if own else 0) + sum(_memory(int(each)) for each in children)
    return 0


def cost(arguments: list[str]) -> tuple[float, float, int]:
    """On two cores: seconds, CPU seconds, and the most memory of all processes together."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    command = ["taskset", "-c", cores, *common.TAUSAMPLE, *arguments]
    before, start, most = os.times(), time.perf_counter(), 0
    with open("printed", "w") as printed:
        process = subprocess.Popen(command, stdout=printed, stderr=printed)
    while process.returncode is None:
        most = max(most, _memory(process.pid))
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    seconds, after = time.perf_counter() - start, os.times()
    if process.returncode or "synthetic" not in Path("printed").read_text():
        sys.exit(f"{' '.join(command)} failed:\n{Path('printed').read_text()}")
    return seconds, sum(after[2:4]) - sum(before[2:4]), most


def measure() -> common.Rows:
    script = (common.HERE.parent / "examples/melt.in").read_text()
    limit = f"timer timeout {_RUN_SECONDS} every 100\n"
    Path("melt.in").write_text(re.sub(r"(?m)^run", limit + "run", script))
    lammps = ["lmp", "-in", "melt.in", "-log", "none", "-var", "steps", "1000000"]
    common.record([*common.TAUSAMPLE, "run", "-o", str(OUTPUT), "--"], [*common.MPIRUN, *lammps])
    slices = len(reader.read(OUTPUT)[0].slices)
    rows = [["Command", "Ranks", "Recording", "Seconds", "CPU seconds", "MB", "Seconds, to 1,000"]]
    first: dict[str, float] = {}
    for ranks in _RANKS:
        path = Path(f"ranks{ranks}")
        synthetic.make(OUTPUT, path, ranks, _RANKS_A_NODE)
        sizes = reader.sizes_of_files(path)
        size = f"{len(sizes)} files of {slices} slices, {sum(sizes.values()) / 1e6:,.0f} MB"
        for command in _COMMANDS:
            name, (seconds, cpu, memory) = " ".join(command), cost([*command, str(path)])
            figures = (f"{seconds:.1f}", f"{cpu:.1f}", f"{memory / 1e6:,.0f}")
            ratio = seconds / first.setdefault(name, seconds)
            rows.append([f"`{name}`", f"{ranks:,}", size, *figures, f"{ratio:.1f}"])
            if ranks == _RANKS[-1] and name in ("report", "info"):
                print(Path("printed").read_text(), file=sys.stderr)
    return rows
