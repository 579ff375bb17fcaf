"""The rule `lock_contention`: threads wait for a lock or a critical section."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from tausample.analysis import user_code
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding, is_python
from tausample.analysis.threads import lock_holders
from tausample.analysis.threads.examination import Teams
from tausample.analysis.threads.locks import MUTEX, Lock, LockWaits
from tausample.analysis.threads.stacks import function_of
from tausample.profile.tree import Site
from tausample.text.cpp_names import in_brief

_SHORTEN = (
    "Move work out of the locked part, or give each thread data of its own and merge it once."
)
# By the kind of lock: what it is called, and the advice.
_WORDS = {
    MUTEX: ("a mutex", _SHORTEN),
    "Critical": ("a critical section", "Move work out of it, or use a `reduction` or `atomic`."),
    "Atomic": ("an atomic update that needs a lock", "Use a `reduction`, or update less often."),
    "Ordered": (
        "their turn in an ordered section",
        "Move work out of it, or sort the results later.",
    ),
}
_OTHER_WORDS = "an OpenMP lock", _SHORTEN


class _Contention(NamedTuple):
    lock: Lock
    share: float  # of its team's time
    size: float
    waits: LockWaits


def _of_process(teams: Teams) -> Iterator[tuple[Hashable, float, _Contention]]:
    waits = teams.lock_waits
    for team in teams.every:
        times = +waits.by_lock[team.region]
        for lock, time in times.items():
            contention = _Contention(lock, time / team.size / team.wall, team.size, waits)
            yield lock, team.lock_gain * time / times.total(), contention


def _place(line: Site) -> str:
    name = line.function if is_python(line) else user_code.without_additions(line.function or "")
    function = in_brief(name or "unnamed code")
    return f"{function} ({os.path.basename(line.file)}:{line.line})" if line.file else function


def _holder(found: _Contention, holders: Mapping[Site, Counter[Site]], waited: float) -> str:
    """Returns a sentence's end on who holds the lock, or nothing if that is not known."""
    lock, waits = found.lock, found.waits
    if lock.timer is None:
        if not waits.holder or lock.owner:
            return ""
        if function_of(waits.holder) == function_of(lock.line):
            return ", which another holds in this same function"
        return f", which is released in or beneath {_place(waits.holder)}"
    for holder, time in holders[lock.timer].most_common(1):
        if time > waited / 2:
            return f", which {_place(holder)} holds"
    others = {each for times in waits.by_lock.values() for each in times if each.kind == lock.kind}
    return ", which another holds at this same line" if others == {lock} else ""


def find(case: Case) -> Iterator[Finding]:
    if not case.threads or not (losses := case.threads.losses(_of_process)):
        return
    holders, waited = lock_holders.by_wait(case.data), defaultdict[Site, float](float)
    if holders:
        for site, time in zip(
            case.data.tree.sites, case.by_node["exclusive"].tolist(), strict=True
        ):
            if site in holders:
                waited[site] += time
    for loss in losses:
        found, lock = loss.details, loss.details.lock
        what, advice = _WORDS.get(lock.kind, _OTHER_WORDS)
        if lock.owner:
            what = f"a lock inside {in_brief(lock.owner)}"
            advice = "Call it less often, or use a form of it that gives each thread its own state."
        holder = _holder(found, holders, waited[lock.timer] if lock.timer else 0)
        about = "an estimated " if lock in found.waits.estimated else ""
        yield Finding(
            code="lock_contention",
            seconds=loss.seconds,
            cause=lock.line if lock.line.function or lock.line.module else None,
            ranks=loss.ranks,
            message=f"Threads wait here for {what}{holder}.",
            evidence=f"That takes {about}{min(found.share, 1):.0%} of the time of "
            f"{found.size:.0f} threads.",
            advice=advice,
        )
