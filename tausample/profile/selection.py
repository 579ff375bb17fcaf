"""The selection that all commands share: a world, ranks, threads, a subtree and a span of time."""

import difflib
import fnmatch
import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tausample.catalog import loading as notes
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.errors import TausampleError
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.threads import ThreadTable
from tausample.profile.tree import CONTEXT, ROOT, SAMPLE, TIMER, UNWIND, WAITS, Tree
from tausample.text.cpp_names import spellings
from tausample.text.ranges import Ranges


class Span(NamedTuple):
    """A span of time in seconds, which selects the slices whose middles lie in it.

    A span that is too short to hold any slice's middle selects the slices that it overlaps.
    """

    start: float
    end: float
    is_short: bool = False

    def holds(self, slices: Array) -> Array:
        """Returns a mask of the selected slices, given the start and end of each in nanoseconds."""
        seconds = slices / 1e9
        if self.is_short:
            return np.asarray((seconds[:, 1] > self.start) & (seconds[:, 0] < self.end))
        return np.asarray((seconds.mean(axis=1) >= self.start) & (seconds.mean(axis=1) < self.end))


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The options that select a part of a profile. The defaults leave out only the launchers."""

    world: int | None = None
    ranks: Ranges | None = None
    threads: Ranges | None = None
    under: str | None = None
    start: float | None = None
    end: float | None = None
    launchers: bool = False

    @property
    def description(self) -> str:
        """What is selected, as in `under solve, ranks 0-3`. It is empty for the defaults."""
        forms = [
            ("under {}", self.under),
            ("world {}", self.world),
            ("ranks {}", self.ranks),
            ("threads {}", self.threads),
            ("from {:g} s", self.start),
            ("up to {:g} s", self.end),
            ("with the launchers", self.launchers or None),
        ]
        return ", ".join(form.format(value) for form, value in forms if value is not None)

    def span(self, slices: Array) -> Span | None:
        """Returns the selected span among these slices; None if all the time is selected."""
        if self.start is None and self.end is None:
            return None
        span = Span(self.start or 0, np.inf if self.end is None else self.end)
        return span._replace(is_short=span.start < span.end and not span.holds(slices).any())


def _of_world(threads: ThreadTable, world: int) -> ThreadTable:
    """Returns one world's threads, and those of any launchers, which belong to no world."""
    present = threads.where(~threads["launcher"]).distinct("world")
    if present and world not in present:
        hint = f"They run from {present[0]} to {present[-1]}."
        raise TausampleError(
            "--world selects nothing.", hint if present[1:] else f"There is only {present[0]}."
        )
    return threads.where((threads["world"] == world) | threads["launcher"])


def _of_threads(data: Measurements, chosen: Selection) -> Measurements:
    threads = data.threads if chosen.launchers else data.threads.where(~data.threads["launcher"])
    if chosen.world is not None:
        threads = _of_world(threads, chosen.world)
    warnings, rank_count = data.warnings, len(threads.distinct("rank"))
    for option, column, wanted in (
        ("--ranks", "rank", chosen.ranks),
        ("--threads", "number", chosen.threads),
    ):
        if wanted is None:
            continue
        present = threads.distinct(column)
        if present and not any(number in wanted for number in present):
            raise TausampleError(
                f"{option} selects nothing.", f"They run from {present[0]} to {present[-1]}."
            )
        if absent := wanted.beyond(present):
            warnings += (notes.NOT_IN_PROFILE(option=option, numbers=absent),)
        kept = [number for number in present if number in wanted]
        threads = threads.where(np.isin(threads[column], kept))
    is_chosen = np.zeros(len(data.owners()), bool)
    is_chosen[threads.ids] = True
    return replace(
        data.where(parts.marked("thread", is_chosen)),
        threads=threads,
        warnings=warnings,
        lacks_ranks=data.lacks_ranks or len(threads.distinct("rank")) < rank_count,
        metadata=tables.take(data.metadata, np.isin(data.metadata["thread"], threads.ids)),
    )


def _in_time(data: Measurements, span: Span) -> Measurements:
    seconds, is_chosen = data.slices / 1e9, span.holds(data.slices)
    if not is_chosen.any():
        raise TausampleError(
            "--from and --to select no time.",
            f"The recording runs from 0 to {seconds.max(initial=0):.1f} s.",
        )
    return data.where(parts.marked("slice", is_chosen))


def functions_named(tree: Tree, name: str, with_regions: bool = False) -> set[str]:
    """Returns the names in the tree that a user's `name` means, which may have wildcards.

    An OpenMP timer also goes by TAU's name alone, without its construct's function. With
    `with_regions`, the bodies of a function's parallel regions go by that function's name.
    """
    constructs = {site.function for site in tree.sites if site.group == Group.OPENMP}

    def is_meant(function: str) -> bool:
        # gcc names a parallel region after its function, and workers' stacks show nothing else.
        forms = spellings(function.partition("._omp_fn.")[0] if with_regions else function)
        forms.append(function)
        if function in constructs:
            forms.append(function.partition(" ")[0])
        return any(form == name or fnmatch.fnmatchcase(form, name) for form in forms)

    return set(filter(is_meant, {site.function for site in tree.sites if site.function}))


