"""The note that a process's MPI, OpenSHMEM or OpenMP was not timed, or not wholly, and why."""

import enum
from typing import Any

from tausample.catalog.notes import Note, NoteKind
from tausample.catalog.selection import Cause


class Outcome(enum.StrEnum):
    """What the timers missed."""

    UNTIMED = enum.auto()
    PROBED_LATE = enum.auto()
    ONLY_NAMED_CALLS = enum.auto()


_OUTCOMES: dict[str, str] = {
    Outcome.UNTIMED: "were not timed",
    Outcome.PROBED_LATE: "were timed by uprobes, perhaps not from the first,",
    Outcome.ONLY_NAMED_CALLS: "that --probe does not name were not timed",
}


def _untimed(
    subject: str, outcome: str, cause: str, fallback: dict[str, Any] | None, who: str = "a process"
) -> str:
    reason, hint = Cause(cause).wording
    text = f"{subject} {_OUTCOMES[outcome]} in {who}: {reason}. {hint}"
    return f"{text} {Note(**fallback)}" if fallback else text


# `subject` is as in "MPI calls". `fallback` has the fields of a note on why uprobes did not time
# them either. Readers add `who`.
UNTIMED = NoteKind("coverage.untimed", _untimed)
