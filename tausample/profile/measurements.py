"""Threads, a call tree, and what each thread spent at each node in each slice of time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tausample import tables
from tausample.profile.tree import ROOT, Site, Tree
from tausample.tables import Array, Table


class EventName(NamedTuple):
    text: str
    has_context: bool
    throttled: bool


@dataclass(frozen=True)
class Measurements:
    """The data behind a Profile. Times are in nanoseconds."""

    tree: Tree
    threads: pd.DataFrame
    metadata: pd.DataFrame
    # Columns slice, thread, node, calls and exclusive. A sample counts as a call.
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
    warnings: tuple[str, ...] = ()

    def moved_to(self, tree: Tree, new_nodes: Array) -> "Measurements":
        return replace(self._each_table(lambda t: t | {"node": new_nodes[t["node"]]}), tree=tree)

    def where(self, is_kept: Callable[[Table], Array]) -> "Measurements":
        """Selects by the columns that all the tables have: slice, thread and node."""
        return self._each_table(lambda table: tables.take(table, is_kept(table)))

    def _each_table(self, change: Callable[[Table], Table]) -> "Measurements":
        rows, events, call_sites = map(change, (self.rows, self.events, self.call_sites))
        return replace(self, rows=rows, events=events, call_sites=call_sites)

    def by_thread(self) -> Table:
        """Columns owner (the thread), node, calls and exclusive, summed over time."""
        rows = self.rows
        own = {"owner": rows["thread"], **{k: rows[k] for k in ("node", "calls", "exclusive")}}
        own = tables.sum_by(own, ["owner", "node"])
        own["calls"] = np.where(own["node"] == ROOT, 1, own["calls"])
        # Open timers are read one after another, so at a slice's edge they can be a little off.
        return own | {"exclusive": np.maximum(own["exclusive"], 0)}