def unknown_name(tree: Tree, option: str, name: str) -> TausampleError:
    """Returns the error for a name that the tree lacks, with the nearest names as its hint."""
    known = {spellings(site.function)[-1] for site in tree.sites if site.function}
    near = [each for each in sorted(known) if each.endswith((f"::{name}", f".{name}"))]
    near = near[:4] or difflib.get_close_matches(name, known)
    return TausampleError(
        f"{option} '{name}' is no timer or sampled function in this selection.",
        f"Did you mean {', '.join(near)}?" if near else "`report --view tree` shows the names.",
    )


def _subtrees(tree: Tree, name: str, of_timers: bool) -> Array:
    """Returns a mask of the nodes at or beneath the timers, or else the frames, of this name."""
    meant = functions_named(tree, name, with_regions=not of_timers)
    if of_timers:
        meant |= functions_named(tree, name.removesuffix("()"))
    is_inside = [of_timers and tree.sites[ROOT].function in meant]
    for _, parent, site in tree.below_root():
        is_right_kind = site.kind in ((TIMER, CONTEXT) if of_timers else (SAMPLE, UNWIND, *WAITS))
        is_inside.append(is_inside[parent] or (is_right_kind and site.function in meant))
    return np.array(is_inside)


def _with_ancestors(tree: Tree, nodes: Array) -> Array:
    marks = np.zeros(len(tree), bool)
    marks[nodes] = True
    for node in range(len(tree) - 1, ROOT, -1):
        marks[tree.parents[node]] |= marks[node]
    return marks


class _Subtrees(NamedTuple):
    """Two masks of nodes: those within a timer of some name, and within a sampled function."""

    of_timer: Array
    of_function: Array

    def of_rows(self, rows: Table) -> tuple[Array, Array]:
        """Returns masks of the rows that are selected through the timer, and the function."""
        is_timed = self.of_timer[rows["node"]]
        # In a thread that has the timer, the function's samples outside that timer do not count.
        is_other = ~np.isin(rows["thread"], rows["thread"][is_timed])
        return is_timed, self.of_function[rows["node"]] & is_other


def _nodes_seen(part: Measurements, subtrees: _Subtrees) -> Array:
    """Returns three masks: the nodes with rows in the timer, in the function, and anywhere."""
    marks, nodes = np.zeros((3, len(part.tree)), bool), part.rows["node"]
    is_timed, is_sampled = subtrees.of_rows(part.rows)
    marks[0, nodes[is_timed]] = marks[1, nodes[is_sampled]] = marks[2, nodes] = True
    return marks


def _only_inside(
    subtrees: _Subtrees, is_on_path: Array, timers: Array, amounts: list[str], rows: Table
) -> Table:
    """Returns the rows within the subtrees, and rows for the timers on the paths to them."""
    is_timed, is_sampled = subtrees.of_rows(rows)
    is_inside = is_timed | is_sampled
    # The timers above keep their calls, but only the time that is inside.
    above = tables.take(rows, is_on_path[rows["node"]] & ~is_inside)
    samples = tables.take(rows, is_sampled & (timers[rows["node"]] != rows["node"]))
    return tables.concatenate(
        [
            tables.take(rows, is_inside),
            above | {name: above[name] * 0 for name in amounts},
            samples | {"node": timers[samples["node"]], "calls": samples["calls"] * 0},
        ]
    )


def _under(data: Measurements, name: str) -> Measurements:
    tree = data.tree
    subtrees = _Subtrees(
        of_timer=_subtrees(tree, name, of_timers=True),
        of_function=_subtrees(tree, name, of_timers=False),
    )
    timed, sampled, seen = functools.reduce(np.logical_or, parts.each(data, _nodes_seen, subtrees))
    if not (timed | sampled).any():
        raise unknown_name(tree, "--under", name)
    is_timer, is_on_path = timed.any(), _with_ancestors(tree, np.flatnonzero(timed | sampled))
    has_timers = (is_on_path & seen & ~sampled & tree.is_kind(TIMER))[ROOT + 1 :].any()
    warnings = data.warnings
    if not is_timer and has_timers:
        warnings += (notes.UNDER_SAMPLED_FUNCTION(name=name),)
    if not is_timer and tables.length(data.events):
        warnings += (notes.NO_EVENTS_UNDER_FUNCTION(name=name),)
    amounts = ["exclusive", *data.metric_columns]
    change = functools.partial(_only_inside, subtrees, is_on_path, tree.timers(), amounts)
    events, call_sites, blocking_calls, delays = (
        tables.take(table, subtrees.of_timer[table["node"]])
        for table in (data.events, data.call_sites, data.blocking_calls, data.delays)
    )
    data = replace(data, events=events, call_sites=call_sites, warnings=warnings)
    data = replace(data, blocking_calls=blocking_calls, delays=delays)
    return parts.changed(data, change)


def apply(data: Measurements, chosen: Selection) -> Measurements:
    """Returns the selected part of a profile. Raises TausampleError if that is nothing."""
    data = _of_threads(data, chosen)
    if data.listings and chosen.span(data.slices):
        raise TausampleError(
            "TAU's profiles have no time axis for --from and --to.", "`tausample run` records one."
        )
    if span := chosen.span(data.slices):
        data = _in_time(data, span)
    return _under(data, chosen.under) if chosen.under else data
