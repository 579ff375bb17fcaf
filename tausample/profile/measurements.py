"""Threads, a call tree, and what each thread spent at each node in each slice of time."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tausample import tables
from tausample.profile.tree import ROOT, Tree
from tausample.tables import Array, Table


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
    warnings: tuple[str, ...] = ()

    def moved_to(self, tree: Tree, new_nodes: Array) -> "Measurements":
        return replace(self, tree=tree, rows=self.rows | {"node": new_nodes[self.rows["node"]]})

    def by_thread(self) -> Table:
        """Columns owner (the thread), node, calls and exclusive, summed over time."""
        rows = self.rows
        own = {"owner": rows["thread"], **{k: rows[k] for k in ("node", "calls", "exclusive")}}
        own = tables.sum_by(own, ["owner", "node"])
        own["calls"] = np.where(own["node"] == ROOT, 1, own["calls"])
        # Open timers are read one after another, so at a slice's edge they can be a little off.
        return own | {"exclusive": np.maximum(own["exclusive"], 0)}
