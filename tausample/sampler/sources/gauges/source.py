"""Reads the chosen gauges, and records their readings as events.

Slices lengthen as a run goes on. So that an event's mean is one over time, a reading counts once
for each step of 0.1 s since the one before it. An increase is shared out among those steps.
"""

import contextlib
import importlib
import time

import numpy as np

from tausample.catalog.gauges import gauge as gauge_type
from tausample.columns import moments
from tausample.recording import schema
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.gauges.gauge import Gauge, Reading
from tausample.sampler.sources.gauges.settings import GaugeSettings
from tausample.sampler.store.store import Store

_STEP = 100_000_000
_COLUMNS = {"thread": "u4", "event": "u4", "value": "f8", "steps": "i8"}
_Row = tuple[int, int, float, int]


class GaugeSource(Source):
    """The source of `--gauges`. As in TAU, a process's readings go to its first living thread."""

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return bool(GaugeSettings.of(store.options).chosen)

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._counted_until: dict[Process, int] = {}  # the end of the last step that has a reading
        self._ended: list[Process] = []  # those whose last readings are still to be taken
        self._gauges: list[Gauge] = [
            importlib.import_module(f".{name}", __package__).GAUGE()
            for name in GaugeSettings.of(store.options).chosen
        ]
        for gauge in self._gauges:
            for note in gauge.notes():
                store.notes.add(note)

    def _readings_of(self, process: Process) -> list[Reading]:
        readings: list[Reading] = []
        for gauge in self._gauges:
            with contextlib.suppress(OSError):
                readings += gauge.of_process(min(process.live_threads.values()))
        return readings

    def after_exit(self, process: Process) -> None:
        self._counted_until.pop(process, None)
        if not (process.is_held or self.store.pauses.is_paused(process, self.store.reached)):
            self._ended.append(process)

    def _take_last_readings(self, is_last: bool) -> list[_Row]:
        """Returns the readings of ended processes, each of which counts once.

        The launched program's are asked for until there are some, since its parent reports later.
        """
        store, rows = self.store, []
        ended, self._ended = self._ended, []
        for process in ended:
            readings = [reading for gauge in self._gauges for reading in gauge.at_exit(process)]
            if process.is_program and not (readings or is_last):
                self._ended.append(process)
            for name, value, unit, _ in readings:
                event = store.tree.event(gauge_type(name, unit), has_context=False)
                rows.append((process.first_thread, event.id, value, 1))
                if store.trace:
                    store.trace.add_reading(process, event.type, value, store.end_of(process))
        return rows

    def flush(self, is_last: bool) -> None:
        store, now = self.store, time.monotonic_ns()
        of_node = [reading for gauge in self._gauges for reading in gauge.of_node()]
        rows = self._take_last_readings(is_last) if self._ended else []
        for process in store.processes.by_pid.values():
            if process.is_held:
                continue
            since = self._counted_until.get(process) or store.origin + process.record.start
            steps = max((now - since + _STEP // 2) // _STEP, 1)
            self._counted_until[process] = since + steps * _STEP
            if store.pauses.is_paused(process, now):
                continue
            thread = min(process.live_threads)
            for name, value, unit, is_increase in self._readings_of(process) + of_node:
                event = store.tree.event(gauge_type(name, unit), has_context=False)
                rows.append((thread, event.id, value / steps if is_increase else value, steps))
                if store.trace:
                    store.trace.add_reading(process, event.type, value)
        if rows:
            table = schema.table_of(_COLUMNS, rows)
            table["context"] = np.full(len(rows), schema.ROOT_CONTEXT)
            weighted = {"count": table["steps"], "sum": table["value"] * table["steps"]}
            store.tree.add_values(table | moments.of_values(table["value"]) | weighted)
