"""Turns what the runtime records about memory into events: the heap's, and allocation classes'."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from tausample.catalog import heap as catalog
from tausample.catalog.events import EventKind, EventType
from tausample.catalog.notes import Note
from tausample.columns import moments, tables
from tausample.columns.tables import Array, Table
from tausample.runtime.heap import LETTER, reader
from tausample.runtime.heap.reader import Heap, Value
from tausample.runtime.reader import trace
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources import markers
from tausample.sampler.sources.arena_source import ArenaSource, ProcessArena
from tausample.sampler.sources.heap import allocators, holdings
from tausample.sampler.sources.heap.settings import HeapSettings
from tausample.sampler.sources.heap.stacks import HeapStacks
from tausample.sampler.store.store import Store
from tausample.sampler.store.tracing import TracedValues
from tausample.sampler.system import procfs

# A row's subject is a Value in its lowest byte, with an allocation site above that.
_SITE_SHIFT = 8
_WITH_SITES: dict[int, EventKind] = {Value.ALLOCATE: catalog.ALLOCATE, Value.FREE: catalog.FREE}
_AT_EDGES: dict[int, EventKind] = {
    Value.AT_ENTRY: catalog.AT_ENTRY,
    Value.AT_EXIT: catalog.AT_EXIT,
    Value.INCREASE: catalog.INCREASE,
    Value.DECREASE: catalog.DECREASE,
}
_IN_KILOBYTES = _AT_EDGES | {Value.IN_USE: catalog.IN_USE}
# allocation_classes.c tells a class's three quantities apart by a word in front of its name.
_OF_CLASSES = {
    "alloc": catalog.CLASS_ALLOCATE,
    "free": catalog.CLASS_FREE,
    "live": catalog.CLASS_LIVE,
}
_LOSSES = {"blocks_lost": catalog.BLOCKS_LOST, "stacks_cut": catalog.STACKS_CUT}
_DROPPED, _WAITING = 0, -1  # in place of an event's id
_MOST_NOTES_ON_ALLOCATORS = 8


@dataclass
class _TrackedHeap:
    heap: Heap
    stacks: HeapStacks
    waiting: list[Table] = field(default_factory=list)  # rows whose stacks are not yet known
    events: dict[int, int] = field(default_factory=dict)  # ids, by a row's subject


def _in_kilobytes(values: Table) -> Table:
    is_in_kilobytes = np.isin(values["subject"], list(_IN_KILOBYTES))
    return moments.in_units(values, np.where(is_in_kilobytes, catalog.KILOBYTE, 1))


def _class_event(text: str) -> EventType | None:
    quantity, _, name = text.partition(" ")
    return _OF_CLASSES[quantity](name=name) if quantity in _OF_CLASSES else None


class HeapSource(ArenaSource):
    """The source of `--memory`. It also records allocation classes, which need no flag."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._settings = HeapSettings.of(store.options)
        self.needs_unmapped_files = self._settings.is_on  # a leak may come from any of them
        self._tracked: dict[Process, _TrackedHeap] = {}
        self._lost: Counter[str] = Counter()
        self._notes_on_allocators: dict[Note, None] = {}
        self._calls_without_effect: dict[str, None] = {}
        if store.trace:
            store.trace.decode_with(self._decode_traced, trace.Kind.LEVEL, LETTER)

    def sections(self, process: Process) -> Mapping[str, int]:
        if not self._settings.is_on:
            return {}
        limit = procfs.address_space_limit(process.record.pid)
        return {LETTER: reader.size(None if limit == math.inf else int(limit))}

    def attach(self, owner: ProcessArena, sections: Collection[str]) -> None:
        if LETTER in sections:
            heap = Heap(owner.arena.section(LETTER))
            self._tracked[owner.process] = _TrackedHeap(heap, HeapStacks(heap, self.store, owner))

    def _is_listed(self, allocation_class: str) -> bool:
        return self._settings.classes is None or allocation_class in self._settings.classes

    def _decode_traced(self, values: TracedValues) -> tuple[EventType, Array] | None:
        """The key is the name of an allocation class's event, or 0 for the whole heap."""
        sizes = values.words.view(np.int64)
        if not values.key:
            return catalog.IN_USE(), sizes / catalog.KILOBYTE
        text, allocation_class = values.names_at(values.key)
        type = _class_event(text)
        return (type, sizes) if type and self._is_listed(allocation_class) else None

    def on_markers(self, of_batch: Array) -> None:
        """Takes what BPF reports at the edges of uprobe timers, as the runtime does at its own."""
        if not (self._settings.is_on and (chosen := markers.reports(of_batch, LETTER))):
            return
        all_markers, numbers = chosen
        for number, kind in _AT_EDGES.items():
            if len(found := all_markers[numbers == number]):
                event = self.store.tree.event(kind(), has_context=True)
                rows = {name: found[name] for name in ("thread", "context")}
                rows["event"] = np.full(len(found), event.id)
                sizes = moments.of_values(found["value"] / catalog.KILOBYTE)
                self.store.tree.add_values(rows | sizes)

    def _named_event(self, kind: int, text: str, allocation_class: str) -> int:
        if kind == Value.NOT_TRACKED:
            self._calls_without_effect[text] = None
            return _DROPPED
        is_wanted = kind == Value.CLASS or self._is_listed(allocation_class)
        if not is_wanted or (type := _class_event(text)) is None:
            return _DROPPED
        return self.store.tree.event(type, has_context=self._settings.classes_have_context).id

    def _event_of(self, owner: ProcessArena, subject: int, name: int, is_last: bool) -> int:
        """Returns the id of the event for a row, or else _DROPPED or _WAITING."""
        site, kind = divmod(subject, 1 << _SITE_SHIFT)
        tree, tracked = self.store.tree, self._tracked.get(owner.process)
        if name:
            return self._named_event(kind, *owner.arena.names_at(name))
        if kind in _IN_KILOBYTES:
            return tree.event(_IN_KILOBYTES[kind](), has_context=kind in _AT_EDGES).id
        if kind not in _WITH_SITES or not tracked:
            return _DROPPED
        if subject not in tracked.events:
            space = owner.process.space
            stack = tracked.stacks.for_line(site % reader.SITES, space, may_wait=not is_last)
            if stack is None:
                return _WAITING
            event = tree.event(_WITH_SITES[kind](), has_context=True, stack=stack)
            tracked.events[subject] = event.id
        return tracked.events[subject]

    def read(self, owner: ProcessArena, thread_ids: Array, is_last: bool) -> None:
        values, tracked = owner.arena.totals.of_feature(LETTER), self._tracked.get(owner.process)
        parts = [*tracked.waiting] if tracked else []
        if values:
            parts.insert(0, _in_kilobytes(values | {"thread": thread_ids[values["entry"]]}))
        if not parts:
            return
        values = tables.concatenate(parts)
        if tracked:
            sites = [] if is_last else tracked.stacks.waiting_sites(owner.process.space)
            waits = np.isin(values["subject"] >> _SITE_SHIFT, np.array(sites, np.uint64))
            values, tracked.waiting = tables.take(values, ~waits), [tables.take(values, waits)]
        if not tables.length(values):
            return
        _, firsts, groups = np.unique(values["subject"], return_index=True, return_inverse=True)
        distinct = zip(*(values[n][firsts].tolist() for n in ("subject", "name")), strict=True)
        ids = [self._event_of(owner, subject, name, is_last) for subject, name in distinct]
        events = np.array(ids)[groups]
        if tracked:
            is_at_edge = np.isin(values["subject"], list(_AT_EDGES))
            is_hidden = np.isin(values["context"], np.array([*owner.hidden], np.uint64))
            events[is_at_edge & is_hidden] = _DROPPED
            tracked.waiting.append(tables.take(values, events == _WAITING))
        self.store.tree.add_values(tables.take(values | {"event": events}, events > 0))

    def _holdings(self, process: Process, tracked: _TrackedHeap, kind: EventKind) -> list[Table]:
        """Returns rows for the live blocks, as events of `kind`, and for those at the peak.

        As in TAU they go to the process's first thread, since the others may be long gone.
        """
        if not tracked.heap.count("site_count"):
            return []
        first = min(thread.record.id for thread in process.last_with_tid.values())
        held = {
            kind(): holdings.live(tracked.heap),
            catalog.AT_PEAK(): holdings.at_peak(tracked.heap),
        }
        for type, rows in held.items():
            stacks = [tracked.stacks.whole(site, process.space) for site in rows["site"].tolist()]
            events = [self.store.tree.event(type, has_context=True, stack=each) for each in stacks]
            rows["event"] = np.array([event.id for event in events])
            rows["thread"] = np.full(len(events), first)
            rows["context"] = tracked.heap.contexts_of(rows["site"])
        return list(held.values())

    def before_early_save(self) -> None:
        for process, tracked in self._tracked.items():
            parts = self._holdings(process, tracked, catalog.STILL_IN_USE)
            for rows in parts:
                rows["context"] = np.array([*map(self.store.tree.id_of, rows["context"].tolist())])
            self.store.provisional_events[process] = parts

    def _stop_tracking(self, process: Process, *, records_holdings: bool) -> None:
        if (tracked := self._tracked.pop(process, None)) is None:
            return
        self.store.provisional_events.pop(process, None)
        self._lost.update({name: tracked.heap.count(name) for name in _LOSSES})
        if records_holdings:
            has_exited = tracked.heap.count("has_exited") and not process.live_threads
            kind = catalog.NEVER_FREED if has_exited else catalog.STILL_IN_USE
            moment = self.store.end_of(process) or self.store.reached
            for rows in self._holdings(process, tracked, kind):
                self.store.tree.add_values(rows, moment)

    def detach(self, owner: ProcessArena) -> None:
        # A process that lives on has called exec, and what an exec takes away is no leak.
        self._stop_tracking(owner.process, records_holdings=not owner.process.live_threads)

    def _check_allocator(self, process: Process) -> None:
        if self._settings.is_on:
            files = list(dict.fromkeys(mapping.file for mapping in process.space.mappings))
            found = allocators.what_is_missed(process.record.executable, files)
            self._notes_on_allocators |= dict.fromkeys(found)

    def before_unmap(self, process: Process, exec_time: int | None) -> None:
        if not process.live_threads:
            self._check_allocator(process)

    def flush(self, is_last: bool) -> None:
        if is_last:
            for process in self.store.processes.by_pid.values():
                self._check_allocator(process)
                self._stop_tracking(process, records_holdings=True)
        notes = [_LOSSES[name](count=count) for name, count in self._lost.items() if count > 0]
        if self._calls_without_effect:
            notes.append(catalog.CALLS_WITHOUT_EFFECT(names=list(self._calls_without_effect)))
        notes += list(self._notes_on_allocators)[:_MOST_NOTES_ON_ALLOCATORS]
        self.store.notes.replace("heap", notes)
