"""Reads the running sums that BPF keeps: those of uprobe and kernel timers, and those of waits."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from tausample import runtime
from tausample.backend.events import Batch
from tausample.backend.records import PYTHON_SITE_BIT
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.recording import schema
from tausample.sampler.processes import address_space
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.python_sites import PythonSites
from tausample.sampler.store.store import Store


class _NewContext(NamedTuple):
    context_hash: int
    parent: int
    timer: int
    thread: int
    return_address: int
    read_at: int


class BpfTotalsSource(Source):
    """Defines the contexts of BPF's timers, and adds the deltas of its timers and waits.

    The timers themselves are defined by the sources that asked BPF for them.
    """

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return store.backend.bpf is not None

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._sources: Sequence[Source] = ()
        self._undefined: list[_NewContext] = []
        self._python_sites = PythonSites()

    def on_open(self, sources: Sequence[Source]) -> None:
        self._sources = sources

    def before_batch(self, batch: Batch) -> None:
        if batch.python:
            self._python_sites.by_hash |= batch.python.sites

    def after_batch(self, batch: Batch) -> None:
        if self._undefined:
            self._define_contexts(known_until=batch.time)

    def before_unmap(self, process: Process, exec_time: int | None) -> None:
        if self.store.options.by_call_site or self.store.probing.times_libraries:
            self.flush(is_last=False)  # call sites can be named only while the mappings are known

    def flush(self, is_last: bool) -> None:
        assert self.store.backend.bpf
        timers, waits = self.store.backend.bpf.read_totals()
        if tables.length(timers):
            for source in self._sources:
                source.on_bpf_timers(timers)
            self._add_timers(timers)
        self._define_contexts(known_until=time.monotonic_ns() if is_last else 0)
        if waits:
            self.store.waits.add_bpf_rows(waits, is_last)

    def update_status(self, status: schema.Status, is_last: bool) -> None:
        assert self.store.backend.bpf
        status.estimated_counters = self.store.backend.bpf.estimated_counters

    def _add_timers(self, deltas: Table) -> None:
        new, now = tables.take(deltas, deltas["is_new"] != 0), time.monotonic_ns()
        names = ("context", "parent", "timer", "thread", "return_address")
        for context_hash, parent, number, thread, return_address in zip(
            *(new[name].tolist() for name in names), strict=True
        ):
            timer = self.store.bpf_timer_ids.get(number, number)
            self._undefined.append(
                _NewContext(context_hash, parent, timer, thread, return_address, read_at=now)
            )
        self.store.tree.add_totals(deltas)
        overlaps = tables.take(deltas, deltas["overlapped"] != 0)
        for stopped, inner in zip(
            overlaps["context"].tolist(), overlaps["overlapped"].tolist(), strict=True
        ):
            self.store.tree.add_overlap(stopped, inner)

    def _define_contexts(self, known_until: int) -> None:
        """Defines those that it can, given that all mappings up to `known_until` are applied."""
        self._undefined = [
            new for new in self._undefined if not self._define(new, new.read_at > known_until)
        ]

    def _define(self, new: _NewContext, may_wait: bool) -> bool:
        """Returns False if the call site, or the mapping that it lies in, is yet to be reported."""
        store = self.store
        thread, timer = store.processes.threads.get(new.thread), store.tree.timers[new.timer]
        is_by_call_site = (
            store.options.by_call_site
            or timer.is_of_library
            or timer.group == schema.TimerGroup.OPENMP
        )
        frame = 0
        if is_by_call_site and new.return_address and new.parent != schema.OVERFLOW_CONTEXT:
            python = self._python_sites.by_hash.get(new.return_address)
            address = (python.return_address if python else new.return_address) - 1
            space = thread and thread.process.space
            mapping = address_space.find(space.mappings, address) if space else None
            if may_wait and not mapping:
                return False
            # A runtime that cannot reach the collector may still forward the call, which hides the
            # program's call site.
            is_hidden = mapping and runtime.is_ours(mapping.file.path)
            if python and mapping and self._python_sites.is_binding(mapping.file):
                frame = store.python.frame(python.key, python.instruction)
            elif space and not is_hidden and address < PYTHON_SITE_BIT:
                frame = store.stacks.user_frame(space, address)
        store.tree.define(new.context_hash, new.parent, new.timer, frame)
        return True
