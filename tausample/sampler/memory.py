"""Turns what processes note about memory into events: the heap's, and allocation classes."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tausample import heap_events, moments, tables
from tausample.printable import listed
from tausample.runtime import heap
from tausample.runtime.arena import Arena
from tausample.runtime.heap import Heap, Value
from tausample.runtime.layouts import Kind
from tausample.sampler import allocators, procfs
from tausample.sampler.heap_stacks import HeapStacks
from tausample.sampler.options import Options
from tausample.sampler.processes import Process
from tausample.sampler.stacks import Stacks
from tausample.sampler.timer_tree import TimerTree
from tausample.tables import Array, Table

_WITH_SITES: dict[int, str] = {Value.ALLOCATE: heap_events.ALLOCATE, Value.FREE: heap_events.FREE}
_AT_EDGES: dict[int, str] = {
    Value.AT_ENTRY: heap_events.AT_ENTRY,
    Value.AT_EXIT: heap_events.AT_EXIT,
    Value.INCREASE: heap_events.INCREASE,
    Value.DECREASE: heap_events.DECREASE,
}
_IN_KILOBYTES = _AT_EDGES | {Value.IN_USE: heap_events.IN_USE}
_LOSSES = {
    "blocks_lost": "Heap blocks left out of the bytes in use, frees and leaks, because their "
    "table was full: {:,}. It is smaller under ulimit -v.",
    "stacks_cut": "Allocations and frees whose call path is cut short (no unwind data, too deep, "
    "or too many paths): {:,}. Such a path begins with UNKNOWN.",
}
_DROPPED, _WAITING = 0, -1  # in place of an event's id
_MOST_MISSED = 8
_MOST_PATHS_AT_PEAK = 500


@dataclass
class _Tracked:
    heap: Heap
    stacks: HeapStacks
    waiting: list[Table] = field(default_factory=list)
    events: dict[int, int] = field(default_factory=dict)  # by a row's subject
    hidden: set[int] = field(default_factory=set)  # the contexts of excluded timers


def _in_kilobytes(values: Table) -> Table:
    is_in_kilobytes = np.isin(values["subject"], list(_IN_KILOBYTES))
    return moments.in_units(values, np.where(is_in_kilobytes, heap_events.KILOBYTE, 1))


def _by_site(blocks: Table) -> Table:
    sizes = moments.of_values(blocks["bytes"].astype(float))
    return moments.merge_by(sizes | {"site": blocks["site"]}, ["site"])


def _live(memory: Heap) -> Table:
    """Without the blocks of site 0, whose allocation was not measured."""
    shards = [_by_site(memory.blocks_in(shard)) for shard in range(heap.SHARDS)]
    live = moments.merge_by(tables.concatenate(shards), ["site"])
    return tables.take(live, live["site"] != 0)


def _largest(held: Table) -> Table:
    """The other sites are summed under site 0."""
    sites = held["site"].copy()
    sites[np.argsort(-held["bytes"])[_MOST_PATHS_AT_PEAK:]] = 0
    return _by_site(tables.sum_by(held | {"site": sites}, ["site"]))


class Memory:
    def __init__(self, options: Options, tree: TimerTree, stacks: Stacks) -> None:
        self._options, self._tree, self._stacks = options, tree, stacks
        self._tracked: dict[Process, _Tracked] = {}
        self._losses: Counter[str] = Counter()
        self._missed: dict[str, None] = {}
        self._calls_in_vain: dict[str, None] = {}

    def heap_bytes(self, process: Process) -> int:
        """What its arena needs beyond the usual."""
        if not self._options.tracks_memory:
            return 0
        limits = procfs.read(f"/proc/{process.record.pid}/limits")
        limit = re.search(rb"Max address space +(\d+)", limits)
        return heap.size(int(limit[1]) if limit else None)

    def start(self, process: Process, arena: Arena) -> None:
        if self._options.tracks_memory:
            memory = Heap(arena.heap)
            self._tracked[process] = _Tracked(memory, HeapStacks(memory, self._stacks))

    def hide(self, process: Process, context: int) -> None:
        if tracked := self._tracked.get(process):
            tracked.hidden.add(context)

    def _named_event(self, kind: int, text: str, of_class: str) -> int:
        chosen = self._options.memory_classes
        if kind == Value.NOT_TRACKED:
            self._calls_in_vain[text] = None
        elif kind == Value.CLASS or chosen is None or of_class in chosen:
            return self._tree.event(text, self._options.classes_have_context).id
        return _DROPPED

    def _event_of(
        self, process: Process, arena: Arena, subject: int, name: int, is_last: bool
    ) -> int:
        site, kind = divmod(subject, 256)
        if name:
            return self._named_event(kind, *arena.names_at(name))
        if kind in _IN_KILOBYTES:
            return self._tree.event(_IN_KILOBYTES[kind], kind in _AT_EDGES).id
        if kind not in _WITH_SITES or process not in self._tracked:
            return _DROPPED
        tracked = self._tracked[process]
        if subject not in tracked.events:
            stack = tracked.stacks.for_line(site % heap.SITES, process.space, not is_last)
            if stack is None:
                return _WAITING
            tracked.events[subject] = self._tree.event(_WITH_SITES[kind], True, stack).id
        return tracked.events[subject]

    def read(self, process: Process, arena: Arena, threads: Array, is_last: bool) -> None:
        """`threads` has their ids, by entry."""
        values, tracked = arena.totals.whole_numbers(Kind.MEMORY), self._tracked.get(process)
        parts = [*tracked.waiting] if tracked else []
        if values:
            parts.insert(0, _in_kilobytes(values | {"thread": threads[values["entry"]]}))
        if not parts:
            return
        values = tables.concatenate(parts)
        if tracked:
            sites = [] if is_last else tracked.stacks.waiting_sites(process.space)
            waits = np.isin(values["subject"] >> 8, np.array(sites, np.uint64))
            values, tracked.waiting = tables.take(values, ~waits), [tables.take(values, waits)]
        if not tables.length(values):
            return
        _, firsts, places = np.unique(values["subject"], return_index=True, return_inverse=True)
        distinct = zip(*(values[n][firsts].tolist() for n in ("subject", "name")), strict=True)
        ids = [self._event_of(process, arena, subject, name, is_last) for subject, name in distinct]
        events = np.array(ids)[places]
        if tracked:
            is_at_edge = np.isin(values["subject"], list(_AT_EDGES))
            is_hidden = np.isin(values["context"], np.array([*tracked.hidden], np.uint64))
            events[is_at_edge & is_hidden] = _DROPPED
            tracked.waiting.append(tables.take(values, events == _WAITING))
        self._tree.add_values(tables.take(values | {"event": events}, events > 0))

    def _add_by_site(self, name: str, process: Process, tracked: _Tracked, values: Table) -> None:
        """They go to the process's first thread, as in TAU: the others may be long gone."""
        first = min(thread.record.id for thread in process.last_with_tid.values())
        stacks = (tracked.stacks.whole(site, process.space) for site in values["site"].tolist())
        events = [self._tree.event(name, True, stack).id for stack in stacks]
        place = {
            "thread": np.full(len(events), first),
            "context": tracked.heap.contexts_of(values["site"]),
            "event": np.array(events),
        }
        self._tree.add_values(values | place)

    def finish(self, process: Process, has_called_exec: bool = False) -> None:
        """After the last reading. What an exec takes away is no leak."""
        tracked = self._tracked.pop(process, None)
        if tracked:
            self._losses.update({name: tracked.heap.count(name) for name in _LOSSES})
        if has_called_exec or not self._options.tracks_memory:
            return
        files = list(dict.fromkeys(mapping.file for mapping in process.space.mappings))
        self._missed |= dict.fromkeys(allocators.what_is_missed(process.record.executable, files))
        if tracked and tracked.heap.count("site_count"):
            has_exited = tracked.heap.count("has_exited") and not process.live_threads
            name = heap_events.NEVER_FREED if has_exited else heap_events.STILL_IN_USE
            self._add_by_site(name, process, tracked, _live(tracked.heap))
            self._add_by_site(
                heap_events.AT_PEAK, process, tracked, _largest(tracked.heap.at_peak())
            )

    def warnings(self) -> list[str]:
        found = [_LOSSES[name].format(count) for name, count in (+self._losses).items()]
        if self._calls_in_vain:
            found.append(
                f"The program called {listed(list(self._calls_in_vain))}, which does nothing "
                "without `run --memory`."
            )
        return found + list(self._missed)[:_MOST_MISSED]
