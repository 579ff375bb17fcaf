"""Reads how the rows of an arena have grown.

The program can write anything there, so every index from it is bounded before use.
"""

from collections.abc import Callable, Mapping

import numpy as np

from tausample import tables
from tausample.runtime import layouts
from tausample.runtime.layouts import FlatState, Kind
from tausample.tables import Array, Table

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
    (Kind.MEMORY,),
)
_WHOLE_SUMS = ("whole_sum", "low_squares", "high_squares")


class Totals:
    """Tables have `entry`, the thread's index in the arena. With no rows they lack columns too."""

    def __init__(self, rows: Array, owners: Array, pages_used: Array) -> None:
        self._rows, self._owners, self._pages_used = rows, owners, pages_used
        self._before = np.zeros(len(rows), _READ_SO_FAR)
        self._forget_choice()

    def _forget_choice(self) -> None:
        self._pages: tuple[list[int], bytes] | None = None
        self._places: Table = {}
        self._kinds = b""
        self._chosen: dict[Kind, Table] = {}

    def _places_of(self, entries: list[int], owners: Array) -> Table:
        owners = owners.astype(np.int64) - 1
        is_wanted = np.zeros(layouts.MAX_THREADS + 1, bool)  # the last is for pages of nobody's
        is_wanted[entries] = True
        pages = np.flatnonzero(is_wanted[np.minimum(owners, layouts.MAX_THREADS)])
        rows = (pages[:, None] * layouts.ROWS_IN_PAGE + np.arange(layouts.ROWS_IN_PAGE)).ravel()
        return {"row": rows, "entry": np.repeat(owners[pages], layouts.ROWS_IN_PAGE)}

    def choose(self, entries: list[int]) -> Table:
        """Finds the rows that the other methods read, and gives the timers that are new.

        Rows are only ever added, and soon no more are: mostly the last choice still holds.
        """
        owners = self._owners[: self._pages_used[0]].copy()
        if (pages := (entries, owners.tobytes())) != self._pages:
            self._forget_choice()
            self._pages, self._places = pages, self._places_of(entries, owners)
        kinds = self._rows["kind"][self._places["row"]]
        if kinds.tobytes() == self._kinds:
            return {}
        self._kinds, self._chosen = kinds.tobytes(), {}
        present = set(np.bincount(kinds).nonzero()[0].tolist())
        for group in _READ_TOGETHER:
            if found := present.intersection(group):
                is_chosen = np.logical_or.reduce([kinds == kind for kind in found])
                chosen = tables.take(self._places | {"kind": kinds}, is_chosen)
                chosen["context"] = self._rows["frame"]["context"][chosen["row"]]
                self._chosen[group[0]] = chosen
        if not (timers := self._chosen.get(Kind.TIMER)):
            return {}
        timers["is_overflow"] = timers["kind"] == Kind.FLAT
        new = tables.take(timers, self._growth(timers["row"], "is_known", 1) != 0)
        return new | self._columns(new["row"], "parent subject name call_site")

    def _growth(self, rows: Array, name: str, values: Array | int) -> Array:
        before = self._before[name]
        growth: Array = values - before[rows]
        before[rows] = values
        return growth

    def _columns(self, rows: Array, names: str) -> Table:
        return {name: self._rows[name][rows] for name in names.split()}

    def _called(self, kind: Kind) -> Table:
        """The count is written last and read first, so a value is never left without one."""
        if not (chosen := self._chosen.get(kind)):
            return {}
        counts = self._growth(chosen["row"], "calls", self._rows["calls"][chosen["row"]])
        (grown,) = (counts > 0).nonzero()
        return tables.take(chosen | {"count": counts}, grown) if len(grown) else {}

    def timers(self, ends: Mapping[int, int], measured_now: Callable[[], int]) -> Table:
        """context, calls, ticks, unreturned and is_overflow. `ends` are in measured ticks."""
        if not (chosen := self._chosen.get(Kind.TIMER)):
            return {}
        rows, entries = chosen["row"], chosen["entry"]
        own = self._columns(rows, "calls elapsed unreturned")
        elapsed = own.pop("elapsed") * ~chosen["is_overflow"]
        is_open, until = elapsed & 1, np.array(measured_now())
        if ends:
            until = np.full(layouts.MAX_THREADS, until)
            has_ended = np.zeros(layouts.MAX_THREADS, int)
            until[list(ends)], has_ended[list(ends)] = list(ends.values()), 1
            own["unreturned"] = own["unreturned"] + is_open * has_ended[entries]
            until = until[entries]
        own["ticks"] = (elapsed >> 1) + is_open * until
        growth = {name: self._growth(rows, name, values) for name, values in own.items()}
        (grown,) = (growth["calls"] | growth["ticks"] | growth["unreturned"]).nonzero()
        place = {name: chosen[name] for name in ("entry", "context", "is_overflow")}
        return tables.take(growth | place, grown) if len(grown) else {}

    def throttled(self) -> list[int]:
        """The contexts of those that are newly so."""
        if not (flats := self._chosen.get(Kind.FLAT)):
            return []
        states = self._rows["state"][flats["row"]]
        (changed,) = self._growth(flats["row"], "state", states).nonzero()
        return [int(flats["context"][at]) for at in changed if states[at] == FlatState.THROTTLED]

    def events(self) -> Table:
        """context, name, kind, and the columns of moments."""
        if not (called := self._called(Kind.EVENT)):
            return {}
        rows, counts = called["row"], called["count"]
        own = self._columns(rows, "name parent first sum squares min max")
        distance, squares = (self._growth(rows, name, own[name]) for name in ("sum", "squares"))
        return {
            **{name: own[name] for name in ("name", "min", "max")},
            **{name: called[name] for name in ("kind", "entry", "count")},
            "context": own["parent"],
            "sum": own["first"] * counts + distance,
            "spread": squares - distance * (distance / counts),
        }

    def remarks(self) -> list[tuple[int, int, int, int]]:
        """Each one's kind, parent, subject and name, in the order that they were last made."""
        if not (called := self._called(Kind.METADATA)):
            return []
        own = self._columns(called["row"], "parent subject name")
        order = np.argsort(self._rows["elapsed"][called["row"]], kind="stable")
        columns = (column[order].tolist() for column in (called["kind"], *own.values()))
        return list(zip(*columns, strict=True))

    def counts(self, counts_now: Callable[[int], Array]) -> Table:
        """context, and the timers' counters. `counts_now` gives an entry's thread's own."""
        if not (chosen := self._chosen.get(Kind.COUNTS)):
            return {}
        rows, entries = chosen["row"], chosen["entry"].tolist()
        of_entries = {entry: counts_now(entry) for entry in set(entries)}
        words = self._rows.view(np.int64).reshape(len(self._rows), -1)[
            rows, 1 : 1 + layouts.MAX_COUNTERS
        ]
        now = np.array([of_entries[entry] for entry in entries], np.int64)
        growth = self._growth(rows, "counts", (words >> 1) + (words & 1) * now.reshape(words.shape))
        columns = dict(zip(tables.counter_columns(layouts.MAX_COUNTERS), growth.T, strict=True))
        return columns | {"entry": chosen["entry"], "context": self._rows["subject"][rows]}

    def whole_numbers(self, kind: Kind) -> Table:
        """Of reports or memory: context, name, subject, and the columns of moments."""
        if not (called := self._called(kind)):
            return {}
        rows, counts = called["row"], called["count"]
        own = self._columns(rows, "name subject parent least most " + " ".join(_WHOLE_SUMS))
        sums, low, high = (self._growth(rows, name, own[name]) for name in _WHOLE_SUMS)
        high = (high - (own["low_squares"] < low)).view(np.int64).astype(np.longdouble)
        spread = high * 2.0**64 + low - sums * (sums.astype(np.longdouble) / counts)
        return {
            **{name: own[name] for name in ("name", "subject")},
            "entry": called["entry"],
            "context": own["parent"],
            "count": counts,
            "sum": sums.astype(float),
            "spread": spread.astype(float),
            "min": own["least"].astype(float),
            "max": own["most"].astype(float),
        }

    def exclude(self, flat_row: int, context: int) -> None:
        """Makes the runtime skip a timer. The row may have gone to another thread meanwhile."""
        if self._rows["frame"]["context"][flat_row] == context:
            self._rows["state"][flat_row] = FlatState.EXCLUDED

    def release(self, entries: list[int]) -> None:
        owners = self._owners[: self._pages_used[0]]
        pages = np.flatnonzero(np.isin(owners % layouts.INDEX_PAGE, np.add(entries, 1)))
        self._rows.view(np.uint8).reshape(layouts.PAGES, -1)[pages] = 0
        self._before.reshape(layouts.PAGES, -1)[pages] = 0
        owners[pages] = 0
        self._forget_choice()
