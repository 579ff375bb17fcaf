"""Threads, a call tree, and what each thread spent at each node in each slice of time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tausample import tables
from tausample.profile.derived import TIME
from tausample.profile.listings import Listings, thread_sums
from tausample.profile.partial_tree import UNPLACED, PartialTree
from tausample.profile.tree import INCLUSIVE, METRIC, ROOT, TIMER, Site, Tree
from tausample.tables import Array, Table


class EventName(NamedTuple):
    text: str
    has_context: bool
    throttled: bool
    callers: tuple[Site, ...] = ()  # outermost first


class Metric(NamedTuple):
    name: str
    is_estimate: bool


@dataclass(frozen=True)
class Measurements:
    """The data behind a Profile. Times are in nanoseconds."""

    tree: Tree
    threads: pd.DataFrame
    metadata: pd.DataFrame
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
    call_sites: Table
    callers: list[Site]
    presentation: dict[str, Any]  # how much TAU's settings asked to see
    metrics: list[Metric]
    sampled_on: str | None  # the counter that drove sampling, if it was not the clock
    has_waits: bool
    has_clock_samples: bool
    warnings: tuple[str, ...] = ()
    # Of a profile that was read from TAU's files: their rows, and the thread_sums of all `rows`.
    listings: Listings | None = None
    listed_sums: dict[int, tuple[int, float]] = field(default_factory=dict)

    def as_listed(self) -> Listings | None:
        """The rows that were read, as long as whole threads are selected."""
        if self.listings is None:
            return None
        sums, threads = thread_sums(self.rows), self.threads.index.tolist()
        if any(sums.get(thread) != self.listed_sums[thread] for thread in threads):
            return None
        return Listings(self.listings.metrics, {t: self.listings.by_thread[t] for t in threads})

    @property
    def metric_columns(self) -> list[str]:
        return [f"{METRIC}{index}" for index in range(len(self.metrics))]

    def by_metric(self, totals: Mapping[str, Any], inclusive: bool) -> dict[str, Array]:
        """One side of what `Tree.totals` gives, by the metrics' names. Time is in seconds."""
        front, time = (INCLUSIVE, "inclusive") if inclusive else ("", "exclusive")
        columns = zip(self.metrics, self.metric_columns, strict=True)
        return {TIME: np.asarray(totals[time]) / 1e9} | {
            metric.name: np.asarray(totals[front + column], float) for metric, column in columns
        }

    def moved_to(self, tree: Tree, new_nodes: Array) -> "Measurements":
        moved = self._each_table(lambda t: t | {"node": new_nodes[t["node"]]})
        is_partial = isinstance(self.tree, PartialTree)
        return replace(moved, tree=PartialTree.of(tree) if is_partial else tree, listings=None)

    def where(self, is_kept: Callable[[Table], Array]) -> "Measurements":
        """Selects by the columns that all the tables have: slice, thread and node."""
        return self._each_table(lambda table: tables.take(table, is_kept(table)))

    def _each_table(self, change: Callable[[Table], Table]) -> "Measurements":
        rows, events, call_sites = map(change, (self.rows, self.events, self.call_sites))
        return replace(self, rows=rows, events=events, call_sites=call_sites)

    def by_thread(self) -> Table:
        """Columns owner (the thread), node, calls, exclusive and the metrics, summed over time."""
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
