"""The plain call tree's rows, with the mean rank's time and calls in each.

Timers and waits are exact, and stay so. Samples divide what is left, which is the running time.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tausample.analysis import rank_means
from tausample.analysis.calls import stacks
from tausample.analysis.calls.placing import Place, Rows, joins_parent, place_timers, timer_label
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.partial_tree import PartialTree
from tausample.profile.tree import BLOCKED, INCLUSIVE, PREEMPTED, ROOT, SAMPLE, TIMER, UNWIND, Site

# The columns of an array of amounts. The profile's metrics follow them.
WALL, BLOCKED_TIME, PREEMPTED_TIME, FIRST_METRIC = range(4)
_WAITS = [BLOCKED_TIME, PREEMPTED_TIME]
NOT_SAMPLED = Site(UNWIND, Group.NOTE, "[not sampled]")
OUTSIDE_TIMERS = Site(UNWIND, Group.NOTE, "[outside all timers]")
WITHOUT_STACK = Site(UNWIND, Group.NOTE, "[waits with no stack]")
# Call sites are trusted if they account for this share of the stacks that were seen in their timer.
_LEAST_MATCHED = 0.9


@dataclass(frozen=True, kw_only=True)
class CallTree:
    """Arrays by row. A row's amounts include those of its callees."""

    rows: Rows
    amounts: Array  # a line for each row; times are in nanoseconds
    own_time: Array
    calls: Array  # NaN for a function with no timer
    is_divided: Array  # its timer has other rows too, and samples say how much is whose
    is_throttled: Array


class _Share(NamedTuple):
    """The fractions of a timer's own amounts, and of its calls, that belong to one place."""

    place: Place
    of_amounts: float
    of_calls: float
    is_estimate: bool


class _Caller(NamedTuple):
    """What the call sites in one function say of a timer."""

    label: Site
    calls: float
    time: float


def _sums(part: Measurements, is_main_thread: Array) -> Table:
    own = part.by_thread()
    names = ("node", "calls", "exclusive", *part.metric_columns)
    elsewhere = own["calls"] * ~is_main_thread[own["owner"]]
    return tables.sum_by({name: own[name] for name in names} | {"elsewhere": elsewhere}, ["node"])


def _callers(data: Measurements) -> dict[int, dict[str, _Caller]]:
    """Returns, for each timer whose call sites were recorded, its callers by their bare names."""
    names = ("node", "caller", "calls", "exclusive")
    sums = tables.sum_by({name: data.call_sites[name] for name in names}, names[:2])
    found: dict[int, dict[str, _Caller]] = defaultdict(dict)
    for timer, index, calls, time in zip(*(sums[name].tolist() for name in names), strict=True):
        site = data.callers[index]
        name = stacks.bare_name(site)
        known = found[timer].get(name, _Caller(stacks.function_label(site), 0, 0))
        found[timer][name] = known._replace(calls=known.calls + calls, time=known.time + time)
    return found


def _fractions(weights: Sequence[float], otherwise: Sequence[float] = ()) -> list[float]:
    """Returns the weights over their sum. If that is 0, `otherwise` or equal parts stand in."""
    if (total := sum(max(each, 0) for each in weights)) > 0:
        return [max(each, 0) / total for each in weights]
    return _fractions(otherwise or [1] * len(weights)) if weights else []


