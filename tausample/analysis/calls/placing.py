"""Finds where each timer stands in the stacks that were seen while it was open.

A function's timer stands at that function's frame. A timer that the program named has no frame, so
it stands beneath the frames that were also seen outside it.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tausample.analysis.calls.stacks import Frame, Stack, bare_name, function_label
from tausample.catalog.groups import Group
from tausample.catalog.openmp import IMPLICIT_TASK, PARALLEL_REGION, TASK
from tausample.profile.tree import ROOT, TIMER, UNWIND, Site, Tree

# What gcc and clang call the function that they make of an OpenMP construct's body.
_BODY = re.compile(r"\._omp_fn|\.omp_")
# A sample at a timer's edge can fall on the wrong side. Up to this share of them prove nothing.
_STRAYS = 0.03


class Rows(Tree):
    """The plain call tree's rows. A function that calls itself stays in one."""

    def callee(self, row: int, label: Site) -> int:
        return row if label == self.sites[row] else self.child(row, label)

    def along(self, row: int, frames: Sequence[Frame]) -> int:
        """Returns the row that `frames` lead to from `row`."""
        for frame in frames:
            if frame.is_shown:
                row = self.callee(row, frame.label)
        return row


@dataclass(eq=False)
class Place:
    """One row of a timer, for the calls from one function."""

    row: int
    caller: str | None
    seen: float = 0  # the weight of the stacks that show it there, with those of inner timers
    # The samples and waits that had this timer innermost: each one's node, and its row.
    own: list[tuple[int, int]] = field(default_factory=list)


class _Cursor(NamedTuple):
    """A stack, followed down to the timer that is being placed."""

    node: int
    weight: float
    stack: Stack
    position: int  # of the first frame that lies beneath `place`
    place: Place

    @property
    def rest(self) -> tuple[Frame, ...]:
        return self.stack.frames[self.position :]


class _Entry(NamedTuple):
    """Where a timer stands among the remaining frames of a stack."""

    above: int  # how many of them lie above it
    absorbed: int = 0  # how many more its own row stands for
    label: Site | None = None  # of its row, if that is a frame's


def timer_label(site: Site) -> Site:
    """Returns the label of a timer's row, if no frame gives it one."""
    if site.group == Group.FUNCTION or site.traits.api:
        return function_label(site)
    if site.group == Group.LIBRARY:
        return function_label(site)._replace(group=Group.LIBRARY)
    if site.group == Group.KERNEL:
        return Site(UNWIND, Group.KERNEL, site.function)
    return site._replace(throttled=False, tau_groups=None)


def joins_parent(tree: Tree, timer: int) -> bool:
    """Whether a timer shares the row of the one around it, as a region's implicit task does."""
    site, outer = tree.sites[timer], tree.sites[tree.parents[timer]]
    is_task = site.group == Group.OPENMP and (site.function or "").startswith(IMPLICIT_TASK)
    return is_task and (outer.function or "").startswith(PARALLEL_REGION)


def _first(frames: Sequence[Frame], test: Callable[[Frame], object]) -> int | None:
    return next((at for at, frame in enumerate(frames) if test(frame)), None)


def _library_entry(rest: Sequence[Frame], owner: str) -> _Entry | None:
    at = _first(rest, lambda frame: frame.owner == owner)
    if at is None:  # the sample fell into the wrapper, or the wait has no kernel frames
        at = len(rest)
        while at and rest[at - 1].label.group == Group.NOTE:
            at -= 1
        return _Entry(at, len(rest) - at)
    return _Entry(at, int(not rest[at].is_open or bool(rest[at].label.traits.api)))


