"""Lists how far a profile can be trusted, for its summary. `rules.trust` has the limits."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tausample.analysis import user_code
from tausample.analysis.findings.case import Case
from tausample.analysis.rules import trust
from tausample.analysis.rules.figures import Figures
from tausample.analysis.rules.trust import Check
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, STACK_CUT, TIMER
from tausample.text.cpp_names import in_brief
from tausample.text.printable import listed, printable


def _of_gaps(data: Measurements) -> Iterator[Check]:
    """Yields a failed check for each thing that the profile lacks, or has only estimates of."""
    if not data.has_waits:
        yield Check("no_waits", is_good=False, text="Blocked and preempted time were not recorded.")
    timers = (site for site in data.tree.sites if site.kind == TIMER and site.throttled)
    if throttled := sorted({in_brief(site.function or "") for site in timers}):
        text = f"Throttled, so later calls are missing: {listed(throttled)}."
        yield Check("throttled", is_good=False, text=text)
    if estimates := [metric.name for metric in data.metrics if metric.is_estimate]:
        text = f"These counters are estimates: {listed(estimates)}."
        yield Check("estimated_counters", is_good=False, text=text)
    if data.estimated_frames:
        yield trust.of_python_estimates()
    for note in data.warnings:
        yield Check(note.code, is_good=False, text=note.text)


def _of_stacks(case: Case) -> Check | None:
    tree, is_cut = case.data.tree, [False]
    for _, parent, site in tree.below_root():
        is_cut.append(is_cut[parent] or (site.function or "").startswith(STACK_CUT))
    counts = case.by_node["calls"] * tree.is_kind(SAMPLE)
    return trust.of_stacks(taken=round(counts.sum()), whole=round(counts[~np.array(is_cut)].sum()))


def _of_own_names(case: Case, figures: Figures) -> Check | None:
    """A library's missing names do not matter where its time goes to the call that entered it."""
    tree, counts, own = case.data.tree, case.by_node["calls"], user_code.binaries(case.data)
    unnamed: Counter[str] = Counter()
    for node in np.flatnonzero(tree.is_kind(SAMPLE) & (counts > 0)).tolist():
        if (site := tree.sites[node]).function is None and site.module in own:
            unnamed[site.module] += round(counts[node])
    return trust.of_own_names(unnamed, figures.samples)


def _of_pauses(data: Measurements) -> Check | None:
    if not (paused := sum(data.paused.get(thread, 0) for thread in data.threads.ids) / 1e9):
        return None
    lives = (data.threads["end"] - data.threads["start"]).sum()
    return trust.of_pauses(paused / max(lives, paused))


def doubts(case: Case, figures: Figures) -> list[Check]:
    """Returns the failed checks of what is selected, with the warnings first."""
    of_figures = (each for each in figures.trust if each.code != trust.NAMES)
    found = [*_of_gaps(case.data), _of_pauses(case.data), *of_figures]
    found += _of_own_names(case, figures), _of_stacks(case)
    failed = (each for each in found if each and not each.is_good)
    return list(dict.fromkeys(each._replace(text=printable(each.text)) for each in failed))
