"""Gives timers, events and contexts their ids in the recording, whoever measured them.

BPF and the runtime know a context by a hash that differs between processes. Here equal paths get
one small number, and the timers that a select file excludes drop out of them.
"""

import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tausample import moments, tables
from tausample.printable import counted
from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.tables import Array, Table

# In place of a timer's id. An OpenMP worker's part of a region lies under the opener's context,
# beneath a level for each of the opener's callers. Those levels have no timer in the recording.
HIDDEN, OPENERS_CALLER, WORKER = 0, -1, -2
_MOST_OVERLAPS = 4
# With fewer rows than this, numpy's ways to avoid work cost more than the work.
_FEW_ROWS = 200


class _Pending:
    """The rows of one of a slice's tables, which still have words for contexts."""

    def __init__(self, columns: dict[str, str]) -> None:
        self._empty = schema.table_of(columns, [])
        self._parts: list[Table] = []

    def add(self, rows: Table) -> None:
        """A column that it lacks is all zeros."""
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
        """Providers are read in turn, so a row whose parent is too new waits for the next slice."""
        parts, self._parts = self._parts or [self._empty], []
        table = parts[0] if len(parts) == 1 else tables.concatenate(parts)
        ids = ids_of(table["context"])
        if is_last or schema.UNKNOWN_CONTEXT not in ids:
            return table, ids
        is_due = (ids != schema.UNKNOWN_CONTEXT) | (ids == table["context"])
        self.add(tables.take(table, ~is_due))
        return tables.take(table, is_due), ids[is_due]


