"""--io: turns BPF's sums into context events, for each file and for all files together."""

import functools
from collections import Counter

import numpy as np

from tausample import moments, runtime, tables
from tausample.bpf.io_rows import IoRows
from tausample.io_events import IoEvent
from tausample.sampler.timer_tree import TimerTree
from tausample.symbolize.elf import decode
from tausample.tables import Table

# BPF's quantities: what they are called in events, and how many of its units make one of those.
_UNITS = {
    "bytes": ("bytes", 1),
    "nanoseconds": ("time", 1e3),
    "bytes_per_second": ("bandwidth", 1e6),
}


class IoReadings:
    def __init__(self, rows: IoRows | None, tree: TimerTree) -> None:
        self._rows, self._tree = rows, tree
        self._event = functools.cache(self._new_event)
        self.losses: Counter[str] = Counter()

    def _new_event(self, quantity: str, is_write: int, name: int | None = None) -> int:
        """0 for the loader's reading of our own library."""
        assert self._rows
        file = None if name is None else decode(self._rows.names[name].text)
        if file and runtime.is_ours(file):
            return 0
        return self._tree.event(IoEvent(quantity, bool(is_write), file).name, has_context=True).id

    def read(self) -> None:
        for measured, growth in self._rows.read_growth().items() if self._rows else ():
            self._add(*_UNITS[measured], growth)

    def _add(self, quantity: str, unit: float, growth: Table) -> None:
        assert self._rows
        event, names = functools.partial(self._event, quantity), growth["name"].tolist()
        if quantity == "bytes":
            is_pooled = np.array([self._rows.names[name].is_pooled for name in names], bool)
            self.losses["io_calls_pooled"] += int(growth["count"][is_pooled].sum())
        of_files = np.fromiter(map(event, growth["is_write"].tolist(), names), np.int64)
        values = moments.in_units(tables.take(growth | {"event": of_files}, of_files != 0), unit)
        of_all = np.fromiter(map(event, values["is_write"].tolist()), np.int64)
        self._tree.add_values(values)
        self._tree.add_values(values | {"event": of_all})
