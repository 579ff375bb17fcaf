"""The notes on the ranks of a job that its recording lacks. `ranks` is as in 0-3,7."""

import enum

from tausample.catalog.notes import NoteKind, Severity
from tausample.text.printable import counted

_MOST_RANGES = 200


class Reason(enum.StrEnum):
    """The likely reason why ranks are missing."""

    DAMAGED = "damaged"
    UNFINISHED = "unfinished"
    NOT_FOLLOWED = "not_followed"
    ATTACHED_ELSEWHERE = "attached_elsewhere"
    LAUNCHED_ELSEWHERE = "launched_elsewhere"
    FILE_ABSENT = "file_absent"


_HINTS: dict[str, str] = {
    Reason.DAMAGED: "Their records may be in the damaged part; copy the recording again.",
    Reason.UNFINISHED: (
        "They may not have started yet, or their node's file has not arrived; look again later."
    ),
    Reason.NOT_FOLLOWED: "They may be among those that could not be followed; see that warning.",
    Reason.ATTACHED_ELSEWHERE: (
        "They probably ran on other nodes, or had ended. Attach on each node, with -o naming one "
        "shared directory."
    ),
    Reason.LAUNCHED_ELSEWHERE: (
        "They probably ran on other nodes, or never started. Put `tausample run --` after the "
        "launcher, with -o on a file system that all nodes share."
    ),
    Reason.FILE_ABSENT: (
        "Their node's file is probably not here: its collector was killed or never started, or it "
        "wrote to a disk of its own. Copy each node's .tsr file into this directory, or record "
        "with -o on a file system that all nodes share."
    ),
}


def _named(ranks: str) -> str:
    ranges = ranks.split(",")
    text = f"{'rank' if ranks.isdigit() else 'ranks'} {','.join(ranges[:_MOST_RANGES])}"
    return f"{text} and more (`info --json` has all)" if len(ranges) > _MOST_RANGES else text


def _missing(ranks: str, count: int, job_size: int | None, reason: str) -> str:
    amount = f"{count:,} of {job_size:,}" if job_size else f"at least {counted(count, 'rank')}"
    verb = "are" if count > 1 else "is"
    return f"{_named(ranks).capitalize()} {verb} missing ({amount}). {_HINTS[reason]}"


def _one_attached(attached: int, ranks: str, job_size: int | None) -> str:
    of_job = f" of {job_size:,}" if job_size else ""
    return f"Only rank {attached}{of_job} was attached to, so this leaves out {_named(ranks)}."


MISSING = NoteKind("missing_ranks.missing", _missing)
ONE_ATTACHED = NoteKind("missing_ranks.one_attached", _one_attached, severity=Severity.REMARK)