class TimerTree:
    def __init__(self, writer: Writer, origin: int, counter_count: int) -> None:
        self._writer, self._origin = writer, origin
        self.timers: dict[int, schema.Timer] = {}
        self._events: dict[tuple[str, bool, int], schema.Event] = {}
        self._words: dict[int, tuple[int, int, int]] = {}  # parent, timer and call site
        fixed = (schema.ROOT_CONTEXT, schema.OVERFLOW_CONTEXT, schema.UNKNOWN_CONTEXT)
        self._ids = {word: word for word in fixed}
        self._by_path: dict[tuple[int, int, int], int] = {}
        of_totals = schema.with_counters(schema.TIMER_TOTALS, counter_count)
        self._totals = _Pending(of_totals | {"unreturned": "i8"})
        self._waits, self._values = _Pending(schema.WAITS), _Pending(schema.EVENTS)
        self._new_overlaps: dict[tuple[int, int], None] = {}
        self._overlaps: dict[tuple[str, str], None] = {}
        self._new_throttled: list[int] = []
        self._retired: list[list[int]] = [[], []]
        self._beneath: dict[int, set[int]] = defaultdict(set)  # by word
        self._parents: dict[int, tuple[int, int]] = {}  # by context: its parent, and its timer
        self.workers_timer = HIDDEN
        self.notes: list[str] = []  # from the runtime

    def new_timer(self, name: str, group: str, frame: int, provider: str) -> schema.Timer:
        timer = schema.Timer(len(self.timers) + 1, name, group, frame, provider)
        self.timers[timer.id] = timer
        self._writer.define(timer)
        return timer

    def event(self, name: str, has_context: bool, stack: int = 0) -> schema.Event:
        if (key := (name, has_context, stack)) not in self._events:
            self._events[key] = schema.Event(len(self._events) + 1, name, has_context, stack=stack)
            self._writer.define(self._events[key])
        return self._events[key]

    def mark_throttled(self, record: schema.Timer | schema.Event) -> None:
        if record.throttled is None:
            record.throttled = time.monotonic_ns() - self._origin
            self._writer.define(record)

    def define(self, word: int, parent: int, timer: int, call_site: int) -> None:
        self._words[word] = parent, timer, call_site
        self._beneath[parent].add(word)

    def retire(self, words: list[int]) -> None:
        """Forgets an ended process's words, once its last samples and totals are written."""
        self._retired[-1] += words

    def _forget(self, words: list[int]) -> None:
        """With BPF's words beneath them, which no other process has either."""
        for word in words:
            if (known := self._words.pop(word, None)) is None:
                continue
            self._ids.pop(word, None)
            self._beneath.get(known[0], set()).discard(word)
            words += self._beneath.pop(word, ())

    def add_totals(self, growth: Table) -> None:
        self._totals.add(growth)

    def add_values(self, values: Table) -> None:
        if tables.length(values) > _FEW_ROWS:
            columns = {name: values[name].astype(kind) for name, kind in schema.EVENTS.items()}
            values = moments.merge_by(columns, list(schema.EVENT_KEYS))
        self._values.add(values)

    def add_overlap(self, stopped: int, inner: int) -> None:
        self._new_overlaps[stopped, inner] = None

    def add_throttled(self, words: list[int]) -> None:
        self._new_throttled += words

    def id_of(self, word: int) -> int:
        path: dict[int, None] = {}
        while word not in self._ids:
            if word not in self._words or word in path:
                return schema.UNKNOWN_CONTEXT
            path[word] = None
            word = self._words[word][0]
        context = self._ids[word]
        for word in reversed(path):
            _, timer, call_site = self._words[word]
            if timer == WORKER:
                context, timer, call_site = self._child(context, HIDDEN, 0), self.workers_timer, 0
            if timer == OPENERS_CALLER:
                context = self._child(context, HIDDEN, call_site) if call_site else context
            elif timer != HIDDEN:
                context = self._child(context, timer, call_site)
            self._ids[word] = context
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

    def _timer_of(self, word: int) -> schema.Timer | None:
        timer = self._words[word][1] if word in self._words else HIDDEN
        return self.timers.get(self.workers_timer if timer == WORKER else timer)

    def place_of(self, word: int) -> tuple[int, bool]:
        """Its context, and whether it is a timer that is shown."""
        return self.id_of(word), self._timer_of(word) is not None

    def _is_workers(self, word: int) -> bool:
        return word in self._words and self._words[word][1] == WORKER

    def _timed_above(self, word: int) -> list[int]:
        context, found = self.id_of(self._words[word][0]), []
        while context in self._parents:
            parent, timer = self._parents[context]
            found += [context] * (timer != HIDDEN)
            context = parent
        return found

    def _lent_to_openers(self, totals: Table, words: Array, workers: list[int]) -> Table:
        """A worker spends its time in all the timers above its region too, but calls none."""
        above = {word: self._timed_above(word) for word in workers}
        rows = np.flatnonzero(np.isin(words, np.array(workers, words.dtype)))
        paths = [above[word] for word in words[rows].tolist()]
        lent = tables.take(totals, np.repeat(rows, list(map(len, paths))))
        contexts = np.array([context for path in paths for context in path], np.uint64)
        return lent | {"context": contexts, "calls": lent["calls"] * 0}

    def _ids_of(self, words: Array) -> Array:
        if len(words) <= _FEW_ROWS:
            return np.array([self._ids.get(w) or self.id_of(w) for w in words.tolist()], np.uint64)
        distinct, places = np.unique(words, return_inverse=True)
        return np.array(list(map(self.id_of, distinct.tolist())), np.uint64)[places]

    def _count_unreturned(self, words: Array, counts: Array) -> None:
        for row in (counts > 0).nonzero()[0].tolist():
            word = int(words[row])
            # A worker may end before the opener has stopped its timers.
            is_seated = self._is_workers(word) or self._is_workers(self._words.get(word, (0,))[0])
            if (timer := self._timer_of(word)) and not (is_seated and timer.group == "openmp"):
                timer.unreturned += int(counts[row])
                self._writer.define(timer)

    def _take_totals(self, is_last: bool) -> Table:
        totals, ids = self._totals.take(self._ids_of, is_last)
        words = totals["context"]
        self._count_unreturned(words, totals["unreturned"])
        totals = {name: totals[name] for name in totals if name != "unreturned"} | {"context": ids}
        has_grown = np.any([totals[n] for n in totals if n not in schema.TIMER_KEYS], axis=0)
        totals, words = tables.take(totals, has_grown), words[has_grown]
        distinct, shown = set(words.tolist()), totals
        if hidden := [word for word in distinct if word and not self._timer_of(word)]:
            shown = tables.take(totals, ~np.isin(words, np.array(hidden, words.dtype)))
        if workers := list(filter(self._is_workers, distinct)):
            return tables.concatenate([shown, self._lent_to_openers(totals, words, workers)])
        return shown

    def slice_of(
        self, start: int, end: int, samples: Table, waits: Table, is_last: bool
    ) -> schema.Slice:
        """All that was added since the last one, with ids in place of words."""
        values, ids = self._values.take(self._ids_of, is_last)
        samples = samples | {"context": self._ids_of(samples["context"])}
        piece = schema.Slice(
            start, end, samples, self._take_totals(is_last), values | {"context": ids}
        )
        self._waits.add(waits)
        waits, ids = self._waits.take(self._ids_of, is_last)
        piece.waits = waits | {"context": ids}
        for timer in filter(None, map(self._timer_of, self._new_throttled)):
            self.mark_throttled(timer)
        self._new_throttled = [word for word in self._new_throttled if word not in self._words]
        for pair in [pair for pair in self._new_overlaps if all(w in self._words for w in pair)]:
            del self._new_overlaps[pair]
            stopped, inner = map(self._timer_of, pair)
            if stopped and inner:
                self._overlaps[stopped.name, inner.name] = None
        self._forget(self._retired.pop(0))
        self._retired.append([])
        return piece

    def warnings(self) -> list[str]:
        rest = len(self._overlaps) - _MOST_OVERLAPS
        overlaps = [
            f"Timers overlap: '{stopped}' ended while '{inner}', which began inside it, was still "
            "running. Each keeps its own time; end the inner one first to get a true tree."
            for stopped, inner in list(self._overlaps)[:_MOST_OVERLAPS]
        ] + [f"{counted(rest, 'more pair')} of timers overlap."] * (rest > 0)
        return [*self.notes, *overlaps]
