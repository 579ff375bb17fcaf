"""Threads, a call tree, and what each thread spent at each node in each slice of time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tausample.catalog.events import EventType
from tausample.catalog.groups import Group
from tausample.catalog.notes import Note
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile.derived import TIME
from tausample.profile.listings import Listings, thread_sums
from tausample.profile.partial_tree import UNPLACED, PartialTree
from tausample.profile.sampled_code import SampledCode
from tausample.profile.system_use import SystemUse
from tausample.profile.threads import ThreadTable
from tausample.profile.tree import INCLUSIVE, METRIC, ROOT, TIMER, Site, Tree

_BLOCKING_CALLS = ("caller", "calls", "time", "transfer", "is_collective", "is_matched")


def _no_rows(*names: str) -> Callable[[], Table]:
    return lambda: {name: np.zeros(0, np.int64) for name in ("slice", "thread", "node", *names)}


class EventName(NamedTuple):
    """What tells one event's values from another's."""

    type: EventType  # an attribute `peer` is a rank, as `Measurements.threads` numbers them
    has_context: bool  # outputs give its values for each timer too
    throttled: bool
    callers: tuple[Site, ...] = ()  # the stack that caused it, outermost first, if that is kept


class Metric(NamedTuple):
    """A counter that was measured beside time. An estimate was sampled or scaled."""

    name: str
    is_estimate: bool
    is_user_mode_only: bool = False  # although its name stands for both modes


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """The data behind a Profile. Times are in nanoseconds."""

    tree: Tree
    threads: ThreadTable
    metadata: Table  # columns thread, name and value
    # Columns slice, thread, node, calls and exclusive. A sample or wait counts as a call.
    # Each of `metrics` has a column of exclusive counts too. With a PartialTree there are
    # also columns that begin with UNPLACED.
    rows: Table
    slices: Array  # the start and end of each
    has_ranks: bool
    built: dict[str, float]  # when each module's file was written, in seconds since the epoch
    # Columns slice, thread, node, event (in event_names), and those of moments.COLUMNS.
    events: Table
    event_names: list[EventName]
    # Columns slice, thread, node, caller (in callers), calls, subcalls, exclusive and inclusive.
    # A recording also has `sent`, the bytes of their messages.
    call_sites: Table
    callers: list[Site]
    presentation: dict[str, Any]  # how much TAU's settings asked to see
    metrics: list[Metric]
    sampled_on: str | None  # the counter that drove sampling, if it was not the clock
    has_waits: bool
    has_clock_samples: bool
    started: float | None = None  # when the run began, in seconds since the epoch
    warnings: tuple[Note, ...] = ()
    paused: dict[int, int] = field(default_factory=dict)  # by thread, in the whole run
    # The labels of the Python frames that were read from outside, at another moment than the rest
    # of their stack. A label has no mark of that, or a line would have two rows.
    estimated_frames: frozenset[Site] = frozenset()
    lacks_ranks: bool = False  # some ranks of its worlds were not recorded, or are not selected
    # The calls of MPI that can wait, where wrappers have timed them singly. Columns slice, thread,
    # node, caller, calls, time, transfer (the part of the time that is no waiting), is_collective,
    # and is_matched (otherwise the transfer is an estimate).
    blocking_calls: Table = field(default_factory=_no_rows(*_BLOCKING_CALLS))
    # How much longer the late ranks of a host ran at each node than its mean rank, while that kept
    # others waiting. Columns slice, thread (the first of those ranks'), node and time.
    delays: Table = field(default_factory=_no_rows("time"))
    system: SystemUse = field(default_factory=SystemUse)  # of the whole run, whatever is selected
    code: SampledCode = field(default_factory=SampledCode)
    # Of a profile that was read from TAU's files: their rows, and the thread_sums of all `rows`.
    listings: Listings | None = None
    listed_sums: dict[int, tuple[int, float]] = field(default_factory=dict)

    def as_listed(self) -> Listings | None:
        """Returns the rows of TAU's files as they were read, if whole threads are selected."""
        if self.listings is None:
            return None
        sums, threads = thread_sums(self.rows), self.threads.ids.tolist()
        if any(sums.get(thread) != self.listed_sums[thread] for thread in threads):
            return None
        return Listings(self.listings.metrics, {t: self.listings.by_thread[t] for t in threads})

    def date_of_code(self, site: Site) -> float:
        """Returns when a label's binary was written, or for Python when the run began.

        A source file that is newer may have other lines. It is infinite if that is not known.
        """
        date = self.started if site.group == Group.PYTHON else self.built.get(site.module or "")
        return np.inf if date is None else date

    def owners(self) -> Array:
        """For each thread's id, its rank; 0 in a job without ranks, which is one sum."""
        threads = self.threads
        ranks = np.zeros(int(threads.ids.max(initial=-1)) + 1, np.int64)
        ranks[threads.ids] = threads["rank"] if self.has_ranks else 0
        return ranks

    @property
    def metric_columns(self) -> list[str]:
        """The names of the columns of `rows` that hold each of `metrics`."""
        return [f"{METRIC}{index}" for index in range(len(self.metrics))]

    def by_metric(self, totals: Mapping[str, Any], inclusive: bool) -> dict[str, Array]:
        """Returns the exclusive or inclusive columns of `Tree.totals`, by metric name.

        Time is in seconds.
        """
        prefix, time = (INCLUSIVE, "inclusive") if inclusive else ("", "exclusive")
        columns = zip(self.metrics, self.metric_columns, strict=True)
        return {TIME: np.asarray(totals[time]) / 1e9} | {
            metric.name: np.asarray(totals[prefix + column], float) for metric, column in columns
        }

    def moved_to(self, tree: Tree, new_nodes: Array) -> "Measurements":
        """Returns the same values on another tree. `new_nodes` has each node's id there."""
        moved = self._each_table(lambda t: t | {"node": new_nodes[t["node"]]})
        moved = replace(moved, code=self.code.moved(new_nodes))
        is_partial = isinstance(self.tree, PartialTree)
        return replace(moved, tree=PartialTree.of(tree) if is_partial else tree, listings=None)

    def where(self, is_kept: Callable[[Table], Array]) -> "Measurements":
        """Returns what `is_kept` marks of the rows, events, call sites and the other tables.

        It may look only at the columns that all of them have: slice, thread and node.
        """

        def kept(table: Table) -> Table:
            marks = is_kept(table)
            return table if marks.all() else tables.take(table, marks)  # which would be a copy

        return self._each_table(kept)

    def _each_table(self, change: Callable[[Table], Table]) -> "Measurements":
        names = ("rows", "events", "call_sites", "blocking_calls", "delays")
        changed: dict[str, Any] = {name: change(getattr(self, name)) for name in names}
        return replace(self, **changed)

    def by_thread(self) -> Table:
        """Returns the rows summed over time, as `Tree.totals` takes them.

        The columns are owner (the thread), node, calls, exclusive and those of the metrics.
        """
        rows, amounts = self.rows, ("exclusive", *self.metric_columns)
        own = {"owner": rows["thread"], **{k: rows[k] for k in ("node", "calls", *amounts)}}
        own |= {name: column for name, column in rows.items() if name.startswith(UNPLACED)}
        own = tables.sum_by(own, ["owner", "node"])
        own["calls"] = np.where(own["node"] == ROOT, 1, own["calls"])
        # Open timers are read one after another, so at a slice's edge they can be a little off.
        own |= {name: np.maximum(own[name], 0) for name in amounts}
        # A wait can be moved to its stack in the slice after the one that it began in.
        is_empty = ~np.any([own[name] != 0 for name in ("calls", *amounts)], axis=0)
        return tables.take(own, ~(is_empty & ~self.tree.is_kind(TIMER)[own["node"]]))
