"""The phrases that the findings on waiting share."""

import numpy as np

from tausample.analysis.waiting.call_sites import SiteWaiting, Waiting
from tausample.analysis.waiting.lateness import Lateness, Reason
from tausample.profile.tree import MODULE_BODY, Site
from tausample.text.cpp_names import in_brief
from tausample.text.module_names import plain_name
from tausample.text.python_paths import short_path
from tausample.text.ranges import as_ranges

_LONGEST_LIST = 24  # in characters


def ranks(numbers: tuple[int, ...]) -> str:
    """Returns "rank 3", "ranks 0-3,7", or for a long list "120 ranks"."""
    if len(listed := as_ranges(numbers)) > _LONGEST_LIST:
        return f"{len(numbers):,} ranks"
    return f"rank {listed}" if len(numbers) == 1 else f"ranks {listed}"


def function(site: Site) -> str:
    """Returns a function's short name, or else its binary's."""
    if site.function == MODULE_BODY:
        return f"the top level of {short_path(site.module or '')}"
    if site.function:
        return in_brief(site.function)
    return f"unnamed code of {plain_name(site.module or 'the program')}"


def longest_wait(waiting: Waiting, late: Lateness) -> SiteWaiting | None:
    """Returns the call site of the lateness's kind at which its world waits longest."""
    sites = (s for s in waiting.by_call_site() if s.is_collective != late.is_point_to_point)
    totals = [(s.waiting[np.isin(s.ranks, late.world_ranks)].sum(), s) for s in sites]
    longest, site = max(totals, key=lambda each: each[0], default=(0, None))
    return site if longest / len(late.world_ranks) / 1e9 > late.waiting / 10 else None


def evidence(late: Lateness, wait: SiteWaiting | None) -> str:
    """Returns the sentence with the measured waiting, and with the culprit's share of it."""
    verb = "waits an estimated" if late.is_estimate else "waits"
    text = f"The mean rank {verb} {late.waiting:.2f} s"
    if wait:
        text += f", most of all in {wait.site.function}"
    if wait and wait.caller and wait.caller.file:
        text += f" at {short_path(wait.caller.file)}:{wait.caller.line}"
    if late.reason == Reason.IDLE_MASTER:
        return f"{text}; that rank is one of only {len(late.world_ranks)}."
    if late.culprit is None:
        return f"{text}; the samples do not show which code is late."
    if late.culprit.share < 0.9:
        name = function(late.culprit.site)
        return f"{text}; {name} has {late.culprit.share:.0%} of the late ranks' extra time."
    return f"{text}."
