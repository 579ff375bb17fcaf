"""The call tree that all threads share: timers on top, sampled frames beneath their contexts."""

import enum
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tausample.catalog.groups import TRAITS, Group, Traits
from tausample.columns import tables
from tausample.columns.tables import Array, Table


class Kind(enum.StrEnum):
    """What a node of the call tree measures. The first four are TAU's terms."""

    TIMER = "timer"
    CONTEXT = "context"  # holds the samples and waits of the timer above it
    UNWIND = "unwind"  # a caller in a sample's stack
    SAMPLE = "sample"  # the innermost frame of a sample's stack
    # Beneath a context, a wait's cause comes first, and the frames of its stack beneath that.
    BLOCKED = "blocked"
    PREEMPTED = "preempted"


TIMER, CONTEXT, UNWIND, SAMPLE = Kind.TIMER, Kind.CONTEXT, Kind.UNWIND, Kind.SAMPLE
WAITS = BLOCKED, PREEMPTED = Kind.BLOCKED, Kind.PREEMPTED
METRIC, INCLUSIVE = "metric_", "inclusive_"  # prefixes of column names
ROOT = 0
# The note that stands for the stack of an OpenMP worker between regions.
OPENMP_IDLE = "[OpenMP idle]"
# How the note begins that stands for the callers which a stack lacks.
STACK_CUT = "[stack cut: "
# The function of a Python file's top-level code.
MODULE_BODY = "<module>"


class Site(NamedTuple):
    """The label of a node in the call tree: the timer, frame or cause that the node stands for."""

    kind: Kind
    group: Group
    function: str | None = None
    file: str | None = None
    line: int = 0
    module: str | None = None
    address: int | None = None  # where code with no name starts
    guessed: bool = False  # the frame was found by heuristic rules, without unwind data
    throttled: bool = False
    tau_groups: str | None = None  # TAU's groups for a timer, if the program gave any

    @property
    def traits(self) -> Traits:
        return TRAITS[self.group]


APPLICATION = Site(TIMER, Group.APPLICATION, ".TAU application")
# The leaf of a wait for the collector, which the program did not cause.
HELD = Site(BLOCKED, Group.NOTE, "[probe overhead]")


