"""The selection that every command shares: ranks, threads, a subtree and a span of time."""

import difflib
import fnmatch
from dataclasses import dataclass, replace

import numpy as np

from tausample import tables
from tausample.cpp_names import spellings
from tausample.errors import TausampleError
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CONTEXT, ROOT, SAMPLE, TIMER, UNWIND, WAITS, Tree
from tausample.ranges import Ranges
from tausample.tables import Array


@dataclass(frozen=True)
class Selection:
    ranks: Ranges | None = None
    threads: Ranges | None = None
    under: str | None = None
    start: float | None = None
    end: float | None = None
    launchers: bool = False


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
    return replace(
        data.where(lambda table: np.isin(table["thread"], threads.index)),
        threads=threads,
        warnings=warnings,
        metadata=data.metadata[data.metadata["thread"].isin(threads.index)],
    )


def _in_time(data: Measurements, start: float, end: float) -> Measurements:
    """Whole slices, by their middles; or the one slice that holds a shorter span."""
    seconds = data.slices / 1e9
    is_chosen = (seconds.mean(axis=1) >= start) & (seconds.mean(axis=1) < end)
    if not is_chosen.any() and start < end:
        is_chosen = (seconds[:, 1] > start) & (seconds[:, 0] < end)
    if not is_chosen.any():
        raise TausampleError(
            "--from and --to select no time.",
            f"The recording runs from 0 to {seconds.max(initial=0):.1f} s.",
        )
    return data.where(lambda table: is_chosen[table["slice"]])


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


def _under(data: Measurements, name: str) -> Measurements:
    tree, rows = data.tree, data.rows
    is_in_timer = _subtrees(tree, name, of_timers=True)
    is_inside = is_in_timer[rows["node"]]
    is_timer = is_inside.any()
    is_sampled = _subtrees(tree, name, of_timers=False)[rows["node"]] & ~is_inside
    if is_timer:  # of its samples outside the timer, only those of other threads are wanted
        is_sampled &= ~np.isin(rows["thread"], rows["thread"][is_inside])
    is_inside |= is_sampled
    if not is_inside.any():
        raise unknown_name(tree, "--under", name)
    inside = tables.take(rows, is_inside)
    # The timers above keep their calls, but only the time that is inside.
    above = tables.take(rows, _with_ancestors(tree, inside["node"])[rows["node"]] & ~is_inside)
    parts = [inside, above | {n: above[n] * 0 for n in ("exclusive", *data.metric_columns)}]
    samples = tables.take(rows, is_sampled & ~tree.is_kind(TIMER)[rows["node"]])
    parts.append(samples | {"node": tree.timers()[samples["node"]], "calls": samples["calls"] * 0})
    warning = f"{name} is sampled, so timers show sampled time here, and all their calls."
    has_timers = tree.is_kind(TIMER)[above["node"][above["node"] != ROOT]].any()
    warnings = (*data.warnings, warning) if has_timers and not is_timer else data.warnings
    if not is_timer and tables.length(data.events):
        warnings += (
            f"{name} is no timer, so no messages, I/O or other events can be placed under it. "
            "Record with --probe to get them.",
        )
    data = data.where(lambda table: is_in_timer[table["node"]])
    return replace(data, rows=tables.concatenate(parts), warnings=warnings)


def apply(data: Measurements, chosen: Selection) -> Measurements:
    data = _of_threads(data, chosen)
    if chosen.start is not None or chosen.end is not None:
        data = _in_time(data, chosen.start or 0, np.inf if chosen.end is None else chosen.end)
    return _under(data, chosen.under) if chosen.under else data
