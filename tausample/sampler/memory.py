"""Turns what processes note about memory into events: the heap's, and allocation classes."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tausample import heap_events, moments, tables
from tausample.printable import listed
from tausample.runtime import heap
from tausample.runtime.arena import Arena
from tausample.runtime.heap import Heap, Value
from tausample.sampler import allocators
from tausample.sampler.heap_stacks import HeapStacks
from tausample.sampler.options import Options
from tausample.sampler.processes import Process, Thread
from tausample.sampler.stacks import Stacks
from tausample.sampler.timer_tree import TimerTree
from tausample.tables import Table

_WITH_SITES = {Value.ALLOCATE: heap_events.ALLOCATE, Value.FREE: heap_events.FREE}
_IN_KILOBYTES = dict(
    zip(
        (Value.IN_USE, Value.AT_ENTRY, Value.AT_EXIT, Value.INCREASE, Value.DECREASE),
        heap_events.IN_KILOBYTES,
        strict=True,
    )
)
_LOSSES = {
    "blocks_lost": "Heap blocks left out of the bytes in use, frees and leaks, because their "
    "table was full: {:,}. It is smaller under ulimit -v.",
    "stacks_cut": "Allocations and frees whose call path is cut short (no unwind data, too deep, "
    "or too many paths): {:,}. Such a path begins with UNKNOWN.",
}
_DROPPED, _WAITING = 0, -1  # in place of an event's id
_MOST_MISSED = 8


@dataclass
class _Tracked:
    heap: Heap
    stacks: HeapStacks
    waiting: list[Table] = field(default_factory=list)
    hidden: set[int] = field(default_factory=set)  # the contexts of excluded timers


def _in_kilobytes(values: Table) -> Table:
    scale = np.where(np.isin(values["subject"], list(_IN_KILOBYTES)), 1 / heap_events.KILOBYTE, 1)
    scaled = {name: values[name] * scale for name in ("sum", "min", "max")}
    return values | scaled | {"spread": values["spread"] * scale**2}


def _by_site(blocks: Table) -> Table:
    sizes = moments.of_values(blocks["bytes"].astype(float))
    return moments.merge_by(sizes | {"site": blocks["site"]}, ["site"])


class Memory:
    def __init__(self, options: Options, tree: TimerTree, stacks: Stacks) -> None:
        self._options, self._tree, self._stacks = options, tree, stacks
        self.heap_bytes = heap.size() if options.tracks_memory else 0
        self._tracked: dict[Process, _Tracked] = {}
        self._losses: Counter[str] = Counter()
        self._missed: dict[str, None] = {}
        self._calls_in_vain: dict[str, None] = {}

    def start(self, process: Process, arena: Arena) -> None:
        if self.heap_bytes:
            memory = Heap(arena.heap)
            self._tracked[process] = _Tracked(memory, HeapStacks(memory, self._stacks))

    def hide(self, process: Process, context: int) -> None:
        if tracked := self._tracked.get(process):
            tracked.hidden.add(context)

    def _event_at(self, name: str, process: Process, site: int, is_last: bool) -> int:
        stack = self._tracked[process].stacks.of_site(site % heap.SITES, process.space, is_last)
        return _WAITING if stack is None else self._tree.event(name, True, stack).id

    def _named_event(self, kind: int, text: str, of_class: str) -> int:
        chosen = self._options.memory_classes
        if kind == Value.NOT_TRACKED:
            self._calls_in_vain[text] = None
        elif kind == Value.CLASS or chosen is None or of_class in chosen:
            return self._tree.event(text, self._options.classes_have_context).id
        return _DROPPED

    def read(
        self, process: Process, arena: Arena, threads: dict[int, Thread], is_last: bool
    ) -> None:
        """`threads` are by entry."""
        values, tracked = arena.read_memory_values(list(threads)), self._tracked.get(process)
        ids = [threads[entry].record.id for entry in values["entry"].tolist()]
        values = _in_kilobytes(values | {"thread": np.array(ids, np.uint32)})
        if tracked:
            values, tracked.waiting = tables.concatenate([values, *tracked.waiting]), []

        def event_of(subject: int, name: int, context: int) -> int:
            site, kind = divmod(subject, 256)
            if name:
                return self._named_event(kind, *arena.names_at(name))
            if tracked and kind in _WITH_SITES:
                return self._event_at(_WITH_SITES[Value(kind)], process, site, is_last)
            if kind == Value.IN_USE:
                return self._tree.event(heap_events.IN_USE, has_context=False).id
            if tracked and kind in _IN_KILOBYTES and context not in tracked.hidden:
                return self._tree.event(_IN_KILOBYTES[Value(kind)], has_context=True).id
            return _DROPPED

        if not tables.length(values):
            return
        columns = (values[name].tolist() for name in ("subject", "name", "context"))
        events = np.array(list(map(event_of, *columns)))
        self._tree.add_values(tables.take(values | {"event": events}, events > 0))
        if tracked:
            tracked.waiting.append(tables.take(values, events == _WAITING))

    def _add_by_site(self, name: str, process: Process, values: Table) -> None:
        """They go to the process's first thread, as in TAU: the others may be long gone."""
        first = min(thread.record.id for thread in process.last_with_tid.values())
        events = [self._event_at(name, process, site, True) for site in values["site"].tolist()]
        place = {
            "thread": np.full(len(events), first),
            "context": self._tracked[process].heap.contexts_of(values["site"]),
            "event": np.array(events),
        }
        self._tree.add_values(values | place)

    def finish(self, process: Process, has_called_exec: bool = False) -> None:
        """After the last reading. What an exec takes away is no leak."""
        if self.heap_bytes and not has_called_exec:
            files = list(dict.fromkeys(mapping.file for mapping in process.space.mappings))
            self._missed |= dict.fromkeys(
                allocators.what_is_missed(process.record.executable, files)
            )
        if (tracked := self._tracked.get(process)) is None:
            return
        memory = tracked.heap
        self._losses.update({name: memory.count(name) for name in _LOSSES})
        if not has_called_exec:
            shards = [_by_site(memory.blocks_in(shard)) for shard in range(heap.SHARDS)]
            live = moments.merge_by(tables.concatenate(shards), ["site"])
            has_exited = memory.count("has_exited") and not process.live_threads
            self._add_by_site(
                heap_events.NEVER_FREED if has_exited else heap_events.STILL_IN_USE,
                *(process, tables.take(live, live["site"] != 0)),
            )
        if not has_called_exec and memory.count("peak"):
            self._add_by_site(heap_events.AT_PEAK, process, _by_site(memory.at_peak()))
        del self._tracked[process]

    def warnings(self) -> list[str]:
        found = [_LOSSES[name].format(count) for name, count in (+self._losses).items()]
        if self._calls_in_vain:
            found.append(
                f"The program called {listed(list(self._calls_in_vain))}, which does nothing "
                "without `run --memory`."
            )
        return found + list(self._missed)[:_MOST_MISSED]
