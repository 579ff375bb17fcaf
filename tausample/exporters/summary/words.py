"""Puts the summary's figures in plain words. Every text is printable."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from tausample.analysis.efficiency import Efficiency, Factors
from tausample.analysis.findings.finding import Finding
from tausample.analysis.overview import time_split
from tausample.analysis.overview.hot_functions import STACKLESS_KERNEL, HotFunction
from tausample.analysis.overview.overview import Overview
from tausample.profile.tree import HELD, Site
from tausample.text.cpp_names import in_brief, spellings
from tausample.text.module_names import plain_name
from tausample.text.printable import printable
from tausample.text.python_paths import short_path
from tausample.text.ranges import as_ranges

PART_NAMES = {
    "compute": "compute",
    "mpi": "MPI",
    "openmp": "OpenMP overhead",
    "io": "I/O",
    "kernel": "kernel",
    "blocked": "blocked",
    "preempted": "preempted",
}
_MEANINGS = {
    "openmp": "barriers, locks and starting regions",
    "io": "reading and writing",
    "kernel": "system calls and page faults",
    "preempted": "ready to run, but with no CPU",
}
_BLOCKED_IN = {
    time_split.IN_MPI: "in MPI",
    time_split.IN_MPI_START_AND_END: "in MPI's start and end",
    time_split.IN_OPENMP: "in OpenMP's barriers and locks",
    time_split.IN_IO: "for I/O",
    "sleep": "asleep",
    "futex": "for locks or other threads",
    "GIL": "for Python's GIL",
    "poll": "for input or messages",
    "child": "for child processes",
    "page fault": "for page faults",
    "stopped": "stopped",
    HELD.function: "for the profiler",
}
_TITLES = {"small_io": "Small I/O", "gil_contention": "GIL contention"}
_LEAST_PART, _LEAST_DETAIL = 0.0005, 0.01  # of wall time
_MOST_ESTIMATED = 0.1  # of the waiting, for it to be stated as measured
_MOST_WAITING = 1.05  # of MPI's running time, for it to read as a part of that
_LEAST_CALLEE = 0.2  # of a function's time
_LONGEST_NAME, _MOST_RANGES = 60, 4


class Part(NamedTuple):
    """One part of wall time."""

    name: str
    share: float
    remark: str


def seconds(value: float) -> str:
    """Writes a time with about three digits."""
    if value >= 10:
        return f"{value:,.0f} s" if value >= 100 else f"{value:.1f} s"
    return f"{value:.2f} s" if value >= 0.01 or not value else f"{value * 1e3:.2g} ms"


def _waiting(overview: Overview) -> str:
    """Waiting is in seconds, since a rank that waits may also be blocked or preempted."""
    waiting = overview.waiting
    if not waiting or waiting.total < _LEAST_DETAIL * overview.selected_seconds:
        return ""
    about = "about " if waiting.estimated > _MOST_ESTIMATED * waiting.total else ""
    waits = f"a rank waits {about}{seconds(waiting.total)}"
    if waiting.total > _MOST_WAITING * overview.time.seconds["mpi"]:
        return f"{waits}, on and off the CPU"
    return f"{waits} for the others"


def _remark(overview: Overview, part: str) -> str:
    time = overview.time

    def shares(amounts: list[tuple[str, float]]) -> str:
        large = [(text, each) for text, each in amounts if each >= _LEAST_DETAIL * time.total]
        return ", ".join(f"{each / time.total:.1%} {text}" for text, each in large[:2])

    if part == "blocked" and 2 * time.blocked_in_pools > time.seconds[part]:
        return shares([("in helper threads that wait for work", time.blocked_in_pools)])
    if part == "blocked":
        known = [(_BLOCKED_IN[k], each) for k, each in time.blocked_in.items() if k in _BLOCKED_IN]
        unknown = sum(each for k, each in time.blocked_in.items() if k not in _BLOCKED_IN)
        texts = [shares(known), shares([("with no known cause", unknown)])]
        if 2 * unknown > time.seconds[part]:
            texts.reverse()
        return ", ".join(filter(None, texts)) or "waiting, off the CPU"
    if part == "mpi":
        calls = [("in MPI-IO", time.mpi_io), ("in its start and end", time.mpi_start_and_end)]
        return "; ".join(filter(None, [_waiting(overview), shares(calls)]))
    return _MEANINGS.get(part, "")


def parts(overview: Overview) -> list[Part]:
    """Returns the parts of wall time that do not round to nothing."""
    shares = overview.time.shares.items()
    return [Part(PART_NAMES[n], s, _remark(overview, n)) for n, s in shares if s >= _LEAST_PART]


def factors(found: Factors) -> str:
    """Returns an efficiency as the product of its factors."""
    product = f"{found.load_balance:.0%} load balance x {found.communication:.0%} communication"
    return f"{found.parallel:.0%} = {product}"


def is_parallel(efficiency: Efficiency | None) -> bool:
    """Whether there is an efficiency, and more than one rank or thread for it to speak of."""
    return bool(efficiency and efficiency.threads > 1)


def efficiency_span(efficiency: Efficiency) -> str:
    """Returns the time that the efficiencies are about."""
    span = f"over {seconds(efficiency.elapsed_seconds)}"
    if efficiency.mpi and efficiency.includes_start_and_end:
        span += " outside MPI_Init and MPI_Finalize"
    elif efficiency.mpi:
        span += " between MPI_Init and MPI_Finalize"
    return f"{span}, estimated from samples" if efficiency.is_estimate else span


def efficiencies(efficiency: Efficiency) -> Iterator[tuple[str, Factors]]:
    """Yields the whole efficiency, and MPI's and OpenMP's if it has both, with their names."""
    if efficiency.mpi and efficiency.openmp and efficiency.ranks > 1:
        yield from (("whole", efficiency.whole), ("MPI", efficiency.mpi))
        yield "OpenMP", efficiency.openmp
    else:
        yield "OpenMP" if efficiency.openmp else "MPI", efficiency.whole


def _brief(name: str) -> str:
    is_cpp = in_brief(name) != name or name.endswith(">") or ">::" in name
    return spellings(name)[-1] if is_cpp else name


def _shortened(name: str) -> str:
    return printable(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "...")


def _address(site: Site) -> str:
    offset = "" if site.address is None else f"+{site.address:#x}"
    return printable(plain_name(site.module or "UNKNOWN") + offset)


def function(site: Site) -> str:
    """Returns a function's name, without a C++ function's parameters and template arguments."""
    if not site.function:
        if site.file and not site.line:
            return printable(os.path.basename(site.file))
        return f"unnamed code at {_address(site)}"
    return _shortened(site.function if site.traits.is_named_by_program else _brief(site.function))


def place(site: Site, caller: str | None = None, callee: str | None = None) -> str:
    """Returns a function with its file and line, or else with its binary.

    Code with no name is described by its `caller` and `callee`, as far as they are known.
    """
    if (caller or callee) and not site.file:
        under = f" under {_shortened(_brief(caller))}" if caller else ""
        calling = f" that calls {_shortened(_brief(callee))}" if callee else ""
        return f"unnamed code{under}{calling} ({_address(site)})"
    if site.file and site.line:
        return f"{function(site)} ({printable(short_path(site.file))}:{site.line})"
    if site.function and site.module:
        return f"{function(site)} ({printable(plain_name(site.module))})"
    return function(site)


def hot_function(hot: HotFunction) -> str:
    """Returns a function with its hottest line, and the library's function that it mostly calls."""
    if hot.site == STACKLESS_KERNEL and not hot.samples:
        return f"{place(hot.site)}, estimated; only the bpf backend sees which code called it"
    if hot.is_library:
        return f"{place(hot.site)}, from an unknown caller"
    if hot.callee and hot.callee_share >= _LEAST_CALLEE:
        callee = function(hot.site._replace(function=hot.callee))
        return f"{place(hot.site, hot.caller)}, {hot.callee_share:.0%} of it in {callee}"
    return place(hot.site, hot.caller)


