"""The tree of a profile whose call paths are cut short or missing, as TAU's are by default."""

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.profile.tree import ROOT, TIMER, Tree

# A prefix for the name of a column of totals. Such a column says by how much the figure that TAU
# measured for a timer exceeds the sum of what lies beneath the timer in the tree.
UNPLACED = "unplaced_"


class PartialTree(Tree):
    """A call tree that lacks some of the paths, so that a timer may exceed its children.

    Exclusive amounts still add up to the whole. Inclusive ones are as they were measured.
    """

    @classmethod
    def of(cls, tree: Tree) -> "PartialTree":
        """Returns a partial tree that shares the nodes of `tree`."""
        partial = cls()
        vars(partial).update(vars(tree))
        return partial

    def totals(self, own: Table) -> Table:
        totals = super().totals({n: c for n, c in own.items() if not n.startswith(UNPLACED)})
        unplaced = {
            name: own.get(UNPLACED + name, np.zeros(tables.length(own), column.dtype))
            for name, column in totals.items()
        }
        unplaced |= {name: own[name] for name in ("owner", "node")}
        totals = tables.sum_by(tables.concatenate([totals, unplaced]), ["owner", "node"])
        totals["subcalls"] = np.maximum(totals["subcalls"], 0)
        # A selection may hold a timer without its callees, and is then as long as the timer.
        roots, is_timer = np.flatnonzero(totals["node"] == ROOT), self.is_kind(TIMER)
        for name, column in totals.items():
            if name.startswith("inclusive") and len(roots):
                column[roots] = np.maximum.reduceat(column * is_timer[totals["node"]], roots)
        return totals
