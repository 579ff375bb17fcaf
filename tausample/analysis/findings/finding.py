"""What a rule reports."""

from dataclasses import dataclass

from tausample.catalog.groups import Group
from tausample.profile.tree import Site

# The codes of waiting for a slower rank or thread, which any loss of that one can explain.
WAITING_FOR_OTHERS = ("load_imbalance", "late_sender", "serial_section", "thread_imbalance")


def is_python(cause: Site | None) -> bool:
    """Whether a cause is a line of Python, which needs advice of its own."""
    return cause is not None and cause.group == Group.PYTHON


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause of lost time."""

    code: str  # the name of the rule's module, such as "load_imbalance"
    title: str | None = None  # where the code's own name would mislead
    seconds: float  # of wall time, which a cure could save
    # The program's code that causes the loss, and not the call in which others wait for it.
    cause: Site | None = None
    # If that code has no name: the named function above it, or the one that it mostly calls.
    caller: str | None = None
    callee: str | None = None
    ranks: tuple[int, ...] = ()  # those that cause it; none in a job without ranks
    message: str  # one sentence that says what is wrong
    evidence: str  # one sentence with the measured figures behind it
    advice: str  # one sentence that says what to change
    # What it must save to be reported, where that is not `diagnosis.least_seconds`.
    least_seconds: float | None = None
    # The codes of findings that this loss would explain, and which are then left out.
    explains: tuple[str, ...] = ()
