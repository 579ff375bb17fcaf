"""The selection that every command shares: ranks, threads, a subtree and a span of time."""

import difflib
import fnmatch
import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tausample import tables
from tausample.cpp_names import spellings
from tausample.errors import TausampleError
from tausample.profile import idle, parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CONTEXT, ROOT, SAMPLE, TIMER, UNWIND, WAITS, Tree
from tausample.ranges import Ranges
from tausample.tables import Array, Table


class Span(NamedTuple):
    """Whole slices, by their middles; or those that hold a span too short to have a middle."""

    start: float
    end: float
    is_short: bool = False

    def holds(self, slices: Array) -> Array:
        seconds = slices / 1e9
        if self.is_short:
            return np.asarray((seconds[:, 1] > self.start) & (seconds[:, 0] < self.end))
        return np.asarray((seconds.mean(axis=1) >= self.start) & (seconds.mean(axis=1) < self.end))


@dataclass(frozen=True)
class Selection:
    ranks: Ranges | None = None
    threads: Ranges | None = None
    under: str | None = None
    start: float | None = None
    end: float | None = None
    launchers: bool = False

    def span(self, slices: Array) -> Span | None:
        if self.start is None and self.end is None:
            return None
        span = Span(self.start or 0, np.inf if self.end is None else self.end)
        return span._replace(is_short=span.start < span.end and not span.holds(slices).any())


def _of_threads(data: Measurements, chosen: Selection) -> Measurements:
    threads = data.threads if chosen.launchers else data.threads[~data.threads["launcher"]]
    warnings = data.warnings
    for option, column, wanted in (
        ("--ranks", "rank", chosen.ranks),
        ("--threads", "number", chosen.threads),
    ):
        if wanted is None:
            continue
        present = sorted(set(threads[column].tolist()))
        if present and not any(number in wanted for number in present):
            raise TausampleError(
                f"{option} selects nothing.", f"They run from {present[0]} to {present[-1]}."
            )
        if absent := wanted.beyond(present):
            warnings += (f"{option} names {absent}, which this profile does not have.",)
        threads = threads[threads[column].isin([number for number in present if number in wanted])]
    is_chosen = np.zeros(len(idle.owners(data)), bool)
    is_chosen[threads.index] = True
    return replace(
        data.where(parts.marked("thread", is_chosen)),
        threads=threads,
        warnings=warnings,
        metadata=data.metadata[data.metadata["thread"].isin(threads.index)],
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
    def is_meant(function: str) -> bool:
        # gcc names a parallel region after its function, and workers' stacks show nothing else.
        forms = spellings(function.partition("._omp_fn.")[0] if with_regions else function)
        forms.append(function)
        return any(form == name or fnmatch.fnmatchcase(form, name) for form in forms)

    return set(filter(is_meant, {site.function for site in tree.sites if site.function}))


def unknown_name(tree: Tree, option: str, name: str) -> TausampleError:
    known = {spellings(site.function)[-1] for site in tree.sites if site.function}
    near = [each for each in sorted(known) if each.endswith(f"::{name}")]
    near = near[:4] or difflib.get_close_matches(name, known)
    return TausampleError(
        f"{option} '{name}' is no timer or sampled function in this selection.",
        f"Did you mean {', '.join(near)}?" if near else "`report --view tree` shows the names.",
    )


def _subtrees(tree: Tree, name: str, of_timers: bool) -> Array:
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
    """By node: whether it is within a timer, and within a sampled function, of some name."""

    of_timer: Array
    of_function: Array

    def of_rows(self, rows: Table) -> tuple[Array, Array]:
        is_timed = self.of_timer[rows["node"]]
        # Of its samples outside the timer, only those of other threads are wanted.
        is_other = ~np.isin(rows["thread"], rows["thread"][is_timed])
        return is_timed, self.of_function[rows["node"]] & is_other


def _nodes_seen(part: Measurements, subtrees: _Subtrees) -> Array:
    """Three rows of marks: the nodes with rows in the timer, in the function, and with any."""
    marks, nodes = np.zeros((3, len(part.tree)), bool), part.rows["node"]
    is_timed, is_sampled = subtrees.of_rows(part.rows)
    marks[0, nodes[is_timed]] = marks[1, nodes[is_sampled]] = marks[2, nodes] = True
    return marks


def _only_inside(
    subtrees: _Subtrees, is_on_path: Array, timers: Array, amounts: list[str], rows: Table
) -> Table:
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
    subtrees = _Subtrees(*(_subtrees(tree, name, of_timers) for of_timers in (True, False)))
    timed, sampled, seen = functools.reduce(np.logical_or, parts.each(data, _nodes_seen, subtrees))
    if not (timed | sampled).any():
        raise unknown_name(tree, "--under", name)
    is_timer, is_on_path = timed.any(), _with_ancestors(tree, np.flatnonzero(timed | sampled))
    warning = f"{name} is sampled, so timers show sampled time here, and all their calls."
    has_timers = (is_on_path & seen & ~sampled & tree.is_kind(TIMER))[ROOT + 1 :].any()
    warnings = (*data.warnings, warning) if has_timers and not is_timer else data.warnings
    if not is_timer and tables.length(data.events):
        warnings += (
            f"{name} is no timer, so no messages, I/O or other events can be placed under it. "
            "Record with --probe to get them.",
        )
    amounts = ["exclusive", *data.metric_columns]
    change = functools.partial(_only_inside, subtrees, is_on_path, tree.timers(), amounts)
    events, call_sites = (
        tables.take(table, subtrees.of_timer[table["node"]])
        for table in (data.events, data.call_sites)
    )
    data = replace(data, events=events, call_sites=call_sites, warnings=warnings)
    return parts.changed(data, change)


def apply(data: Measurements, chosen: Selection) -> Measurements:
    data = _of_threads(data, chosen)
    if data.listings and chosen.span(data.slices):
        raise TausampleError(
            "TAU's profiles have no time axis for --from and --to.", "`tausample run` records one."
        )
    if span := chosen.span(data.slices):
        data = _in_time(data, span)
    return _under(data, chosen.under) if chosen.under else data
