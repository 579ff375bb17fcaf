"""Ranks wait for messages, because their senders are still at work. Or for late receivers."""

from collections.abc import Iterator

from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding, is_python
from tausample.analysis.waiting import wording
from tausample.analysis.waiting.lateness import Lateness, Reason

_BLOCKING_SENDS = ("MPI_Send", "MPI_Ssend", "MPI_Send_c", "MPI_Ssend_c")
_SEND_EARLIER = (
    "Send first if the message does not need that work; else share it out, or work on while "
    "MPI_Irecv waits."
)
_RECEIVE_EARLIER = "Post MPI_Irecv before that work, or send with MPI_Isend and work on meanwhile."


def _message(late: Lateness, waits_to_send: bool) -> str:
    where = f"in {wording.function(late.culprit.site)}" if late.culprit else "at work"
    waits = "Ranks wait to send to" if waits_to_send else "Ranks wait for messages from"
    if late.takes_turns:
        return f"{waits} one another, while each in turn is still {where}."
    verb = "is" if len(late.ranks) == 1 else "are"
    return f"{waits} {wording.ranks(late.ranks)}, which {verb} still {where}."


def find(case: Case) -> Iterator[Finding]:
    for late in case.lateness:
        if late.reason == Reason.LATE_PEER:
            wait = wording.longest_wait(case.waiting, late)
            waits_to_send = wait is not None and wait.site.function in _BLOCKING_SENDS
            cause = late.culprit.site if late.culprit else None
            advice = _RECEIVE_EARLIER if waits_to_send else _SEND_EARLIER
            yield Finding(
                code="late_sender",
                title="Late receiver" if waits_to_send else None,
                seconds=late.seconds,
                cause=cause,
                ranks=late.ranks,
                message=_message(late, waits_to_send),
                evidence=wording.evidence(late, wait),
                advice=advice.replace("MPI_", "comm.") if is_python(cause) else advice,
            )
