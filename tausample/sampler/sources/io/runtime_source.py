"""Turns what the runtime counts at the C library's entry points into the events of I/O."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tausample.backend.events import Event, ThreadStarted
from tausample.catalog import io
from tausample.columns import moments, tables
from tausample.columns.tables import Array
from tausample.runtime.io import LETTER, reader
from tausample.runtime.io.reader import IoCounts, Quantity
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.arena_source import ArenaSource, ProcessArena
from tausample.sampler.sources.io.events import IoEvents
from tausample.sampler.sources.io.other_io import OtherIo
from tausample.sampler.sources.io.settings import IoSettings
from tausample.sampler.store.store import Store

_MOST_FILES, _MOST_FOLDERS = 20_000, 10_000
_OTHER_FILES = "other files"
_LOSSES = {"calls_lost": "io_calls_lost", "calls_unseen": "io_calls_unseen"}


class _Name(NamedTuple):
    text: str
    is_pooled: bool  # it stands for files that got no name of their own


@dataclass
class _Program:
    """What has been read from one arena."""

    counts: IoCounts
    names: dict[int, _Name] = field(default_factory=dict)  # by offset in the arena
    losses: Counter[str] = field(default_factory=Counter)


class RuntimeIoSource(ArenaSource):
    """The source of `--io` under the perf backend."""

    event_types = (ThreadStarted,)

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return IoSettings.of(store.options).is_on and not store.backend.bpf

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._programs: dict[Process, _Program] = {}
        self._events, self._other_io = IoEvents(store.tree), OtherIo(store)
        self._files: set[str] = set()
        self._folders: set[str] = set()

    def on_event(self, event: Event) -> None:
        assert isinstance(event, ThreadStarted)
        if event.pid not in self.store.processes.by_pid:
            self._other_io.start(event)

    def sections(self, process: Process) -> Mapping[str, int]:
        return {LETTER: reader.COUNTS.itemsize}

    def attach(self, owner: ProcessArena, sections: Collection[str]) -> None:
        counts = IoCounts(owner.arena)
        self._programs[owner.process] = _Program(counts)
        self._other_io.attach(owner.process, counts)

    def _limited_name(self, text: str, detail: str) -> _Name:
        """Each process limits its own names. This limits those of all processes together."""
        if detail == reader.PATH:
            if text in self._files or len(self._files) < _MOST_FILES:
                self._files.add(text)
                return _Name(text, is_pooled=False)
            text = text.rpartition("/")[0] + "/*"
        elif detail != reader.POOLED:
            return _Name(reader.file_name(text, detail), is_pooled=False)
        if text not in self._folders and len(self._folders) >= _MOST_FOLDERS:
            text = _OTHER_FILES
        self._folders.add(text)
        return _Name(text, is_pooled=True)

    def _count_losses(self, program: _Program) -> None:
        for theirs, ours in _LOSSES.items():
            if (count := program.counts.count(theirs)) > program.losses[ours]:
                self.store.losses[ours] += count - program.losses[ours]
                program.losses[ours] = count

    def read(self, owner: ProcessArena, thread_ids: Array, is_last: bool) -> None:
        program, tick = self._programs[owner.process], self.store.ticks.length
        self._count_losses(program)
        if not (values := owner.arena.totals.of_feature(LETTER)):
            return
        for offset in np.unique(values["name"]).tolist():
            if offset not in program.names:
                program.names[offset] = self._limited_name(*owner.arena.names_at(offset))
        values["thread"] = thread_ids[values["entry"]]
        values["is_write"] = values["subject"] & np.uint64(reader.WRITE_BIT)
        quantities = values["subject"] & np.uint64(reader.QUANTITY_BITS)
        # With each kind of event: how many of a row's units make one of the event's.
        for quantity, kind, unit in (
            (Quantity.BYTES, io.BYTES, 1),
            (Quantity.TICKS, io.TIME, 1e3 / tick),
            (Quantity.RATE, io.BANDWIDTH, (1 << reader.RATE_SHIFT) * tick / 1e3),
        ):
            rows = tables.take(values, quantities == quantity.value)
            names = [program.names[offset] for offset in rows["name"].tolist()]
            if kind is io.BYTES:
                is_pooled = np.array([name.is_pooled for name in names], bool)
                self.store.losses["io_calls_pooled"] += int(rows["count"][is_pooled].sum())
            self._events.add(kind, moments.in_units(rows, unit), [name.text for name in names])

    def detach(self, owner: ProcessArena) -> None:
        del self._programs[owner.process]
        self._other_io.detach(owner.process)

    def after_exit(self, process: Process) -> None:
        self._other_io.end(process)

    def flush(self, is_last: bool) -> None:
        self._other_io.flush(is_last)
