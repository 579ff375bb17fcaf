"""Many small reads or writes, whose system calls cost more than their bytes."""

from collections.abc import Iterator

import numpy as np

from tausample.analysis import user_code
from tausample.analysis.activities import Activity
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import WAITING_FOR_OTHERS, Finding, is_python
from tausample.analysis.system import critical_path, small_calls, states
from tausample.analysis.system.io_calls import DIRECTIONS, Direction
from tausample.analysis.system.small_calls import SmallCalls
from tausample.catalog import io
from tausample.profile.tree import TIMER, Site

_PREPOSITIONS = {io.READ: "from", io.WRITE: "to"}
_ADVICE = {
    io.READ: "Read large blocks and take the pieces from memory, or use a buffered stream.",
    io.WRITE: "Gather the data and write it in large blocks, and do not flush after each record.",
}
_ADVICE_IN_PYTHON = {
    io.READ: "Read large blocks, and do without buffering=0 and os.read for small pieces.",
    io.WRITE: "Let the file buffer: do without flush, buffering=0, os.write and python -u.",
}


def _evidence(found: SmallCalls, threads: list[int]) -> str:
    calls, bytes, lost = (each[threads].sum() for each in (found.calls, found.bytes, found.lost))
    at_least, about = ("", "") if found.is_exact else ("At least ", "about ")
    return (
        f"{at_least}{calls:,.0f} calls of {bytes / calls:,.0f} bytes on average took "
        f"{about}{lost:.2f} s more than large ones would."
    )


def _cause(case: Case, direction: Direction, threads: list[int]) -> Site | None:
    """Returns the line that leads to the calls or, without samples there, the timer around them."""
    tree = case.data.tree
    in_calls = np.isin(case.thread_states.of_nodes, [direction.running, direction.blocked])
    lines = states.lines(case.data, user_frames=case.user_frames, nodes=in_calls, threads=threads)
    if not lines:
        is_named = np.array([direction.name in (site.function or "") for site in tree.sites])
        timed = is_named & (case.activities == Activity.IO) & tree.is_kind(TIMER)
        timers = user_code.timers(tree)
        lines = states.lines(case.data, user_frames=timers, nodes=timed, threads=threads)
    return lines[0].site if lines else None


def _of_direction(case: Case, direction: Direction) -> Iterator[Finding]:
    data, spent = case.data, case.thread_states
    found = small_calls.from_events(data, spent, direction)
    if found is None and data.system.usage:
        found = small_calls.from_counts(data, spent, direction)
    if found is None:
        return
    busy = spent.work + found.blocked
    seconds, threads = critical_path.saving(data, busy=busy, lost=np.minimum(found.lost, busy))
    if not seconds:
        return
    where = f" {_PREPOSITIONS[direction.name]} {found.file}" if found.file else ""
    cause = _cause(case, direction, threads)
    yield Finding(
        code="small_io",
        seconds=seconds,
        cause=cause,
        ranks=critical_path.ranks_of(data, threads),
        message=f"The program makes many small {direction.name}s{where}.",
        evidence=_evidence(found, threads),
        advice=(_ADVICE_IN_PYTHON if is_python(cause) else _ADVICE)[direction.name],
        explains=WAITING_FOR_OTHERS,
    )


def find(case: Case) -> Iterator[Finding]:
    if small_calls.may_exist(case.data):
        for direction in DIRECTIONS:
            yield from _of_direction(case, direction)
