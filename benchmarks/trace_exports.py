"""The CPU time, memory and size of a timeline's exports."""

import os
import statistics
import sys
from pathlib import Path

from benchmarks import common

_READ_ONLY = """
from pathlib import Path
from tausample.cli.options.common import load_selected
from tausample.loaders.trace.loading import read_timeline
timeline = read_timeline(Path("out"), load_selected(Path("out"), {})[0], None, None)
for thread in timeline.traced:
    timeline.track(thread)
"""


def _programs() -> dict[str, list[str]]:
    calls, ping_pong = (str(common.HERE / f"{name}.c") for name in ("calls", "ping_pong"))
    common.run(["gcc", "-O2", "-g", calls, "-finstrument-functions", "-o", "calls"])
    common.run(["mpicc.openmpi", "-O2", "-g", ping_pong, "-o", "ping_pong"])
    return {
        "Calls on one thread": ["./calls", "200000"],
        "Ping-pong": [*common.MPIRUN, "--mca", "mpi_yield_when_idle", "1", "./ping_pong"],
    }


def _seconds_and_megabytes(command: list[str]) -> tuple[float, float]:
    quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
    _, status, used = os.wait4(
        os.posix_spawn(command[0], command, os.environ, file_actions=quiet), 0
    )
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def measure() -> common.Rows:
    commands = {"reading alone": [sys.executable, "-c", _READ_ONLY]} | {
        name: [*common.TAUSAMPLE, "export", str(common.OUTPUT), "--format", name, "-o", name]
        for name in ("perfetto", "chrome", "otf2")
    }
    rows = [["Trace", "Events", "Export", "CPU seconds", "Peak MB", "MB written"]]
    for program, arguments in _programs().items():
        common.record(
            [*common.TAUSAMPLE, "run", "-o", "out", "--trace", "--no-throttle"], arguments
        )
        events = f"{common.our_facts()['trace']['events']:,}"
        for name, command in commands.items():
            seconds, peaks = zip(*(_seconds_and_megabytes(command) for _ in range(3)), strict=True)
            written = [path for path in (Path(name), *Path(name).rglob("*")) if path.is_file()]
            size = sum(path.stat().st_size for path in written) / (1 << 20)
            costs = common.spread(seconds, 1), f"{statistics.median(peaks):.0f}", f"{size:.0f}"
            rows.append([program, events, name, *costs])
    return rows
