"""Builds the call tree from each thread's rows, and claims no caller that the rows do not prove."""

import functools
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.errors import TausampleError
from tausample.loaders.tau.row_names import CALL_SITE, ROOT_TIMER, RowNames, TimerPath
from tausample.profile.listings import CALLS, INCLUSIVES, SUBCALLS, Listing
from tausample.profile.tree import ROOT, SAMPLE, TIMER, WAITS, Site, Tree
from tausample.recording.checks import MOST_TIMERS

_ROUNDING = 1.5  # microseconds
# The states of a path, by whether all, some or none of its callers are in the tree.
_READY, _REACHED, _UNREACHED = range(3)


class SharedTree:
    """The tree of all threads, and for each timer node its index in `RowNames.timers`."""

    def __init__(self, names: RowNames) -> None:
        self.names, self.tree = names, Tree()
        self.timer_at = {ROOT: ROOT_TIMER}
        self.text_of = functools.cache(lambda timer: str(names.timers[timer]))
        self._frames: dict[tuple[int, str], int] = {}
        self._depths = {ROOT: 0}

    def timer(self, parent: int, timer: int, is_any_call: bool = False) -> int:
        """Returns the node of a timer under `parent`, and adds it if it is new."""
        if (parent, timer) == (ROOT, ROOT_TIMER):
            return ROOT
        site = self.names.timers[timer]
        if is_any_call:
            site = site._replace(group=Group.ANY_CALL, throttled=False)
        self.timer_at[node := self.tree.child(parent, site)] = timer
        self._depths[node] = self._depths[parent] + 1
        if self._depths[node] > MOST_TIMERS:
            raise TausampleError(
                f"This profile has a call path of over {MOST_TIMERS:,} timers, the limit.",
                "Measure it again without TAU_CALLPATH.",
            )
        return node

    def frame(self, timer_node: int, name: str) -> int:
        """Returns the node of the sample or wait that a row names, under a timer's context."""
        if (timer_node, name) not in self._frames:
            node = self.tree.context(timer_node)
            for site in self.names.parse(name).frames:
                node = self.tree.child(node, site)
            self._frames[timer_node, name] = node
        return self._frames[timer_node, name]

    def upwards(self, node: int) -> list[int]:
        """Returns a node and its ancestors, ending with the root."""
        nodes = [node]
        while nodes[-1] != ROOT:
            nodes.append(self.tree.parents[nodes[-1]])
        return nodes

    def common_ancestor(self, nodes: Iterable[int]) -> int:
        return max(set.intersection(*(set(self.upwards(node)) for node in nodes)))

    def is_outermost(self, node: int) -> bool:
        """Whether no ancestor has the same label, as one has in a recursion."""
        sites = self.tree.sites
        return all(sites[above] != sites[node] for above in self.upwards(node)[1:])