def _construct_entry(site: Site, cursor: _Cursor) -> _Entry | None:
    """Returns where an OpenMP construct stands: at its body, or at the call into the runtime."""
    construct, _, function = (site.function or "").partition(" ")
    rest = cursor.rest
    runtime = len(rest)
    while runtime and not rest[runtime - 1].is_open:
        runtime -= 1
    if construct not in (PARALLEL_REGION, TASK, IMPLICIT_TASK):
        # A worksharing loop is a span of its function, and the others are calls.
        return _Entry(runtime, len(rest) - runtime) if runtime < len(rest) else None
    name = bare_name(site._replace(function=function))

    def is_body(frame: Frame) -> object:
        # Without symbols, a construct is named after its body's address.
        return _BODY.search(frame.site.function) if frame.site.function else frame.name == function

    body = _first(rest, is_body)
    end = runtime if body is None else body
    frames = cursor.stack.frames[: cursor.position + end]
    opener = max((at for at, frame in enumerate(frames) if frame.name == name), default=None)
    if opener is not None and opener >= cursor.position - 1:
        above = opener + 1 - cursor.position
    elif end < len(rest):
        above = end
    else:
        return None
    return _Entry(above, 0 if body is None else body + 1 - above)


def _entry(site: Site, name: str, cursor: _Cursor) -> _Entry | None:
    """Returns where the frames show a timer to stand; None if they do not."""
    rest = cursor.rest
    if site.traits.api:
        return _library_entry(rest, "MPI")
    if site.group == Group.KERNEL:
        return _library_entry(rest, "kernel")
    if site.group == Group.OPENMP:
        return _construct_entry(site, cursor)
    at = _first(rest, lambda frame: frame.name == name)
    return None if at is None else _Entry(at, 1, rest[at].label)


def _activations(cursor: _Cursor) -> Iterator[Hashable]:
    """Yields, for each remaining frame, what tells its call from another of the same function."""
    path: Hashable = cursor.place
    line = cursor.stack.frames[cursor.position - 1].site.line if cursor.position else 0
    for frame in cursor.rest:
        path = hash((path, line, frame.label))
        line = frame.site.line
        yield path


def _weights(cursors: Sequence[_Cursor]) -> dict[Hashable, float]:
    found: dict[Hashable, float] = defaultdict(float)
    for cursor in cursors:
        for activation in _activations(cursor):
            found[activation] += cursor.weight
    return found


def _spans(inside: Sequence[_Cursor], in_parent: Mapping[Hashable, float]) -> list[_Entry | None]:
    """Returns where a timer with no frame stands in each of its stacks.

    That is beneath the calls that all those stacks share, and that were also seen outside it.
    """

    def start(cursor: _Cursor) -> Hashable:
        return cursor.place if cursor.position else next(_activations(cursor), None)

    within, totals = _weights(inside), defaultdict[Hashable, float](float)
    for cursor in inside:
        totals[start(cursor)] += cursor.weight
    found: list[_Entry | None] = []
    for cursor in inside:
        least, above = (1 - _STRAYS) * totals[start(cursor)], 0
        for activation in _activations(cursor):
            is_outside_too = within[activation] < (1 - _STRAYS) * in_parent[activation]
            is_start_routine = not (cursor.position or above)
            if not (is_start_routine or (is_outside_too and within[activation] >= least)):
                break
            above += 1
        found.append(_Entry(above))
    return found


