"""The samples a second that one collector takes in.

LAMMPS runs on 2 ranks, and each of its samples is handed to the collector again for 255 made-up
copies of its process. Each copy has an address space of its own there, as a rank would.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import common
from tausample.backend import events
from tausample.backend.records import SampleKind
from tausample.bpf.backend import BpfBackend
from tausample.cli.main import main
from tausample.columns.tables import Array
from tausample.sampler.collector.collector import Collector
from tausample.sampler.system import procfs

_COPIES, _SECONDS, _BEGINS, _ENDS = 255, 20, 2, 18
_NO_PID = 1 << 23  # above the kernel's highest, so that no process is ever touched
_RESULT = Path("replayed.json")


class _Replay:
    def __init__(self, collector: Collector, backend: BpfBackend) -> None:
        self._collector, self._backend, self._samples = collector, backend, 0
        self._copies: dict[int, Array] = {}  # their threads, by the rank's
        self._began = time.process_time()
        self._take = backend._samples.take_fixed
        backend._samples.take_fixed = self._take_with_copies  # type: ignore[method-assign]
        self._add_copies()

    def _add_copies(self) -> None:
        processes = self._collector.processes
        for process in [each for each in processes.by_pid.values() if each.record.rank is not None]:
            ids = _NO_PID + len(self._copies) * _COPIES + np.arange(_COPIES)
            self._copies[process.first_thread] = ids
            origin = process.record.pid, process.image or 0, b"lmp", 0, False
            for copy in ids.tolist():
                started = events.ThreadStarted(time.monotonic_ns(), copy, copy, copy, *origin)
                self._collector._merge.apply(started)

    def _take_with_copies(self, dtype: np.dtype[Any]) -> Array:
        parts = [self._take(dtype)]
        for thread, copies in self._copies.items():
            own = parts[0][parts[0]["thread"] == thread]
            parts.append(np.repeat(own.view(f"V{dtype.itemsize}"), len(copies)).view(dtype))
            parts[-1]["thread"] = np.tile(copies, len(own))
        self._samples += sum(int((each["kind"] == SampleKind.RUNNING).sum()) for each in parts)
        return np.concatenate([each.view(f"V{dtype.itemsize}") for each in parts]).view(dtype)

    def end(self) -> None:
        self._backend._samples.take_fixed = self._take  # type: ignore[method-assign]
        peak = int(procfs.fields("/proc/self/status")["VmHWM"].split()[0]) / 1024
        _RESULT.write_text(json.dumps([self._samples, time.process_time() - self._began, peak]))


def _run_with_replay() -> None:
    """Takes tausample's own arguments."""
    write_slice, replays = Collector.write_slice, list[_Replay]()

    def write_and_replay(collector: Collector) -> None:
        write_slice(collector)
        seconds = (time.monotonic_ns() - collector.origin) / 1e9
        if seconds > _BEGINS and not replays and isinstance(collector.backend, BpfBackend):
            replays.append(_Replay(collector, collector.backend))
        elif seconds > _ENDS and not _RESULT.exists():
            replays[0].end()

    Collector.write_slice = write_and_replay  # type: ignore[method-assign, assignment]
    main()


def measure() -> common.Rows:
    ours = common.profilers(1000)["tausample"][len(common.TAUSAMPLE) :]
    start = ["env", f"PYTHONPATH={common.HERE.parent}", sys.executable, "-m", __name__, *ours]
    common.record(start, common.lammps_for(_SECONDS))
    samples, seconds, peak = json.loads(_RESULT.read_text())
    stored = common.our_facts()["samples"]["taken"]
    return [
        ["Samples replayed", "in the recording", "CPU seconds", "Samples a CPU second", "Peak MB"],
        [
            f"{samples:,}",
            f"{stored:,}",
            f"{seconds:.1f}",
            f"{samples / seconds:,.0f}",
            f"{peak:.0f}",
        ],
    ]


if __name__ == "__main__":
    _run_with_replay()