class _Builder:
    """Shares out each timer's amounts among its places, and those of a place among its stacks."""

    def __init__(self, summary: rank_means.Summary, unfolded: Collection[str]) -> None:
        data = self._data = summary.data
        tree = self._tree = data.tree
        is_main_thread = np.zeros(len(data.owners()), bool)
        is_main_thread[data.threads.ids] = data.threads["number"] == 0
        sums = tables.sum_of_all(parts.each(data, _sums, is_main_thread), ["node"])

        def mean(column: str) -> Array:
            return np.bincount(sums["node"], sums[column], len(tree)) / summary.rank_count

        time, self._calls, self._calls_elsewhere = map(mean, ("exclusive", "calls", "elsewhere"))
        waits = (time * tree.is_kind(kind) for kind in (BLOCKED, PREEMPTED))
        self._amounts = np.column_stack([time, *waits, *map(mean, data.metric_columns)])
        self._is_sample, self._stacks = tree.is_kind(SAMPLE), stacks.of_nodes(data, unfolded)
        # Samples that a counter drove have no time, and stand for equal amounts.
        weights = time if data.has_clock_samples else np.where(self._is_sample, self._calls, time)
        is_measured = ~tree.is_kind(TIMER) & (self._amounts.any(axis=1) | (weights > 0))
        has_frames = np.array([bool(stack.frames) for stack in self._stacks])
        self._weights = {n: weights[n] for n in np.flatnonzero(is_measured & has_frames).tolist()}
        self._stackless_waits = np.zeros_like(self._amounts)  # by timer
        is_stackless = is_measured & ~has_frames & ~self._is_sample
        np.add.at(self._stackless_waits, tree.timers()[is_stackless], self._amounts[is_stackless])

        self.rows = Rows()
        self._places = place_timers(tree, self._stacks, self._weights, self.rows)
        self._callers = _callers(data)
        self._seen = self._seen_by_row()
        self._rows_by_name: dict[str, list[int]] = defaultdict(list)
        for row, _, label in self.rows.below_root():
            self._rows_by_name[stacks.bare_name(label)].append(row)
        self.shares = {ROOT: [_Share(self._places[ROOT][0], 1, 1, is_estimate=False)]}
        self.own: dict[int, Array] = defaultdict(lambda: np.zeros(self._amounts.shape[1]))
        is_used = self._amounts.any(axis=1) | (self._calls > 0)
        for node in range(len(tree) - 1, ROOT, -1):
            is_used[tree.parents[node]] |= is_used[node]
        for timer in np.flatnonzero(is_used & tree.is_kind(TIMER)).tolist():
            if timer != ROOT:
                self.shares[timer] = self._shares(timer)
            self._share_out(timer)

    def _seen_by_row(self) -> list[float]:
        seen = [0.0] * len(self.rows)
        for place in (place for places in self._places.values() for place in places):
            for node, row in place.own:
                seen[row] += self._weights[node]
        for row in range(len(seen) - 1, ROOT, -1):
            seen[self.rows.parents[row]] += seen[row]
        return seen

    def _by_stacks(self, places: Sequence[Place], is_estimate: bool = False) -> list[_Share]:
        seen = [place.seen for place in places]
        own = [sum(self._weights[node] for node, _ in place.own) for place in places]
        is_estimate = is_estimate or len({place.row for place in places}) > 1
        fractions = zip(places, _fractions(own, seen), _fractions(seen), strict=True)
        return [_Share(*each, is_estimate) for each in fractions]

    def _outer_rows(self, timer: int) -> dict[int, float]:
        """Returns the rows that a timer is known to lie within, each with a weight."""
        parent = self._tree.parents[timer]
        mains = [row for row in self._rows_by_name["main"] if self.rows.parents[row] == ROOT]
        if parent == ROOT and mains and not self._calls_elsewhere[timer]:
            is_main = stacks.bare_name(self._tree.sites[timer]) == "main"
            return {ROOT: 1} if is_main else {row: self._seen[row] for row in mains}
        found: dict[int, float] = defaultdict(float)
        for share in self.shares[parent]:
            found[share.place.row] += share.of_calls
        return found

    def _is_within(self, row: int, outer: Collection[int]) -> bool:
        while row >= ROOT and row not in outer:
            row = self.rows.parents[row]
        return row >= ROOT

    def _unseen_places(self, timer: int, callers: dict[int, float]) -> list[Place]:
        """Returns new places for a timer, beneath rows that each have a weight."""
        label, is_joined = timer_label(self._tree.sites[timer]), joins_parent(self._tree, timer)
        return [
            Place(row if is_joined else self.rows.callee(row, label), None, seen=weight)
            for row, weight in callers.items()
        ]

    def _by_caller(self, timer: int, name: str, caller: _Caller) -> list[_Share]:
        """Returns how the calls from one function are divided among its rows."""
        outer = self._outer_rows(timer)
        rows = [row for row in self._rows_by_name[name] if self._is_within(row, outer)]
        if seen := [place for place in self._places[timer] if place.caller == name]:
            return self._by_stacks(seen, is_estimate=len(rows) > 1)
        weights = {row: self._seen[row] for row in rows}
        if not weights:
            weights = {self.rows.callee(row, caller.label): each for row, each in outer.items()}
        return self._by_stacks(self._unseen_places(timer, weights))

    def _shares(self, timer: int) -> list[_Share]:
        places, callers = self._places[timer], self._callers.get(timer, {})
        matched = sum(place.seen for place in places if place.caller in callers)
        if not callers or matched < _LEAST_MATCHED * sum(place.seen for place in places):
            return self._by_stacks(places or self._unseen_places(timer, self._outer_rows(timer)))
        calls = [each.calls for each in callers.values()]
        times = _fractions([each.time for each in callers.values()], calls)
        found = [
            share._replace(of_amounts=share.of_amounts * time, of_calls=share.of_calls * count)
            for name, time, count in zip(callers, times, _fractions(calls, times), strict=True)
            for share in self._by_caller(timer, name, callers[name])
        ]
        # The stacks of a caller that no call site names are strays.
        usual = max(found, key=lambda share: share.of_amounts).place
        for place in (each for each in places if each.caller not in callers):
            usual.own += [(node, usual.row) for node, _ in place.own]
        return found

    def _share_out(self, timer: int) -> None:
        shares, rests = self.shares[timer], []
        for share in shares:
            rest = self._amounts[timer] * share.of_amounts
            for node, row in share.place.own:
                if not self._is_sample[node]:
                    self.own[row] += self._amounts[node]
                    rest = rest - self._amounts[node]
            rests.append(rest * self._is_measured_by_timers)
        rooms = _fractions([rest[WALL] for rest in rests], [share.of_amounts for share in shares])
        for share, rest, room in zip(shares, rests, rooms, strict=True):
            waits = self._stackless_waits[timer] * room
            self.own[self._own_row(share.place, WITHOUT_STACK)] += waits
            unsampled = self._divide_running(
                share.place, rest - waits * self._is_measured_by_timers
            )
            remainder = NOT_SAMPLED if self._is_sample.any() else OUTSIDE_TIMERS
            self.own[self._own_row(share.place, remainder)] += unsampled

    @property
    def _is_measured_by_timers(self) -> Array:
        """A mask of the columns of amounts, without those of waits."""
        return ~np.isin(np.arange(self._amounts.shape[1]), _WAITS)

    def _own_row(self, place: Place, at_the_root: Site) -> int:
        return place.row if place.row != ROOT else self.rows.child(ROOT, at_the_root)

    def _divide_running(self, place: Place, running: Array) -> Array:
        """Gives a place's samples their amounts, and returns what they leave of `running`.

        A few samples can stand for more than the running time, which is exact and so prevails.
        """
        samples = [(node, row) for node, row in place.own if self._is_sample[node]]
        sampled = self._amounts[[node for node, _ in samples]].sum(axis=0)
        scale = np.clip(running / np.where(sampled > 0, sampled, np.inf), 0, 1)
        for node, row in samples:
            self.own[row] += self._amounts[node] * scale
        left: Array = running - sampled * scale
        return left

    def unplaced(self, summary: rank_means.Summary) -> dict[int, Array]:
        """Returns by how much each timer of a PartialTree exceeds all that lies beneath it."""
        placed = self._amounts * self._tree.is_kind(TIMER)[:, None]
        for timer in reversed([each for each in self.shares if each != ROOT]):
            placed[self._tree.parents[timer]] += placed[timer]
        columns = [INCLUSIVE + name for name in self._data.metric_columns]
        return {
            timer: [row.inclusive, 0, 0, *map(row.counts.get, columns)] - placed[timer]
            for timer, row in summary.by_node().items()
            if timer in self.shares
        }

    def calls_of(self, timer: int) -> float | None:
        """Returns a timer's calls, or None if they do not count in its rows."""
        is_counted = timer != ROOT and self._tree.sites[timer].group != Group.ANY_CALL
        return self._calls[timer] if is_counted and not joins_parent(self._tree, timer) else None