def title(finding: Finding) -> str:
    """Returns the kind of a finding, as in `Load imbalance`."""
    return finding.title or title_of_code(finding.code)


def title_of_code(code: str) -> str:
    return _TITLES.get(code, code.replace("_", " ").capitalize())


def ranks(numbers: tuple[int, ...]) -> str:
    """Returns `rank 3` or `ranks 0-3,7`, and only their count if the list is long."""
    text = as_ranges(numbers)
    if text.count(",") >= _MOST_RANGES:
        return f"{len(numbers):,} ranks"
    return f"{'rank' if len(numbers) == 1 else 'ranks'} {text}"


def subject(finding: Finding, rank_count: int = 0) -> str:
    """Returns a finding's kind, code and ranks, as in `Load imbalance in f (a.c:4), on rank 3`.

    The ranks are left out if they are all `rank_count` that there are.
    """
    text = title(finding)
    if finding.cause:
        text += f" in {place(finding.cause, finding.caller, finding.callee)}"
    return (
        f"{text}, on {ranks(finding.ranks)}" if len(finding.ranks) not in (0, rank_count) else text
    )


def gain(finding: Finding, overview: Overview) -> str:
    """Returns what a cure could save, as in `0.52 s (26%)`."""
    share = min(finding.seconds / max(overview.selected_seconds, 1e-9), 1)
    return f"{seconds(finding.seconds)} ({share:.0%})"


def no_findings(overview: Overview) -> str:
    """Returns what is said in place of findings."""
    if not overview.time.total:
        return "none, because no time was recorded"
    if not overview.has_all_findings:
        return "none, but the search is not complete"
    return "no known cause of lost time is large enough to be worth a change"