class ThreadRows:
    """One thread's rows, assigned to nodes of the shared tree.

    `values` has each node's row of the listing. For a wait, it counts only the calls that end at
    that node. `is_cut` and `is_flat` say whether the call paths are cut short or missing.
    """

    def __init__(self, shared: SharedTree, listing: Listing) -> None:
        self._shared, self._nothing = shared, np.zeros(listing.values.shape[1])
        self.values: dict[int, Array] = {ROOT: self._nothing}
        self.call_sites: list[tuple[int, Site, Array]] = []
        self.is_cut = False
        self._nodes: dict[TimerPath, int] = {(ROOT_TIMER,): ROOT}
        self._nodes_of: dict[int, list[int]] = defaultdict(list, {ROOT_TIMER: [ROOT]})
        self._certain = {ROOT_TIMER: ROOT}  # the timers whose whole path a flat profile proves
        timers: dict[TimerPath, Array] = {}
        others = []
        for name, values in zip(listing.names, listing.values, strict=True):
            if (row := shared.names.parse(name)).kind == TIMER:
                timers[row.timers] = timers.get(row.timers, self._nothing) + values
            elif row.kind in (SAMPLE, *WAITS, CALL_SITE):  # the rest are sums of these
                others.append((name, values))
        flat = {path[0]: timers.pop(path) for path in list(timers) if len(path) == 1}
        self.values[ROOT] = flat.pop(ROOT_TIMER, self._nothing)
        self.has_paths = bool(timers)
        self._add_paths(timers)
        self._add_rest(flat, ROOT if timers else self._add_sole_callees(flat))
        self.is_flat = not timers and any(values[SUBCALLS] for values in flat.values())
        self._add_samples(others)

    def _add(self, node: int, values: Array) -> None:
        if node not in self.values and node in self._shared.timer_at:
            self._nodes_of[self._shared.timer_at[node]].append(node)
        self.values[node] = self.values.get(node, self._nothing) + values

    def _any_call(self, node: int, path: TimerPath) -> int:
        for timer in path:
            node = self._shared.timer(node, timer, is_any_call=True)
        return node

    def _caller_node(self, front: TimerPath, callers: list[TimerPath]) -> int:
        """Returns the node under which the last timer of a path belongs.

        `front` is the path without that timer, and `callers` are the paths that end as `front`
        does. With several of those, the true one is unknown, and an [ANY CALL] node stands for
        them.
        """
        nodes = [self._nodes.get(caller, ROOT) for caller in callers]
        if len(nodes) == 1 and callers[0] in self._nodes:
            return nodes[0]
        if not nodes and len(front) == 1:  # the outermost timer, whatever its name
            return self._shared.timer(ROOT, front[0])
        self.is_cut = True
        return self._any_call(self._shared.common_ancestor(set(nodes or [ROOT])), front)

    def _add_paths(self, rows: dict[TimerPath, Array]) -> None:
        """Adds the call path rows to the tree.

        A path that TAU cut at its front continues the paths that end as it begins. The paths with
        one front share the search for their caller, because a timer may have many callers and
        callees.
        """
        ending, continuing = defaultdict(list), defaultdict(list)
        for path in rows:
            ending[path].append(path)
            ending[path[1:]].append(path)
            continuing[path[:-1]].append(path)
        placed: Counter[TimerPath] = Counter()  # how many with each ending are in the tree
        above: dict[tuple[TimerPath, int, bool], int] = {}
        # In recursion, paths wait for each other. Then one that has a placed caller goes first,
        # chosen by name, so that the order of the rows does not shape the tree.
        texts = {path: list(map(self._shared.text_of, path)) for path in rows}

        def entry(path: TimerPath) -> tuple[int, list[str], TimerPath]:
            front = path[:-1]
            missing = len(ending[front]) - (path[1:] == front) - placed[front]
            state = _READY if not missing else _REACHED if placed[front] else _UNREACHED
            return state, texts[path], path

        queue = sorted(map(entry, rows))
        while queue:
            if (path := heapq.heappop(queue)[-1]) in self._nodes:
                continue
            front = path[:-1]
            if (key := (front, placed[front], path[1:] == front)) not in above:
                above[key] = self._caller_node(front, [c for c in ending[front] if c != path])
            node = self._nodes[path] = self._shared.timer(above[key], path[-1])
            self._add(node, rows[path])
            for end in (path, path[1:]):
                placed[end] += 1
                if placed[end] == 1 or placed[end] >= len(ending[end]) - 1:
                    for callee in continuing.get(end, ()):
                        heapq.heappush(queue, entry(callee))

    def _add_sole_callees(self, flat: dict[int, Array]) -> int:
        """Adds the chain of timers that a flat profile proves, and returns its last node.

        Where a timer made just one call, its callee is the timer whose time equals all the time
        left over.
        """
        node = ROOT
        while self.values[node][SUBCALLS] == 1:
            left = self.values[node][3] - self.values[node][2]
            fitting = [t for t, v in flat.items() if v[CALLS] == 1 and abs(v[3] - left) < _ROUNDING]
            if len(fitting) != 1:
                break
            node = self._certain[fitting[0]] = self._shared.timer(node, fitting[0])
            self._add(node, flat.pop(fitting[0]))
        return node

    def _add_rest(self, flat: dict[int, Array], top: int) -> None:
        """Adds under `top` whatever the flat rows have beyond the sums of the paths."""
        for timer, values in flat.items():
            nodes = self._nodes_of[timer]
            rest = values - sum(self.values[node] for node in nodes)
            if nodes and rest[CALLS] <= 0 and not self.is_cut:
                continue
            outermost = list(filter(self._shared.is_outermost, nodes))
            counted = sum((self.values[node] for node in outermost), self._nothing)
            rest[INCLUSIVES] = values[INCLUSIVES] - counted[INCLUSIVES]
            if rest[CALLS] > 0 or not nodes:
                self._add(self._shared.timer(top, timer), rest)
                continue
            for node in reversed(outermost):  # recursion that the cut hides counts once, too
                excess = np.clip(-rest[INCLUSIVES], 0, self.values[node][INCLUSIVES])
                self.values[node][INCLUSIVES] -= excess
                rest[INCLUSIVES] += excess

    def node_of(self, path: TimerPath) -> int:
        """Returns the node for the timer path of a context or event, which may lack its front."""
        if path not in self._nodes:
            self._nodes[path] = self._nodes.get((ROOT_TIMER, *path)) or self._ending_in(path)
        return self._nodes[path]

    def _ending_in(self, path: TimerPath) -> int:
        shared, backwards = self._shared, list(reversed(path))
        fitting = [
            node
            for node in self._nodes_of[path[-1]]
            if [shared.timer_at[each] for each in shared.upwards(node)[: len(path)]] == backwards
        ]
        if len(fitting) == 1:
            return fitting[0]
        node = (
            self._certain[path[0]] if path[0] in self._certain else self._any_call(ROOT, path[:1])
        )
        for timer in path[1:]:
            node = shared.timer(node, timer)
        return node

    def _add_samples(self, rows: list[tuple[str, Array]]) -> None:
        shared, tree = self._shared, self._shared.tree
        without_path: dict[Site, Array] = {}
        for name, values in rows:
            kind, timers, frames = shared.names.parse(name)
            if kind == CALL_SITE:
                node = (self._nodes_of[timers[0]] or [self.node_of(timers)])[0]
                self.call_sites.append((node, frames[0], values))
            elif timers:
                self._add(node := shared.frame(self.node_of(timers), name), values)
                if kind in WAITS and len(frames) > 1:
                    self._add(tree.parents[node], np.eye(len(values))[CALLS] * -values[CALLS])
            if kind == SAMPLE:
                signed = -values if timers else values
                without_path[frames[-1]] = without_path.get(frames[-1], self._nothing) + signed
        for site, values in without_path.items():
            if values[CALLS] > 0:
                self._add(tree.child(tree.context(ROOT), site), values)
