"""One process with several threads, and its rows."""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tausample.analysis.threads.constructs import Constructs
from tausample.analysis.threads.stacks import Stacks
from tausample.columns.tables import Array, Table
from tausample.profile.threads import ThreadTable


@dataclass(frozen=True, kw_only=True, eq=False)
class Process:
    """A process whose threads are examined. Times are in nanoseconds."""

    number: int
    threads: ThreadTable  # its part of `Measurements.threads`
    # Columns thread (a position in `threads`), node, calls and exclusive, summed over time.
    rows: Table
    regions: Table  # its part of `Regions.inside`
    opener: int  # the position of the thread that opens its regions, or else of its first
    cores_for: Callable[[float], float]  # the CPUs that a team of some size would get
    has_samples: bool
    # These two are of the whole tree.
    constructs: Constructs
    stacks: Stacks

    @functools.cached_property
    def _cells(self) -> Array:
        region = self.constructs.region[self.rows["node"]]
        cells: Array = region * len(self.threads) + self.rows["thread"]
        return cells

    def sums(self, nodes: Array, column: str = "exclusive") -> Array:
        """Returns the sums at a mask of nodes, indexed by region and then by thread."""
        chosen, shape = nodes[self.rows["node"]], (len(self.constructs.regions), len(self.threads))
        sums = np.bincount(self._cells[chosen], self.rows[column][chosen], shape[0] * shape[1])
        return np.maximum(sums, 0.0).reshape(shape)

    def by_node(
        self, nodes: Array, threads: Array | list[int] | None = None, column: str = "exclusive"
    ) -> Counter[int]:
        """Returns the positive sums at a mask of nodes, over all threads or some positions."""
        chosen = nodes[self.rows["node"]]
        if threads is not None:
            chosen &= np.isin(self.rows["thread"], threads)
        distinct, indices = np.unique(self.rows["node"][chosen], return_inverse=True)
        sums = np.bincount(indices, self.rows[column][chosen], len(distinct)).astype(np.int64)
        return +Counter(dict(zip(distinct.tolist(), sums.tolist(), strict=True)))
