"""Ranks wait in collectives or exchanges, because others have more work."""

from collections.abc import Iterator

from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding, is_python
from tausample.analysis.waiting import wording
from tausample.analysis.waiting.lateness import Lateness, Reason

# Seconds. A script is often tried on a small input, and its share of the work is judged already.
_LEAST_IN_PYTHON = 0.05


def _message(late: Lateness) -> str:
    if late.reason == Reason.IDLE_MASTER:
        return (
            f"{wording.ranks(late.ranks).capitalize()} does next to no work: like a master, it "
            "only hands out messages and waits for the answers."
        )
    where = f" in {wording.function(late.culprit.site)}" if late.culprit else ""
    if late.takes_turns:
        return f"The ranks take turns to spend longer{where}, and the others wait each time."
    spends = "spends" if len(late.ranks) == 1 else "spend"
    return f"{wording.ranks(late.ranks).capitalize()} {spends} longer{where}, and the others wait."


def _advice(late: Lateness) -> str:
    if late.reason == Reason.IDLE_MASTER:
        return "That rank only hands out work: give it a share, or start more ranks."
    if late.culprit and late.culprit.is_blocked:
        return "That time is spent blocked, as in I/O: share it among the ranks, or overlap it."
    if late.takes_turns:
        return "Divide each step's work evenly, or synchronise less often so that delays even out."
    return "Divide that work evenly among the ranks."


def find(case: Case) -> Iterator[Finding]:
    for late in case.lateness:
        if late.reason != Reason.LATE_PEER:
            cause = late.culprit.site if late.culprit else None
            yield Finding(
                code="load_imbalance",
                seconds=late.seconds,
                cause=cause,
                ranks=late.ranks,
                message=_message(late),
                evidence=wording.evidence(late, wording.longest_wait(case.waiting, late)),
                advice=_advice(late),
                least_seconds=_LEAST_IN_PYTHON if is_python(cause) else None,
            )
