"""Turns BPF's sums of system calls into the events of I/O."""

from tausample.catalog import io
from tausample.columns import moments
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.io.events import IoEvents
from tausample.sampler.sources.io.settings import BPF_FEATURE, IoSettings
from tausample.sampler.store.store import Store
from tausample.symbolize.elf.file import decode

# For each of BPF's tables: its events, and how many of the table's units make one of the event's.
_QUANTITIES = {
    "bytes": (io.BYTES, 1),
    "nanoseconds": (io.TIME, 1e3),
    "bytes_per_second": (io.BANDWIDTH, 1e6),
}


class BpfIoSource(Source):
    """The source of `--io` under the bpf backend."""

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return IoSettings.of(store.options).is_on and bool(store.backend.bpf)

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._file_names: dict[int, str] = {}  # by BPF's number
        self._events = IoEvents(store.tree)

    def flush(self, is_last: bool) -> None:
        assert self.store.backend.bpf
        deltas = self.store.backend.bpf.read_feature(BPF_FEATURE)
        self._file_names |= {number: decode(name) for number, name in deltas.names.items()}
        for quantity, rows in deltas.tables.items():
            kind, unit = _QUANTITIES[quantity]
            if kind is io.BYTES:
                self.store.losses["io_calls_pooled"] += int(rows["count"][rows["is_pooled"]].sum())
            files = [self._file_names[number] for number in rows["name"].tolist()]
            self._events.add(kind, moments.in_units(rows, unit), files)
