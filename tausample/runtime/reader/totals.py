"""Reads the deltas of an arena's rows: what has been added to each since the last reading.

The program can write anything there, so every index from it is bounded before use.
"""

from collections.abc import Callable, Mapping

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.runtime.reader import layouts
from tausample.runtime.reader.layouts import FlatState, Kind

_READ_SO_FAR = np.dtype(
    [
        *((name, "i8") for name in ("is_known", "state", "calls", "ticks", "unreturned")),
        *((name, "f8") for name in ("sum", "squares")),
        ("whole_sum", "i8"),
        *((name, "u8") for name in ("low_squares", "high_squares")),
        ("counts", "i8", layouts.MAX_COUNTERS),
    ]
)
# The kinds that are read together, under the first of each.
_READ_TOGETHER = (
    (Kind.TIMER, Kind.FLAT),
    (Kind.FLAT,),
    (Kind.EVENT, Kind.CONTEXT_EVENT),
    tuple(kind for kind in Kind if Kind.METADATA <= kind < Kind.PRIVATE),
    (Kind.COUNTS,),
    (Kind.REPORT,),
)
_WHOLE_SUMS = ("whole_sum", "low_squares", "high_squares")


class Totals:
    """The rows of one arena, and what has been read of them. Call `choose` before each reading.

    The tables that it returns have the column `entry`, the thread's index in the arena. A table
    with no rows has no columns either.
    """

    def __init__(self, rows: Array, owners: Array, pages_used: Array) -> None:
        self._rows, self._owners, self._pages_used = rows, owners, pages_used
        self._before = np.zeros(len(rows), _READ_SO_FAR)
        self._forget_choice()

    def _forget_choice(self) -> None:
        self._pages: tuple[list[int], bytes] | None = None
        self._candidates: Table = {}
        self._kinds = b""
        self._chosen: dict[int, Table] = {}

    def _rows_of(self, entries: list[int], owners: Array) -> Table:
        owners = owners.astype(np.int64) - 1
        is_wanted = np.zeros(layouts.MAX_THREADS + 1, bool)  # the last is for pages of nobody's
        is_wanted[entries] = True
        pages = np.flatnonzero(is_wanted[np.minimum(owners, layouts.MAX_THREADS)])
        rows = (pages[:, None] * layouts.ROWS_IN_PAGE + np.arange(layouts.ROWS_IN_PAGE)).ravel()
        return {"row": rows, "entry": np.repeat(owners[pages], layouts.ROWS_IN_PAGE)}

    def choose(self, entries: list[int]) -> Table:
        """Finds the rows of these entries for the other methods, and returns the new timers' rows.

        Rows are only ever added, and soon no more are, so the last choice usually still holds.
        """
        owners = self._owners[: self._pages_used[0]].copy()
        if (pages := (entries, owners.tobytes())) != self._pages:
            self._forget_choice()
            self._pages, self._candidates = pages, self._rows_of(entries, owners)
        kinds = self._rows["kind"][self._candidates["row"]]
        if kinds.tobytes() == self._kinds:
            return {}
        self._kinds, self._chosen = kinds.tobytes(), {}
        present = set(np.bincount(kinds).nonzero()[0].tolist())
        of_features = [(kind,) for kind in present if kind >= Kind.FIRST_FEATURE]
        for group in (*_READ_TOGETHER, *of_features):
            if found := present.intersection(group):
                is_chosen = np.logical_or.reduce([kinds == kind for kind in found])
                chosen = tables.take(self._candidates | {"kind": kinds}, is_chosen)
                chosen["context"] = self._rows["frame"]["context"][chosen["row"]]
                self._chosen[group[0]] = chosen
        if not (timers := self._chosen.get(Kind.TIMER)):
            return {}
        timers["is_overflow"] = timers["kind"] == Kind.FLAT
        new = tables.take(timers, self._deltas(timers["row"], "is_known", 1) != 0)
        return new | self._columns(new["row"], "parent subject name call_site")

    def _deltas(self, rows: Array, name: str, values: Array | int) -> Array:
        """Returns the deltas of one field of some rows, and remembers `values` as read."""
        before = self._before[name]
        deltas: Array = values - before[rows]
        before[rows] = values
        return deltas

    def _columns(self, rows: Array, names: str) -> Table:
        return {name: self._rows[name][rows] for name in names.split()}

    def _called(self, kind: int) -> Table:
        """Returns the rows of a kind that have new values, with their number as `count`.

        The count is written last and read first, so a value is never left without one.
        """
        if not (chosen := self._chosen.get(kind)):
            return {}
        counts = self._deltas(chosen["row"], "calls", self._rows["calls"][chosen["row"]])
        (changed_rows,) = (counts > 0).nonzero()
        return tables.take(chosen | {"count": counts}, changed_rows) if len(changed_rows) else {}

    def timers(self, ends: Mapping[int, int], measured_now: Callable[[], int]) -> Table:
        """Returns the timers' deltas: context, calls, ticks, unreturned and is_overflow.

        An open timer counts up to now, or up to its thread's end. `ends` has those by entry, in
        measured ticks.
        """
        if not (chosen := self._chosen.get(Kind.TIMER)):
            return {}
        rows, entries = chosen["row"], chosen["entry"]
        fields = self._columns(rows, "calls elapsed unreturned")
        elapsed = np.where(chosen["is_overflow"], 0, fields.pop("elapsed"))
        is_open, until = elapsed & 1, np.array(measured_now())
        if ends:
            until = np.full(layouts.MAX_THREADS, until)
            has_ended = np.zeros(layouts.MAX_THREADS, int)
            until[list(ends)], has_ended[list(ends)] = list(ends.values()), 1
            fields["unreturned"] = fields["unreturned"] + is_open * has_ended[entries]
            until = until[entries]
        fields["ticks"] = (elapsed >> 1) + is_open * until
        deltas = {name: self._deltas(rows, name, values) for name, values in fields.items()}
        (changed_rows,) = (deltas["calls"] | deltas["ticks"] | deltas["unreturned"]).nonzero()
        place = {name: chosen[name] for name in ("entry", "context", "is_overflow")}
        return tables.take(deltas | place, changed_rows) if len(changed_rows) else {}

    def throttled(self) -> list[int]:
        """Returns the context hashes of the timers that have been throttled since the last call."""
        if not (flats := self._chosen.get(Kind.FLAT)):
            return []
        states = self._rows["state"][flats["row"]]
        (changed,) = self._deltas(flats["row"], "state", states).nonzero()
        return [int(flats["context"][at]) for at in changed if states[at] == FlatState.THROTTLED]

    def events(self) -> Table:
        """Returns the events' new values: context, name, kind, and the columns of moments."""
        if not (called := self._called(Kind.EVENT)):
            return {}
        rows, counts = called["row"], called["count"]
        fields = self._columns(rows, "name parent first sum squares min max")
        distance, squares = (self._deltas(rows, name, fields[name]) for name in ("sum", "squares"))
        return {
            **{name: fields[name] for name in ("name", "min", "max")},
            **{name: called[name] for name in ("kind", "entry", "count")},
            "context": fields["parent"],
            "sum": fields["first"] * counts + distance,
            "spread": squares - distance * (distance / counts),
        }

    def remarks(self) -> list[tuple[int, int, int, int]]:
        """Returns each new remark's kind, parent, subject and name, in the order last made."""
        if not (called := self._called(Kind.METADATA)):
            return []
        fields = self._columns(called["row"], "parent subject name")
        order = np.argsort(self._rows["elapsed"][called["row"]], kind="stable")
        columns = (column[order].tolist() for column in (called["kind"], *fields.values()))
        return list(zip(*columns, strict=True))

    def counts(self, counts_now: Callable[[int], Array]) -> Table:
        """Returns the deltas of the timers' counters, with their context.

        `counts_now` gives the present counts of an entry's thread, for the timers that are open.
        """
        if not (chosen := self._chosen.get(Kind.COUNTS)):
            return {}
        rows, entries = chosen["row"], chosen["entry"].tolist()
        of_entries = {entry: counts_now(entry) for entry in set(entries)}
        words = self._rows.view(np.int64).reshape(len(self._rows), -1)[
            rows, 1 : 1 + layouts.MAX_COUNTERS
        ]
        now = np.array([of_entries[entry] for entry in entries], np.int64)
        deltas = self._deltas(rows, "counts", (words >> 1) + (words & 1) * now.reshape(words.shape))
        columns = dict(zip(tables.counter_columns(layouts.MAX_COUNTERS), deltas.T, strict=True))
        return columns | {"entry": chosen["entry"], "context": self._rows["subject"][rows]}

    def of_feature(self, letter: str) -> Table:
        """Returns the new values in one feature's rows, with the columns of `whole_numbers`."""
        return self.whole_numbers(ord(letter))

    def whole_numbers(self, kind: int) -> Table:
        """Returns the new values in the rows of reports or of a feature.

        The columns are context, name, subject, and those of `columns.moments`.
        """
        if not (called := self._called(kind)):
            return {}
        rows, counts = called["row"], called["count"]
        fields = self._columns(rows, "name subject parent least most " + " ".join(_WHOLE_SUMS))
        sums, low, high = (self._deltas(rows, name, fields[name]) for name in _WHOLE_SUMS)
        high = (high - (fields["low_squares"] < low)).view(np.int64).astype(np.longdouble)
        spread = high * 2.0**64 + low - sums * (sums.astype(np.longdouble) / counts)
        return {
            **{name: fields[name] for name in ("name", "subject")},
            "entry": called["entry"],
            "context": fields["parent"],
            "count": counts,
            "sum": sums.astype(float),
            "spread": spread.astype(float),
            "min": fields["least"].astype(float),
            "max": fields["most"].astype(float),
        }

    def exclude(self, flat_row: int, context: int) -> None:
        """Makes the runtime skip a timer. The row may have gone to another thread meanwhile."""
        if self._rows["frame"]["context"][flat_row] == context:
            self._rows["state"][flat_row] = FlatState.EXCLUDED

    def release(self, entries: list[int]) -> None:
        """Clears the pages of threads that have ended, so that other threads can claim them."""
        owners = self._owners[: self._pages_used[0]]
        pages = np.flatnonzero(np.isin(owners % layouts.INDEX_PAGE, np.add(entries, 1)))
        self._rows.view(np.uint8).reshape(layouts.PAGES, -1)[pages] = 0
        self._before.reshape(layouts.PAGES, -1)[pages] = 0
        owners[pages] = 0
        self._forget_choice()