class _Placing:
    """Follows all stacks down through the timers, and adds the rows that they pass."""

    def __init__(self, tree: Tree, rows: Rows) -> None:
        self._tree, self._rows = tree, rows
        self.places: dict[int, list[Place]] = defaultdict(list)

    def _entries(
        self, timer: int, cursors: Sequence[_Cursor], in_parent: Callable[[], dict[Hashable, float]]
    ) -> dict[int, _Entry]:
        """Returns where a timer stands in the whole stacks that tell, by their node."""
        site = self._tree.sites[timer]
        whole, name = [each for each in cursors if each.stack.is_whole], bare_name(site)
        entries = [_entry(site, name, each) for each in whole]
        shown = sum(each.weight for each, entry in zip(whole, entries, strict=True) if entry)
        if 2 * shown < sum(each.weight for each in whole):
            entries = _spans(whole, in_parent())
        return {each.node: entry for each, entry in zip(whole, entries, strict=True) if entry}

    def enter(
        self, timer: int, cursors: Sequence[_Cursor], in_parent: Callable[[], dict[Hashable, float]]
    ) -> list[_Cursor]:
        """Places a timer, and returns its stacks' cursors beneath it."""
        site, rows, places = self._tree.sites[timer], self._rows, dict[Hashable, Place]()
        own_label, is_joined = timer_label(site), joins_parent(self._tree, timer)

        def beneath(cursor: _Cursor, entry: _Entry) -> _Cursor:
            at = cursor.position + entry.above
            row = rows.along(cursor.place.row, cursor.rest[: entry.above])
            row = row if is_joined else rows.callee(row, entry.label or own_label)
            caller = cursor.stack.frames[at - 1].name if at and cursor.stack.is_whole else None
            place = places.setdefault((row, caller), Place(row, caller))
            place.seen += cursor.weight
            return cursor._replace(position=at + entry.absorbed, place=place)

        if is_joined:
            entries = {cursor.node: _Entry(0) for cursor in cursors}
        else:
            entries = self._entries(timer, cursors, in_parent)
        placed = [beneath(each, entries[each.node]) for each in cursors if each.node in entries]
        # The other stacks go where most of those did.
        usual = max(placed, key=lambda each: each.place.seen, default=None)
        name = bare_name(site)
        for cursor in (each for each in cursors if each.node not in entries):
            entry = _entry(site, name, cursor)
            skipped = entry.above + entry.absorbed if entry else 0
            if usual is None:
                placed.append(beneath(cursor, _Entry(0, skipped, entry and entry.label)))
                continue
            position = max(cursor.position + skipped, _common_start(cursor, usual))
            placed.append(cursor._replace(position=position, place=usual.place))
        self.places[timer] = list(places.values())
        return placed


def _common_start(cursor: _Cursor, other: _Cursor) -> int:
    """Returns how many functions a stack has in common with those above the other's cursor."""
    pairs = zip(cursor.stack.frames, other.stack.frames[: other.position], strict=False)
    differing = (at for at, (one, two) in enumerate(pairs) if one.label != two.label)
    return next(differing, min(len(cursor.stack.frames), other.position))


def _timer_paths(tree: Tree) -> dict[int, tuple[int, ...]]:
    paths: dict[int, tuple[int, ...]] = {ROOT: ()}
    for node, parent, site in tree.below_root():
        if site.kind == TIMER:
            paths[node] = (*paths[parent], node)
    return paths


def place_timers(
    tree: Tree, stacks: Sequence[Stack], weights: Mapping[int, float], rows: Rows
) -> dict[int, list[Place]]:
    """Adds the stacks of the nodes in `weights` to `rows`, and returns each timer's places.

    A timer in which no stack was seen has none.
    """
    placing, paths, timers = _Placing(tree, rows), _timer_paths(tree), tree.timers().tolist()
    top = Place(ROOT, None)
    placing.places[ROOT] = [top]
    everything = [_Cursor(node, weights[node], stacks[node], 0, top) for node in weights]
    to_visit = [(0, everything)]
    while to_visit:
        depth, cursors = to_visit.pop()
        by_inner_timer: dict[int, list[_Cursor]] = defaultdict(list)
        for cursor in cursors:
            if len(path := paths[timers[cursor.node]]) > depth:
                by_inner_timer[path[depth]].append(cursor)
            else:
                cursor.place.own.append((cursor.node, rows.along(cursor.place.row, cursor.rest)))
        in_parent = functools.cache(functools.partial(_weights, cursors))
        for timer, inside in by_inner_timer.items():
            to_visit.append((depth + 1, placing.enter(timer, inside, in_parent)))
    return placing.places
