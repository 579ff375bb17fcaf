"""The call tree that all threads share: timers on top, sampled frames beneath their contexts."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tausample import tables
from tausample.tables import Array, Table

TIMER, CONTEXT, UNWIND, SAMPLE = "timer", "context", "unwind", "sample"
# Beneath a context, a wait's cause comes first and the frames of its stack beneath that.
WAITS = BLOCKED, PREEMPTED = "blocked", "preempted"
METRIC, INCLUSIVE = "metric_", "inclusive_"  # the fronts of column names
ROOT = 0
CALLS = ("mpi", "shmem", "library")  # the groups of timers that are a library's functions
# A thread with no timer that computes for less of its life than this only waits.
IDLE_SHARE = 0.02
# The note that stands for the stack of an OpenMP worker between regions.
OPENMP_IDLE = "[OpenMP idle]"


class Site(NamedTuple):
    """What a node stands for.

    The group of a timer or context is "application", "function", one of CALLS, "manual",
    "phase", "openmp", "kernel" or "note". That of a frame is "user", "inlined", "loop", "kernel"
    or "note"; a note names no code. At file or module resolution it is "file" or "module".
    The top of a wait is its "cause".
    """

    kind: str
    group: str
    function: str | None = None
    file: str | None = None
    line: int = 0
    module: str | None = None
    address: int | None = None  # where code with no name starts
    guessed: bool = False
    throttled: bool = False
    tau_groups: str | None = None  # those that the program gave


APPLICATION = Site(TIMER, "application", ".TAU application")
# The leaf of a wait for the collector, which is no doing of the program's.
HELD = Site(BLOCKED, "note", "[probe overhead]")


class Tree:
    """A parent's id is always below its children's."""

    def __init__(self) -> None:
        self.parents, self.sites = [-1], [APPLICATION]
        self._known: dict[Hashable, Array] = {}

    def __getstate__(self) -> tuple[list[int], list[int], list[tuple[object, ...]]]:
        """Trees go between processes, and a Site is slow to pickle."""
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
        """Worked out again only when the tree has grown."""
        if len(self._known.get(key, ())) != len(self):
            self._known[key] = np.array(find())
        return self._known[key].copy()

    def __len__(self) -> int:
        return len(self.sites)

    def child(self, parent: int, site: Site) -> int:
        node = self._children.setdefault((parent, site), len(self.sites))
        if node == len(self.sites):
            self.parents.append(parent)
            self.sites.append(site)
        return node

    def context(self, timer: int) -> int:
        return self.child(timer, self.sites[timer]._replace(kind=CONTEXT))

    def below_root(self) -> Iterator[tuple[int, int, Site]]:
        """Node, parent and site, parents first."""
        return zip(range(1, len(self)), self.parents[1:], self.sites[1:], strict=True)

    def rewritten(self, place: Callable[["Tree", int, Site], int]) -> tuple["Tree", Array]:
        """A new tree and each node's id in it. `place` adds a site under its new parent."""
        tree, moved = Tree(), [ROOT]
        for _, parent, site in self.below_root():
            moved.append(place(tree, moved[parent], site))
        return tree, np.array(moved)

    def graft(self, other: "Tree") -> Array:
        """Adds what only the other tree has. Gives each of its nodes' id in this one."""
        moved = [ROOT]
        for _, parent, site in other.below_root():
            moved.append(self.child(moved[parent], site))
        return np.array(moved)

    def depths(self) -> Array:
        def find() -> list[int]:
            depths = [0]
            for parent in self.parents[1:]:
                depths.append(depths[parent] + 1)
            return depths

        return self._by_node("depths", find)

    def is_kind(self, *kinds: str) -> Array:
        return self._by_node(kinds, lambda: [site.kind in kinds for site in self.sites])

    def timers(self, with_kernel: bool = True) -> Array:
        """For each node, the innermost timer at or above it."""

        def find() -> list[int]:
            timers = [ROOT]
            for node, parent, site in self.below_root():
                counts = site.kind == TIMER and (with_kernel or site.group != "kernel")
                timers.append(node if counts else timers[parent])
            return timers

        return self._by_node(("timers", with_kernel), find)

    def outermost(self, keys: Sequence[Hashable]) -> Array:
        """Marks the nodes with no ancestor of the same key, so that recursion counts once."""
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
        """Adds up the columns owner, node, calls and exclusive towards the root.

        The result also has subcalls and inclusive, and a row for every ancestor. Samples and waits
        are summed as far as their context: the timer above it is measured by itself. A column for
        a metric gets an inclusive twin.
        """
        parents, depths, is_timer = np.array(self.parents), self.depths(), self.is_kind(TIMER)
        own = own | {"subcalls": np.zeros_like(own["calls"]), "inclusive": own["exclusive"]}
        metrics = [name for name in own if name.startswith(METRIC)]
        own |= {INCLUSIVE + name: own[name] for name in metrics}
        is_cause = np.array([site.group == "cause" for site in self.sites])  # waits are no samples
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
