"""Gives timers, events and contexts their ids in the recording, whoever measured them.

A context is a path of nested timers. BPF and the runtime know it by a context hash, which differs
between processes. Here equal paths get one small id, and the timers that a select file excludes
drop out of the paths.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tausample.catalog import timers as notes
from tausample.catalog.events import EventType
from tausample.catalog.notes import Note
from tausample.columns import moments, tables
from tausample.columns.tables import Array, Table
from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.sampler.store.late_slices import MOMENT

# These stand in place of a timer's id. HIDDEN is for a timer that is excluded. An OpenMP WORKER's
# part of a region lies under the context of the thread that opened the region, beneath one
# OPENERS_CALLER level for each of that thread's callers. Those levels have no recorded timer.
HIDDEN, OPENERS_CALLER, WORKER = 0, -1, -2
_MOST_OVERLAPS = 4
# With fewer rows than this, numpy's ways to avoid work cost more than the work.
_FEW_ROWS = 200


class _Pending:
    """The rows for one table of the next slice, whose contexts are still context hashes."""

    def __init__(self, columns: dict[str, str]) -> None:
        self._empty = schema.table_of(columns, [])
        self._parts: list[Table] = []

    @property
    def is_empty(self) -> bool:
        return not self._parts

    def add(self, rows: Table) -> None:
        """Adds rows. A column that they lack is filled with zeros."""
        if count := tables.length(rows):
            self._parts.append(
                {
                    name: rows[name].astype(like.dtype)
                    if name in rows
                    else np.zeros(count, like.dtype)
                    for name, like in self._empty.items()
                }
            )

    def take(self, ids_of: Callable[[Array], Array], is_last: bool) -> tuple[Table, Array]:
        """Returns the rows that are due, and the ids of their contexts.

        BPF and the runtime are read one after the other, so a row's parent may not be defined yet.
        Such a row waits for the next slice, unless this is the last.
        """
        parts, self._parts = self._parts or [self._empty], []
        table = parts[0] if len(parts) == 1 else tables.concatenate(parts)
        ids = ids_of(table["context"])
        if is_last or schema.UNKNOWN_CONTEXT not in ids:
            return table, ids
        is_due = (ids != schema.UNKNOWN_CONTEXT) | (ids == table["context"])
        self.add(tables.take(table, ~is_due))
        return tables.take(table, is_due), ids[is_due]


class TimerTree:
    """The recording's timers, events and contexts, and their rows for the next slice."""

    def __init__(self, writer: Writer, counter_count: int) -> None:
        self._writer = writer
        self.timers: dict[int, schema.Timer] = {}
        self._events: dict[tuple[EventType, bool, int], schema.Event] = {}
        # The parent's context hash, the timer and the call site.
        self._definitions: dict[int, tuple[int, int, int]] = {}  # by context hash
        fixed = (schema.ROOT_CONTEXT, schema.OVERFLOW_CONTEXT, schema.UNKNOWN_CONTEXT)
        self._ids = {context_hash: context_hash for context_hash in fixed}
        self._by_path: dict[tuple[int, int, int], int] = {}
        of_totals = schema.with_counters(schema.TIMER_TOTALS, counter_count)
        self._totals = _Pending(of_totals | {"unreturned": "i8"})
        self._exclusive_totals = _Pending(of_totals)
        self._waits = _Pending(schema.WAITS | MOMENT)
        self._values = _Pending(schema.EVENTS | MOMENT)
        self._blocking_calls = _Pending(schema.BLOCKING_CALLS)
        self._collectives = _Pending(schema.COLLECTIVES)
        self._delays = _Pending(schema.DELAYS)
        self._held_samples: Table = {}
        self._new_overlaps: dict[tuple[int, int], None] = {}
        self._overlaps: dict[tuple[str, str], None] = {}
        self._new_throttled: list[int] = []
        self._retired: list[list[int]] = [[], []]
        self._beneath: dict[int, set[int]] = defaultdict(set)  # by context hash
        self._parents: dict[int, tuple[int, int]] = {}  # by context: its parent, and its timer
        self.workers_timer = HIDDEN  # the timer that is shown for a WORKER level

    def new_timer(
        self, name: str, *, group: schema.TimerGroup, provider: schema.Provider, frame: int = 0
    ) -> schema.Timer:
        """Defines a timer. `frame` is that of its entry, if it times a function."""
        timer = schema.Timer(
            id=len(self.timers) + 1, name=name, group=group, frame=frame, provider=provider
        )
        self.timers[timer.id] = timer
        self._writer.define(timer)
        return timer

    def event(self, type: EventType, *, has_context: bool, stack: int = 0) -> schema.Event:
        """Returns the event of this type, and defines it if it is new.

        With `has_context`, reports keep its values apart by the timers that they occurred in.
        """
        if (key := (type, has_context, stack)) not in self._events:
            self._events[key] = schema.Event.of(
                len(self._events) + 1, type, has_context=has_context, stack=stack
            )
            self._writer.define(self._events[key])
        return self._events[key]

    def mark_throttled(self, record: schema.Timer | schema.Event, moment: int) -> None:
        """Records that measuring has stopped at `moment`, which counts from the origin."""
        if record.throttled is None:
            record.throttled = moment
            self._writer.define(record)

    def define(self, context_hash: int, parent: int, timer: int, call_site: int) -> None:
        """Defines a context hash: `timer`, called from the frame `call_site` within `parent`."""
        self._definitions[context_hash] = parent, timer, call_site
        self._beneath[parent].add(context_hash)

    def retire(self, hashes: list[int]) -> None:
        """Forgets an ended process's context hashes, once its last rows are written."""
        self._retired[-1] += hashes

    def _forget(self, hashes: list[int]) -> None:
        """Forgets context hashes, and BPF's hashes beneath them, which no other process has."""
        for context_hash in hashes:
            if (known := self._definitions.pop(context_hash, None)) is None:
                continue
            self._ids.pop(context_hash, None)
            self._beneath.get(known[0], set()).discard(context_hash)
            hashes += self._beneath.pop(context_hash, ())

    def add_totals(self, deltas: Table) -> None:
        """Adds to timers. The columns are those of schema.TIMER_TOTALS, with context hashes."""
        self._totals.add(deltas)

    def add_exclusive_totals(self, deltas: Table) -> None:
        """Like `add_totals`, but adds each row to all the timers around it too, and to the root."""
        self._exclusive_totals.add(deltas)

    def add_values(self, values: Table, moment: int | None = None) -> None:
        """Adds to events. The columns are those of schema.EVENTS, with context hashes.

        Give `moment` if the time is known at which the values occurred, and it is not now.
        """
        if tables.length(values) > _FEW_ROWS:
            columns = {name: values[name].astype(kind) for name, kind in schema.EVENTS.items()}
            values = moments.merge_by(columns, list(schema.EVENT_KEYS))
        if moment is not None:
            values = values | {"moment": np.full(tables.length(values), moment)}
        self._values.add(values)

    def add_value(
        self,
        type: EventType,
        value: float,
        *,
        thread: int,
        context_hash: int | None = None,
        moment: int | None = None,
    ) -> None:
        """Adds one value of an event. It is for rare events: `add_values` takes many at once.

        With a `context_hash`, reports show the value under that timer.
        """
        event = self.event(type, has_context=context_hash is not None)
        row = {"thread": thread, "context": context_hash or schema.ROOT_CONTEXT, "event": event.id}
        keys = {name: np.array([number], np.uint64) for name, number in row.items()}
        self.add_values(keys | moments.of_values(np.array([value], float)), moment)

    def add_blocking_calls(self, rows: Table) -> None:
        """Adds rows with the columns of schema.BLOCKING_CALLS, and with context hashes."""
        self._blocking_calls.add(rows)

    def add_collectives(self, rows: Table) -> None:
        """Adds rows with the columns of schema.COLLECTIVES, and with context hashes."""
        self._collectives.add(rows)

    def add_delays(self, rows: Table) -> None:
        """Adds rows with the columns of schema.DELAYS. Their contexts are ids, from `ids_of`."""
        self._delays.add(rows)

    def add_overlap(self, stopped: int, inner: int) -> None:
        """Notes that one context's timer ended while that of a context inside it was running."""
        self._new_overlaps[stopped, inner] = None

    def add_throttled(self, hashes: list[int]) -> None:
        """Notes that the runtime has throttled the timers of these context hashes."""
        self._new_throttled += hashes

    def id_of(self, context_hash: int) -> int:
        """Returns a context hash's id; UNKNOWN_CONTEXT if part of its path is not defined yet."""
        path: dict[int, None] = {}
        while context_hash not in self._ids:
            if context_hash not in self._definitions or context_hash in path:
                return schema.UNKNOWN_CONTEXT
            path[context_hash] = None
            context_hash = self._definitions[context_hash][0]
        context = self._ids[context_hash]
        for context_hash in reversed(path):
            _, timer, call_site = self._definitions[context_hash]
            if timer == WORKER:
                context, timer, call_site = self._child(context, HIDDEN, 0), self.workers_timer, 0
            if timer == OPENERS_CALLER:
                context = self._child(context, HIDDEN, call_site) if call_site else context
            elif timer != HIDDEN:
                context = self._child(context, timer, call_site)
            self._ids[context_hash] = context
        return context

    def _child(self, parent: int, timer: int, call_site: int) -> int:
        key = parent, timer, call_site
        if key not in self._by_path:
            context = self._by_path[key] = schema.UNKNOWN_CONTEXT + 1 + len(self._by_path)
            self._writer.add_row("contexts", (context, parent, timer))
            self._parents[context] = parent, timer
            if call_site:
                self._writer.add_row("call_sites", (context, call_site))
        return self._by_path[key]

    def _timer_of(self, context_hash: int) -> schema.Timer | None:
        timer = self._definitions[context_hash][1] if context_hash in self._definitions else HIDDEN
        return self.timers.get(self.workers_timer if timer == WORKER else timer)

    def trace_context_of(self, context_hash: int) -> tuple[int, bool]:
        """Returns a context hash's id, and whether its innermost timer is shown."""
        return self.id_of(context_hash), self._timer_of(context_hash) is not None

    def _is_workers(self, context_hash: int) -> bool:
        return context_hash in self._definitions and self._definitions[context_hash][1] == WORKER

    def _timed_path(self, context: int) -> list[int]:
        """Returns the ids of the contexts at or above this id that end in a shown timer."""
        found = []
        while context in self._parents:
            parent, timer = self._parents[context]
            if timer != HIDDEN:
                found.append(context)
            context = parent
        return found

    def timers_at(self, context: int) -> list[schema.Timer]:
        """Returns the timers that are open in the context with this id, innermost first."""
        return [self.timers[self._parents[each][1]] for each in self._timed_path(context)]

    def _rows_above_regions(self, totals: Table, hashes: Array, workers: list[int]) -> Table:
        """Returns rows that give workers' time, but no calls, to all timers above their region."""
        above = {each: self._timed_path(self.id_of(self._definitions[each][0])) for each in workers}
        rows = np.flatnonzero(np.isin(hashes, np.array(workers, hashes.dtype)))
        paths = [above[context_hash] for context_hash in hashes[rows].tolist()]
        copies = tables.take(totals, np.repeat(rows, list(map(len, paths))))
        contexts = np.array([context for path in paths for context in path], np.uint64)
        return copies | {"context": contexts, "calls": np.zeros_like(copies["calls"])}

    def ids_of(self, hashes: Array) -> Array:
        """Returns `id_of` for each of the context hashes."""
        if len(hashes) <= _FEW_ROWS:
            return np.array(
                [self._ids.get(each) or self.id_of(each) for each in hashes.tolist()], np.uint64
            )
        distinct, indices = np.unique(hashes, return_inverse=True)
        return np.array(list(map(self.id_of, distinct.tolist())), np.uint64)[indices]

    def _count_unreturned(self, hashes: Array, counts: Array) -> None:
        for row in (counts > 0).nonzero()[0].tolist():
            context_hash = int(hashes[row])
            # A worker may end before the thread that opened its region has stopped its timers.
            is_of_worker = self._is_workers(context_hash) or self._is_workers(
                self._definitions.get(context_hash, (0,))[0]
            )
            if (timer := self._timer_of(context_hash)) and not (
                is_of_worker and timer.group == schema.TimerGroup.OPENMP
            ):
                timer.unreturned += int(counts[row])
                self._writer.define(timer)

    def _take_totals(self, is_last: bool) -> Table:
        totals, ids = self._totals.take(self.ids_of, is_last)
        hashes = totals["context"]
        self._count_unreturned(hashes, totals["unreturned"])
        totals = {name: totals[name] for name in totals if name != "unreturned"} | {"context": ids}
        has_grown = np.any([totals[n] for n in totals if n not in schema.TIMER_KEYS], axis=0)
        totals, hashes = tables.take(totals, has_grown), hashes[has_grown]
        distinct, shown = set(hashes.tolist()), totals
        if hidden := [each for each in distinct if each and not self._timer_of(each)]:
            shown = tables.take(totals, ~np.isin(hashes, np.array(hidden, hashes.dtype)))
        if workers := list(filter(self._is_workers, distinct)):
            return tables.concatenate([shown, self._rows_above_regions(totals, hashes, workers)])
        return shown

    def _take_exclusive_totals(self, is_last: bool) -> Table:
        """Returns those totals as inclusive ones, with a row for each timer on the way up."""
        totals, ids = self._exclusive_totals.take(self.ids_of, is_last)
        paths = [
            [schema.ROOT_CONTEXT, context]
            if context in (schema.OVERFLOW_CONTEXT, schema.UNKNOWN_CONTEXT)
            else [schema.ROOT_CONTEXT, *self._timed_path(context)]
            for context in ids.tolist()
        ]
        lengths = np.array(list(map(len, paths)), int)
        copies = tables.take(totals, np.repeat(np.arange(len(paths)), lengths))
        return copies | {"context": np.array([each for path in paths for each in path], np.uint64)}

    def _take_timers(self, is_last: bool) -> Table:
        totals = self._take_totals(is_last)
        if self._exclusive_totals.is_empty:
            return totals
        return tables.concatenate([totals, self._take_exclusive_totals(is_last)])

    def _due_samples(self, samples: Table, is_last: bool) -> Table:
        """Returns the samples for this slice, with the ids of their contexts.

        A sample that was taken after the timers were read may be in a context that is not defined
        yet. It is held back for one slice.
        """
        overdue, self._held_samples = self._held_samples, {}
        ids = self.ids_of(samples["context"])
        if not is_last and schema.UNKNOWN_CONTEXT in ids:
            is_due = (ids != schema.UNKNOWN_CONTEXT) | (ids == samples["context"])
            self._held_samples = tables.take(samples, ~is_due)
            samples, ids = tables.take(samples, is_due), ids[is_due]
        due = samples | {"context": ids}
        if not overdue:
            return due
        return tables.concatenate([overdue | {"context": self.ids_of(overdue["context"])}, due])

    def _record_throttled(self, moment: int) -> None:
        """Marks the timers that the runtime has throttled. Undefined contexts are tried again."""
        for timer in filter(None, map(self._timer_of, self._new_throttled)):
            self.mark_throttled(timer, moment)
        self._new_throttled = [h for h in self._new_throttled if h not in self._definitions]

    def _record_overlaps(self) -> None:
        """Finds the names of the timers that overlapped. Undefined contexts are tried again."""
        for pair in list(self._new_overlaps):
            if all(each in self._definitions for each in pair):
                del self._new_overlaps[pair]
                stopped, inner = map(self._timer_of, pair)
                if stopped and inner:
                    self._overlaps[stopped.name, inner.name] = None

    def slice_of(
        self, *, start: int, end: int, samples: Table, waits: Table, is_last: bool
    ) -> schema.Slice:
        """Returns all that was added since the last slice, with ids in place of context hashes.

        Its samples, waits and events still have the column `moment`; see late_slices.py.
        """
        values, ids = self._values.take(self.ids_of, is_last)
        piece = schema.Slice(
            start=start,
            end=end,
            samples=self._due_samples(samples, is_last),
            timers=self._take_timers(is_last),
            events=values | {"context": ids},
        )
        self._waits.add(waits)
        waits, ids = self._waits.take(self.ids_of, is_last)
        piece.waits = waits | {"context": ids}
        rows, ids = self._blocking_calls.take(self.ids_of, is_last)
        piece.blocking_calls = rows | {"context": ids}
        rows, ids = self._collectives.take(self.ids_of, is_last)
        piece.collectives = rows | {"context": ids}
        piece.delays = self._delays.take(np.copy, is_last=True)[0]
        self._record_throttled(end)
        self._record_overlaps()
        self._forget(self._retired.pop(0))
        self._retired.append([])
        return piece

    def overlap_notes(self) -> list[Note]:
        """Returns a note for each of the first few pairs of timers that have overlapped."""
        pairs = list(self._overlaps)
        found = [notes.OVERLAP(stopped=a, inner=b) for a, b in pairs[:_MOST_OVERLAPS]]
        if len(pairs) > _MOST_OVERLAPS:
            found.append(notes.MORE_OVERLAPS(count=len(pairs) - _MOST_OVERLAPS))
        return found
