"""The reports: one module for each, and the list of them all.

A view's module has the function `sections(request)`, which gives numbers with units (see
`exporters/sections.py`). The terminal and the page each have one renderer for those. A view whose
layout is no table has `lines(request)` instead, and is only for the terminal.

Every command's help imports this file, so it imports no view until that is used.
"""

import importlib
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tausample.views.request import Request


@dataclass(frozen=True)
class View:
    """One report. Its code is in the module of this package that has its name."""

    name: str
    purpose: str  # for `report --help`
    _: KW_ONLY
    tab: str | None = None  # the title of a tab in the page, which is there if it has a table
    # The view shows some events better than the flat view's table can, which then leaves them
    # out. Its module has `shows(event_type)` to say which, and `EVENTS_HINT` to point here.
    has_own_events: bool = False
    # What must be loaded beyond each thread's sums over time: fields of `streaming.Detail`.
    needs: tuple[Literal["slices", "events", "metadata", "waiting", "code"], ...] = ()
    # What one sampled row stands for. "chosen" is what --resolution says, or else a line. "as run"
    # puts the run's TAU_EBS_RESOLUTION before that default. "line" also ignores --loops.
    resolution: Literal["chosen", "as run", "line"] = "chosen"
    hides_start_up: bool = False  # stacks begin at main, and at the threads' start routines
    takes_subject: bool = False  # whether --of applies
    has_own_heading: bool = False
    is_style: bool = False  # chosen by --style, and printed with no heading

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.name}")

    def lines(self, request: "Request") -> Iterable[str]:
        """Returns the report for the terminal, without its heading."""
        from tausample.exporters.text import sections

        if hasattr(self.module, "lines"):
            own: Iterable[str] = self.module.lines(request)
            return own
        return sections.lines(self.module.sections(request), request.width)


VIEWS = [
    View(
        "summary",
        "what to change, and where the time went; the default",
        resolution="line",
        has_own_heading=True,
        needs=("waiting", "code"),
    ),
    View(
        "flat",
        "timers, samples, waits and events, the costliest first",
        resolution="as run",
        needs=("code",),
    ),
    View("calls", "one plain call tree from main, with waits and counts", resolution="line"),
    View(
        "tree",
        "timers from the top down, with the stacks inside each",
        resolution="as run",
        hides_start_up=True,
    ),
    View("callers", "who called the hot functions, or the one that --of names", takes_subject=True),
    View(
        "source",
        "the hot functions' text, with each line's time",
        resolution="line",
        needs=("code",),
    ),
    View(
        "loops",
        "each loop's time, and its mix of instructions",
        tab="Loops",
        resolution="line",
        needs=("code",),
    ),
    View("time", "the split of wall time, and the hot spots, over the run", needs=("slices",)),
    View("kernel", "user, kernel, blocked and preempted time, by timer and rank", tab="Kernel"),
    View("mpi", "calls, call sites, and who waits for whom", tab="MPI", needs=("waiting",)),
    View(
        "openmp",
        "each parallel region's work, barrier time and imbalance",
        tab="OpenMP",
        has_own_events=True,
    ),
    View("matrix", "bytes and messages between ranks", has_own_events=True),
    View("io", "bytes and bandwidth by file, from a run with --io", tab="I/O", has_own_events=True),
    View(
        "memory",
        "the heap's peak, allocations and leaks, from a run with --memory",
        tab="Memory",
        has_own_events=True,
    ),
    View("pprof", "the layout of TAU's pprof", needs=("events", "metadata"), is_style=True),
]
