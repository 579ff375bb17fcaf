"""Takes the timers, events and counters of one arena into the timer tree."""

from collections import Counter

import numpy as np

from tausample.analysis.rules import mpi_names
from tausample.catalog.events import named
from tausample.catalog.python import AT_EXIT
from tausample.columns.tables import Array, Table
from tausample.runtime import python
from tausample.runtime.reader.layouts import Kind
from tausample.sampler.processes import address_space
from tausample.sampler.sources.arena_source import ProcessArena
from tausample.sampler.sources.runtime import construct_sites
from tausample.sampler.sources.runtime.timers import RuntimeTimers, family_of
from tausample.sampler.store.store import Store
from tausample.sampler.store.timer_tree import HIDDEN

# The recording's loss counters, by the arena's.
_LOSSES = {
    "calls_lost": "timer_calls_lost",
    "calls_in_signals": "timer_calls_in_signals",
    "values_not_finite": "values_not_finite",
}
_DEFINITION = ("row", "kind", "context", "parent", "subject", "name", "call_site")


class ArenaTotals:
    """What has been read so far from one arena."""

    def __init__(self, store: Store, owner: ProcessArena, timers: RuntimeTimers) -> None:
        self._store, self._owner, self._timers = store, owner, timers
        self._undefined: list[tuple[int, ...]] = []  # with the fields of _DEFINITION
        self._losses: Counter[str] = Counter()
        self.context_hashes: set[int] = set()  # those that it has defined

    def define(self, new: Table, is_last: bool) -> None:
        """Defines the contexts of new rows, and of earlier ones that had to wait."""
        store, arena, process = self._store, self._owner.arena, self._owner.process
        if new:
            self._undefined += zip(*(new[name].tolist() for name in _DEFINITION), strict=True)
        space, waiting = process.space, []
        cost = round(arena.count("call_ticks") * store.ticks.length)
        for definition in self._undefined:
            row, kind, context, parent, subject, name, call_site = definition
            native_site = 0 if python.is_line(call_site) else call_site
            addresses = [address for address in (0 if name else subject, native_site) if address]
            # An address may be in a library that is too new for the backend to have reported it.
            if not is_last and not all(address_space.find(space.mappings, a) for a in addresses):
                waiting.append(definition)
                continue
            if name:
                text, groups = arena.names_at(name)
                timer = self._timers.named(text, groups, cost)
                if family := family_of(groups):
                    store.reach.of(process).timed.add(family)
                    if mpi_names.starts_library(text.removesuffix("()")):
                        store.processes.note_mpi_start(process)
            else:
                timer = self._timers.function(space, subject, cost)
            if timer == HIDDEN and kind == Kind.FLAT:
                arena.totals.exclude(row, context)
            elif timer == HIDDEN:
                self._owner.hidden.add(context)
            frame = self._frame_of(call_site, timer) if call_site and timer else 0
            store.tree.define(context, parent, timer, frame)
            self.context_hashes.add(context)
        self._undefined = waiting

    def _frame_of(self, call_site: int, timer: int) -> int:
        """Returns the frame for a return address, or for the line of Python that stands for one."""
        store, process = self._store, self._owner.process
        if python.is_line(call_site):
            return self._owner.python_line(call_site).frame
        if timer > HIDDEN:
            record = store.tree.timers[timer]
            is_finalize = record.name.removesuffix("()") == "MPI_Finalize"
            if is_finalize and store.python.is_interpreters(process, call_site):
                return store.stacks.note_frame(AT_EXIT)
            call_site = construct_sites.corrected(process.space, record, call_site)
        return store.stacks.user_frame(process.space, call_site - 1)

    def add_deltas(self, timers: Table, thread_ids: Array) -> None:
        """Adds the deltas of `timers`, and reads and adds those of events, counters and losses."""
        store, arena, tree = self._store, self._owner.arena, self._store.tree
        if timers:
            time = np.rint(timers["ticks"] * store.ticks.length)
            tree.add_totals(timers | {"thread": thread_ids[timers["entry"]], "time": time})
            store.losses["timer_calls_overflowed"] += int(timers["calls"] @ timers["is_overflow"])
        tree.add_throttled(arena.totals.throttled())
        if events := arena.totals.events():
            keys = list(zip(events["name"].tolist(), events["kind"].tolist(), strict=True))
            ids = {key: self._event_id(*key) for key in dict.fromkeys(keys)}
            event = np.array([ids[key] for key in keys])
            tree.add_values(events | {"thread": thread_ids[events["entry"]], "event": event})
        if bpf := store.backend.bpf:
            counts = arena.totals.counts(lambda entry: bpf.counts_of(int(thread_ids[entry])))
            if counts:
                tree.add_totals(counts | {"thread": thread_ids[counts["entry"]]})
        for theirs, ours in _LOSSES.items():
            if (count := arena.count(theirs)) > self._losses[ours]:
                store.losses[ours] += count - self._losses[ours]
                self._losses[ours] = count
        if init := self._time_of("mpi_init"):
            finalize = self._time_of("mpi_finalize")
            store.processes.note_mpi_calls(self._owner.process, init=init, finalize=finalize)

    def _time_of(self, field: str) -> int | None:
        """Returns the recording's time of a tick in the arena's counts, if that has been set."""
        tick = self._owner.arena.count(field)
        return self._store.ticks.time_of(tick) - self._store.origin if tick else None

    def _event_id(self, name: int, kind: int) -> int:
        type = named(self._owner.arena.names_at(name)[0])
        return self._store.tree.event(type, has_context=kind == Kind.CONTEXT_EVENT).id