class Tree:
    """A call tree as two lists by node id: each node's parent, and its label.

    A parent's id is always below its children's. The root is TAU's top-level timer.
    """

    def __init__(self) -> None:
        self.parents, self.sites = [-1], [APPLICATION]
        self._known: dict[Hashable, Array] = {}

    def __getstate__(self) -> tuple[list[int], list[int], list[tuple[object, ...]]]:
        """Packs each distinct label once, as a plain tuple: a Site is slow to pickle."""
        distinct: dict[Site, int] = {}
        indices = [distinct.setdefault(site, len(distinct)) for site in self.sites]
        return self.parents, indices, list(map(tuple, distinct))

    def __setstate__(self, state: tuple[list[int], list[int], list[tuple[object, ...]]]) -> None:
        self.parents, indices, distinct = state
        self.sites, self._known = (
            list(map(list(map(Site._make, distinct)).__getitem__, indices)),
            {},
        )

    @functools.cached_property
    def _children(self) -> dict[tuple[int, Site], int]:
        return {(parent, site): node for node, parent, site in self.below_root()}

    def _by_node(self, key: Hashable, find: Callable[[], Sequence[object]]) -> Array:
        """Returns a copy of a cached column, which `find` makes anew once the tree has grown."""
        if len(self._known.get(key, ())) != len(self):
            self._known[key] = np.array(find())
        return self._known[key].copy()

    def __len__(self) -> int:
        return len(self.sites)

    def child(self, parent: int, site: Site) -> int:
        """Returns the child of `parent` that has this label, and adds it if it is new."""
        node = self._children.setdefault((parent, site), len(self.sites))
        if node == len(self.sites):
            self.parents.append(parent)
            self.sites.append(site)
        return node

    def context(self, timer: int) -> int:
        """Returns the context node of a timer, and adds it if it is new."""
        return self.child(timer, self.sites[timer]._replace(kind=CONTEXT))

    def below_root(self) -> Iterator[tuple[int, int, Site]]:
        """Yields the id, parent and label of every node but the root, parents first."""
        return zip(range(1, len(self)), self.parents[1:], self.sites[1:], strict=True)

    def rewritten(self, add: Callable[["Tree", int, Site], int]) -> tuple["Tree", Array]:
        """Returns a new tree, and each of this tree's nodes' id in it.

        `add` gets the new tree, a node's new parent and its label, and returns the node's new id.
        """
        tree, moved = Tree(), [ROOT]
        for _, parent, site in self.below_root():
            moved.append(add(tree, moved[parent], site))
        return tree, np.array(moved)

    def graft(self, other: "Tree") -> Array:
        """Adds the nodes that only `other` has. Returns each of its nodes' id in this tree."""
        moved = [ROOT]
        for _, parent, site in other.below_root():
            moved.append(self.child(moved[parent], site))
        return np.array(moved)

    def depths(self) -> Array:
        """Returns each node's depth, which is 0 for the root."""

        def find() -> list[int]:
            depths = [0]
            for parent in self.parents[1:]:
                depths.append(depths[parent] + 1)
            return depths

        return self._by_node("depths", find)

    def is_kind(self, *kinds: Kind) -> Array:
        """Returns a mask of the nodes that have one of these kinds."""
        return self._by_node(kinds, lambda: [site.kind in kinds for site in self.sites])

    @property
    def has_python(self) -> bool:
        """Whether any node is a Python frame."""
        marks = self._by_node("python", lambda: [site.group == Group.PYTHON for site in self.sites])
        return bool(marks.any())

    def timers(self, with_kernel: bool = True) -> Array:
        """Returns, for each node, the innermost timer at or above it."""

        def find() -> list[int]:
            timers = [ROOT]
            for node, parent, site in self.below_root():
                counts = site.kind == TIMER and (with_kernel or site.group != Group.KERNEL)
                timers.append(node if counts else timers[parent])
            return timers

        return self._by_node(("timers", with_kernel), find)

    def outermost(self, keys: Sequence[Hashable]) -> Array:
        """Returns a mask of the nodes with no ancestor of the same key, to count recursion once."""
        children: list[list[int]] = [[] for _ in self.sites]
        for node, parent, _ in self.below_root():
            children[parent].append(node)
        marks, to_visit = np.zeros(len(self), bool), [ROOT]
        open_keys: set[Hashable] = set()
        while to_visit:
            node = to_visit.pop()
            if node < 0:
                open_keys.remove(keys[~node])
                continue
            if keys[node] not in open_keys:
                marks[node] = True
                open_keys.add(keys[node])
                to_visit.append(~node)
            to_visit += children[node]
        return marks

    def totals(self, own: Table) -> Table:
        """Adds up a table with the columns owner, node, calls and exclusive towards the root.

        The result also has subcalls and inclusive, and a row for every ancestor. Samples and waits
        are summed only as far as their context, because the timer above that has its own
        measurement. Each metric's column gets an inclusive counterpart.
        """
        parents, depths, is_timer = np.array(self.parents), self.depths(), self.is_kind(TIMER)
        own = own | {"subcalls": np.zeros_like(own["calls"]), "inclusive": own["exclusive"]}
        metrics = [name for name in own if name.startswith(METRIC)]
        own |= {INCLUSIVE + name: own[name] for name in metrics}
        is_cause = np.array(
            [site.group == Group.CAUSE for site in self.sites]
        )  # waits are no samples
        own = tables.take(own, np.argsort(depths[own["node"]], kind="stable"))
        bounds = depths[own["node"]].searchsorted(np.arange(depths.max() + 2))
        levels, from_below = [], tables.take(own, np.zeros(0, int))
        for depth in range(depths.max(), -1, -1):
            here = tables.take(own, np.arange(bounds[depth], bounds[depth + 1]))
            level = tables.sum_by(tables.concatenate([here, from_below]), ["owner", "node"])
            levels.append(level)
            from_timer, to_timer = is_timer[level["node"]], is_timer[parents[level["node"]]]
            from_below = {
                "owner": level["owner"],
                "node": parents[level["node"]],
                "calls": level["calls"] * ~(to_timer | is_cause[level["node"]]),
                "exclusive": np.zeros_like(level["exclusive"]),
                "subcalls": level["calls"] * from_timer,
                "inclusive": level["inclusive"] * (from_timer == to_timer),
            }
            for name in metrics:
                from_below[name] = from_below["exclusive"]
                from_below[INCLUSIVE + name] = level[INCLUSIVE + name] * (from_timer == to_timer)
        return tables.sum_by(tables.concatenate(levels), ["owner", "node"])