def build(summary: rank_means.Summary, unfolded: Collection[str] = ()) -> CallTree:
    """Returns the plain call tree. `unfolded` has the paths of libraries to show the insides of."""
    builder, tree = _Builder(summary, unfolded), summary.data.tree
    rows = builder.rows
    amounts = np.zeros((len(rows), FIRST_METRIC + len(summary.data.metrics)))
    for row, own in builder.own.items():
        amounts[row] = own
    own_time = amounts[:, WALL].copy()
    for row in range(len(rows) - 1, ROOT, -1):
        amounts[rows.parents[row]] += amounts[row]
    unplaced = builder.unplaced(summary) if isinstance(tree, PartialTree) else {}
    calls = np.full(len(rows), np.nan)
    is_divided, is_throttled = np.zeros((2, len(rows)), bool)
    for timer, shares in builder.shares.items():
        for share in shares:
            row = share.place.row
            amounts[row] += unplaced.get(timer, 0) * share.of_calls
            if (count := builder.calls_of(timer)) is not None:
                calls[row] = np.nan_to_num(calls[row]) + count * share.of_calls
                is_divided[row] |= share.is_estimate
                is_throttled[row] |= tree.sites[timer].throttled
    return CallTree(
        rows=rows,
        amounts=amounts,
        own_time=own_time,
        calls=calls,
        is_divided=is_divided,
        is_throttled=is_throttled,
    )
