"""Readings that are taken once a slice, under TAU's names: memory, system load and energy."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from tausample import moments
from tausample.recording import schema
from tausample.sampler import procfs
from tausample.sampler.processes import Process
from tausample.sampler.timer_tree import TimerTree
from tausample.sampler.tracing import Tracing

POWER_ZONES = Path("/sys/class/powercap")
_MEMORY = {
    "VmRSS": "Memory Footprint (VmRSS) (KB)",
    "VmHWM": "Peak Memory Usage Resident Set Size (VmHWM) (KB)",
}


def _number(path: Path) -> int | None:
    text = procfs.read(str(path)).strip()
    return int(text) if text.isdigit() else None


class Energy:
    """RAPL's counters are those of whole packages, whoever runs on them."""

    def __init__(self, zones: Path) -> None:
        self._last = {
            zone: _number(zone / "energy_uj") for zone in sorted(zones.glob("intel-rapl:*"))
        }
        self.is_readable = any(value is not None for value in self._last.values())

    def joules(self) -> Iterator[tuple[str, float]]:
        """Since the last reading."""
        for zone, last in self._last.items():
            now = self._last[zone] = _number(zone / "energy_uj")
            if now is not None and last is not None:
                used = now - last + (now < last) * (_number(zone / "max_energy_range_uj") or 0)
                name = procfs.read(str(zone / "name")).decode(errors="replace").strip()
                yield f"Energy of {name} ({zone.name}) (J)", used / 1e6


class Gauges:
    def __init__(
        self, wanted: Collection[str], tree: TimerTree, trace: Tracing | None = None
    ) -> None:
        self._trace = trace
        self._wanted, self._tree = wanted, tree
        self._energy = Energy(POWER_ZONES) if "energy" in wanted else None
        self.warnings = []
        if self._energy and not self._energy.is_readable:
            self.warnings.append(
                "No energy is recorded: RAPL is absent here, or only root may read it."
            )

    def _of_process(self, process: Process) -> Iterator[tuple[str, float]]:
        if "memory" in self._wanted:
            status = procfs.fields(f"/proc/{min(process.live_threads.values())}/status")
            yield from (
                (_MEMORY[key], float(status[key].split()[0])) for key in _MEMORY if key in status
            )

    def read(self, processes: Collection[Process]) -> None:
        """Every process's first thread gets the node's readings too, as in TAU."""
        shared = [("System load", os.getloadavg()[0])] * ("load" in self._wanted)
        shared += self._energy.joules() if self._energy else ()
        readings = []
        for process in processes:
            thread = min(process.live_threads)
            for name, value in (*self._of_process(process), *shared):
                readings.append((thread, self._tree.event(name, has_context=False).id, value))
                if self._trace:
                    self._trace.add_reading(process, name, value)
        if readings:
            threads, events, values = map(np.array, zip(*readings, strict=True))
            place = {
                "thread": threads,
                "event": events,
                "context": threads * 0 + schema.ROOT_CONTEXT,
            }
            self._tree.add_values(place | moments.of_values(values))
