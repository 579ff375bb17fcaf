"""Allocation churn: memory goes back to the kernel, and is faulted in again and again."""

import mmap
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import WAITING_FOR_OTHERS, Finding, is_python
from tausample.analysis.system import critical_path, states
from tausample.analysis.system.states import Line, State
from tausample.analysis.waiting import wording
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.profile.measurements import Measurements
from tausample.profile.tree import Site
from tausample.text.cpp_names import in_brief

# A program whose phases each use memory of their own faults in a few times its peak.
_LEAST_TURNOVER = 4
_MOST = 2 / 3  # of the churn, for one function to stand for all of it
_MOST_NAMED, _LEAST_NAMED = 3, 0.05
_REUSE = "Allocate that memory once and reuse it"
_REUSE_IN_PYTHON = "Make large arrays once and work in place (out=, +=), with no temporaries"


def _churning(data: Measurements) -> Table:
    """Returns the threads of the processes that churn, each with its process's faults and peak.

    `first_touches` are the faults that the peak explains. After a fork, each page may fault anew.
    """
    usage = data.system.usage
    usage = tables.take(usage, np.isin(usage["thread"], data.threads.ids))
    keys = {name: data.threads.of(usage["thread"], name) for name in ("rank", "process")}
    process, examples = tables.groups(keys, list(keys))
    peaks = np.ones(len(examples))
    np.maximum.at(peaks, process, usage["peak_pages"])
    found = {
        "thread": usage["thread"],
        "faults": np.bincount(process, usage["faults"], len(examples))[process],
        "peak": peaks[process],
        "first_touches": peaks[process] * (1 + usage["children"]),
    }
    return tables.take(found, found["faults"] >= _LEAST_TURNOVER * found["first_touches"])


def _churn(lines: Sequence[Line], first_touch_share: float) -> list[tuple[Site, float]]:
    """Returns each function's worst line and its seconds of churn in all, the worst first.

    First touches go to the lines that fault most briefly.
    """
    first_touches = first_touch_share * sum(line.seconds for line in lines)
    functions: dict[Site, dict[Site, float]] = defaultdict(dict)
    for line in sorted(lines, key=lambda line: line.end - line.start):
        function = line.site._replace(file=None, line=0) if line.site.function else line.site
        functions[function][line.site] = max(line.seconds - first_touches, 0)
        first_touches = max(first_touches - line.seconds, 0)
    found = [(max(own, key=own.__getitem__), sum(own.values())) for own in functions.values()]
    return sorted(found, key=lambda each: -each[1])


def _name(case: Case, site: Site) -> str:
    if caller := case.named_caller(site):
        return f"unnamed code under {in_brief(caller)}"
    return wording.function(site)


def _spread(case: Case, churn: Sequence[tuple[Site, float]]) -> str:
    """Returns a sentence on the functions that share the faults, unless one has most of them."""
    whole = sum(seconds for _, seconds in churn)
    if not whole or churn[0][1] >= _MOST * whole:
        return ""
    named = [(site, each) for site, each in churn[:_MOST_NAMED] if each >= _LEAST_NAMED * whole]
    shares = (f"{each / whole:.0%} in {_name(case, site)}" for site, each in named or churn[:1])
    return f" Their time is spread: {', '.join(shares)}."


def find(case: Case) -> Iterator[Finding]:
    data = case.data
    if not (data.system.usage and tables.length(churning := _churning(data))):
        return
    ids, spent = churning["thread"], case.thread_states.seconds
    churn_share = np.zeros(len(data.owners()))
    churn_share[ids] = 1 - churning["first_touches"] / churning["faults"]
    lost = churn_share * (spent[State.FAULTING] + spent[State.MAPPING])
    seconds, threads = critical_path.saving(data, busy=case.thread_states.work, lost=lost)
    if not seconds:
        return
    is_fault = case.thread_states.of_nodes == State.FAULTING
    # All of those ranks' threads count, as they do among the hottest functions.
    in_ranks = ids[np.isin(data.owners()[ids], data.owners()[threads])].tolist()
    lines = states.lines(data, user_frames=case.user_frames, nodes=is_fault, threads=in_ranks)
    churn = _churn(lines, 1 - churn_share[threads].mean())
    worst = int(lost[ids].argmax())
    faults, peak = churning["faults"][worst], churning["peak"][worst]
    cause = churn[0][0] if churn else None
    yield Finding(
        code="page_faults",
        seconds=seconds,
        cause=cause,
        ranks=critical_path.ranks_of(data, threads),
        message="Memory is freed and allocated again and again, so its pages fault in each time.",
        evidence=(
            f"A process with a peak of {peak * mmap.PAGESIZE / 1e6:,.0f} MB had at least "
            f"{faults:,.0f} page faults, enough to fill that {faults / peak:,.0f} times."
            + _spread(case, churn)
        ),
        advice=(
            f"{_REUSE_IN_PYTHON if is_python(cause) else _REUSE}, or have malloc keep it (set "
            "MALLOC_MMAP_MAX_=0 and a large MALLOC_TRIM_THRESHOLD_)."
        ),
        explains=WAITING_FOR_OTHERS,
    )
