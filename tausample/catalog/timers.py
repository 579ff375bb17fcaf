"""Notes about the program's use of timers, and about processes that got no in-process timers."""

from collections.abc import Callable

from tausample.catalog.notes import NoteKind
from tausample.text.printable import counted, listed

OVERLAP = NoteKind(
    "timers.overlap",
    "Timers overlap: '{stopped}' ended while '{inner}', which began inside it, was still running. "
    "Each keeps its own time; end the inner one first to get a true tree.",
)
MORE_OVERLAPS = NoteKind(
    "timers.more_overlaps", lambda count: f"{counted(count, 'more pair')} of timers overlap."
)
ADDRESS_SPACE_TOO_SMALL = NoteKind(
    "timers.address_space_too_small", "In-process timers need 2 GB of ulimit -v. Raise that limit."
)
NO_MEMORY = NoteKind("timers.no_memory", "No memory for a process's own timers: {error}.")


def _listing(template: str) -> Callable[..., str]:
    """Returns a wording that lists the first of `names`, of which there were `count` in all."""

    def wording(names: list[str], count: int) -> str:
        shown = listed([f"'{name}'" for name in names])
        rest = count - len(names)
        return template.format(f"{shown} and {rest:,} more" if rest else shown)

    return wording


MOST_NAMES = 5  # in one of the notes below
NEVER_STARTED = NoteKind(
    "timers.never_started", _listing("Stopped but not running in that thread, and so ignored: {}.")
)
UNSUPPORTED = NoteKind(
    "timers.unsupported",
    _listing("The program called {}, which tausample lacks; that did nothing."),
)
SHADOWED = NoteKind(
    "timers.shadowed",
    _listing("The program's own libraries define {}. Those calls are left to them."),
)
UNKNOWN_MPI = NoteKind(
    "timers.unknown_mpi",
    _listing(
        "The messages of {} have no sizes. Wrappers know the ABIs of Open MPI and MPICH, and MPI "
        "5.0's standard one; uprobes know that only in the MPICH family."
    ),
)
