"""The lines above every view: whose time is shown, how it splits, and what is left out."""

import textwrap

import numpy as np

from tausample.analysis import headline, split
from tausample.analysis.rank_means import Summary
from tausample.analysis.rules import trust
from tausample.exporters import units
from tausample.exporters.text.fitting import fitted
from tausample.profile.measurements import Measurements
from tausample.text.printable import counted, printable
from tausample.views import wall_time
from tausample.views.request import Request

_MOST_PROGRAMS = 3


def _scope(request: Request) -> str:
    data, threads, rank_count = request.data, request.data.threads, request.case.rank_count
    programs = threads.programs()
    if not data.has_ranks:
        who = f"sum of {counted(len(threads), 'thread')}"
    elif rank_count == 1:
        who = f"rank {threads['rank'].min()}"
    else:
        kind = "ranks and launchers" if threads["launcher"].any() else "ranks"
        who = f"mean of {rank_count:,} {kind}"
    start, end = request.case.covered
    when = f", {start:.1f} to {end:.1f} s" if end else ""
    return f"{', '.join(programs[:_MOST_PROGRAMS]) or 'No program yet'}: {who}{when}"


def _run(data: Measurements) -> str:
    """Returns the whole run's duration, and the samples of what is selected."""
    duration = f"Run: {headline.duration(data):.1f} s"
    count = headline.sample_count(data)
    return f"{duration}; {trust.with_margin(count)}" if count else duration


def _split(summary: Summary) -> str:
    if not summary.data.has_waits:
        return ""
    totals = split.split_along(summary.data, "node", np.zeros(len(summary.call_tree), np.int64))
    shares = zip(wall_time.shares(wall_time.by_key(totals).get(0, [])), split.PARTS, strict=False)
    return ", ".join(
        f"{units.SHARE.show(share)}% {name}" for share, name in shares if share is not None
    )


def _launchers(request: Request, only_if_busy: bool) -> list[str]:
    """Returns the words for the launchers that are left out, if there are any."""
    whole = request.whole or request.data
    is_left_out = request.data.threads.positions(whole.threads.ids) < 0
    left_out = whole.threads.where(whole.threads["launcher"] & is_left_out)
    if not (count := len(left_out.distinct("rank"))):
        return []
    text = counted(count, "launcher process", "launcher processes")
    if not request.data.threads["launcher"].any() and (time := headline.time_in_launchers(whole)):
        return [printable(f"{text} with {time.text}, which --launchers includes")]
    return [] if only_if_busy else [f"{text} (--launchers)"]


def _left_out(request: Request) -> str:
    summary, found = request.summary, _launchers(request, only_if_busy=False)
    if summary.idle_threads:
        found.append(f"the waiting of {counted(summary.idle_threads, 'idle thread')}")
    if seconds := round(summary.openmp_idle_time / summary.rank_count / 1e9, 2):
        found.append(f"{seconds} s of OpenMP workers between regions")
    return "; ".join(found)


def of_summary(request: Request) -> list[str]:
    """Returns the summary's shorter heading, which it breaks into lines itself."""
    samples = request.overview.figures.samples
    found = [_scope(request) + (f", {counted(samples, 'sample')}" if samples else "")]
    return found + [f"Left out: {text}" for text in _launchers(request, only_if_busy=True)]


def lines(request: Request) -> list[str]:
    """Returns the heading."""
    found = [printable(_scope(request))]
    if shares := _split(request.summary):
        found.append(f"Wall time: {shares}")
    found.append(_run(request.data))
    if request.data.sampled_on:
        found.append(printable(f"Sampled on {request.data.sampled_on}"))
    if request.data.estimated_frames:
        found.append("Python's lines are estimates, read from outside")
    if names := [each.name for each in request.data.metrics if each.is_user_mode_only]:
        found.append(printable(f"In user mode only: {', '.join(names)}"))
    if left_out := _left_out(request):
        found.append(f"Left out: {left_out}")
    if width := request.width:
        wrapped = (textwrap.wrap(line, width, subsequent_indent="  ") for line in found)
        return [fitted(line, width) for pieces in wrapped for line in pieces]
    return found
