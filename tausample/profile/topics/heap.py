"""What the stacks of the heap's events say: the program's line, and whether a block is a leak."""

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tausample.catalog import heap as kinds
from tausample.catalog.events import EventType
from tausample.catalog.groups import Group
from tausample.columns import moments, tables
from tausample.columns.tables import Table
from tausample.profile.measurements import EventName, Measurements
from tausample.profile.topics import MemoryUse, TableMaker, Topic
from tausample.profile.tree import UNWIND, Site
from tausample.text import python_paths

if TYPE_CHECKING:
    import pandas as pd

# In comparisons, the class of memory that stands for the heap as a whole.
WHOLE_HEAP = "[heap]"
_CPP_LIBRARY = re.compile(r"lib(stdc\+\+|c\+\+|c\+\+abi)[.-]")
_LOADER = re.compile(r"ld-(linux|\d)")
_SYSTEM_HEADER = re.compile(r"^/usr/include/|/include/c\+\+/|/(libsanitizer|compiler-rt)/")
# The runtime libraries' functions that give their caller something to free. All else that they
# allocate, such as the buffer of stdout, is theirs to keep.
_HANDS_OVER = re.compile(
    r"(str|strn|wcs)dup|asprintf|getline|getdelim|realpath|canonicalize_file|getcwd|tempnam|tsearch"
    r"|current_dir_name|reallocarray|f(d|re|mem)?open|popen|tmpfile|opendir|scandir|alloc_dir"
    r"|memstream|getaddrinfo|getifaddrs|(?<![a-z])glob(64)?$|wordexp|regcomp|backtrace_symbols"
    r"|cpualloc|obstack|(?<![a-z])(omp|GOMP)_(aligned_)?[cre]*alloc|for_alloc"
    r"|_gfortran_(matmul|(un)?pack|reshape|spread|cshift|eoshift|m?(sum|product|max|min))"
)
# These functions fill the library's own buffer or cache, even when one of those above calls them.
_KEEPS = re.compile(r"doallocate|locale|nss_|resolv_|gconv|check_pf")
_ALLOCATOR = re.compile(r"lib[alt]san|libclang_rt")
_PYTHONS_OWN_WORK = ("Py_InitializeFromConfig", "Py_FinalizeEx")
# By the kind of an origin: the kind of event under which its blocks are listed.
_LISTED_KINDS = {
    "allocate": kinds.ALLOCATE,
    "free": kinds.FREE,
    "peak": kinds.AT_PEAK,
    "leak": kinds.LEAK,
    "kept": kinds.KEPT,
    "in use": kinds.STILL_IN_USE,
}
# The reverse, by the name of the event's kind. Whether a block is kept depends on its stack.
_ORIGIN_KINDS = {each.kind: name for name, each in _LISTED_KINDS.items()}
_ORIGIN_KINDS[kinds.NEVER_FREED.kind] = "leak"


class Origin(NamedTuple):
    """Where some blocks were allocated or freed, and what is said of them."""

    kind: str  # "allocate", "free", "peak", "leak", "kept" or "in use"
    # Outermost first, down to the program's own frame. The first two kinds have only that frame.
    path: tuple[Site, ...]
    callee: Site | None  # the library function that this frame called, unless it is the allocator

    @property
    def line(self) -> Site | None:
        """The program's source line, if it is known."""
        last = self.path[-1] if self.path else None
        return last if last and _is_programs_line(last) else None


@functools.cache
def _is_in(libraries: re.Pattern[str], module: str | None) -> bool:
    return bool(libraries.match(os.path.basename(module or "")))


@functools.cache
def _is_system_header(file: str) -> bool:
    return bool(_SYSTEM_HEADER.search(file))


def is_in_runtime(site: Site) -> bool:
    """Whether a frame lies in a language's own library."""
    return kinds.is_runtime_library(site.module)


def _is_programs_line(site: Site) -> bool:
    return bool(site.line and not is_in_runtime(site) and not _is_system_header(site.file or ""))


def _is_users_in_python(site: Site) -> bool:
    """Whether a frame of a path with Python frames is the user's, in Python or in an extension."""
    module = site.module or ""
    if site.group == Group.PYTHON:
        return python_paths.is_users(module)
    is_pythons = python_paths.is_library(module) or python_paths.is_interpreter(module)
    return _is_programs_line(site) and not is_pythons


def _own_depth(callers: tuple[Site, ...]) -> int:
    """Returns how many frames lead to the program's own: the innermost to pass the best test."""
    tests: list[Callable[[Site], bool]] = [_is_programs_line, lambda site: not is_in_runtime(site)]
    python = [at for at, site in enumerate(callers) if site.group == Group.PYTHON]
    if python:
        tests = [_is_users_in_python, lambda site: site.group == Group.PYTHON]
    elif starts := [at for at, site in enumerate(callers, 1) if site.function in _PYTHONS_OWN_WORK]:
        return starts[0]
    depths = range(len(callers), python[0] if python else 0, -1)
    return next((at for test in tests for at in depths if test(callers[at - 1])), len(callers))


def _is_kept_by_python(callers: tuple[Site, ...]) -> bool:
    """Whether the interpreter allocated the block for its start or end, or to import a library."""
    for site in reversed(callers):
        if site.group == Group.PYTHON and python_paths.is_users(site.module or ""):
            break
        if python_paths.is_import_system(site.module or "") or site.function in _PYTHONS_OWN_WORK:
            return True
    return False


def _is_kept(callers: tuple[Site, ...]) -> bool:
    """Whether a runtime library allocated the block for its own use."""
    inner = []
    for site in reversed(callers):
        if not is_in_runtime(site):
            break
        if not _is_in(_ALLOCATOR, site.module):
            inner.append(site)
    if not inner or any(
        _is_in(_LOADER, s.module) or _KEEPS.search(s.function or "") for s in inner
    ):
        return bool(inner)
    is_new = _is_in(_CPP_LIBRARY, inner[0].module)
    return not is_new and not _HANDS_OVER.search(inner[-1].function or "")


def has_origin(event: EventName) -> bool:
    """Whether it is one of the heap's events that have a stack."""
    return event.type.kind in _ORIGIN_KINDS


def origin_of(event: EventName) -> Origin:
    """Returns the origin that an event's stack shows.

    If the stack has no line of the program's, the path ends at the last frame outside the runtime.
    """
    callers, kind = event.callers, _ORIGIN_KINDS[event.type.kind]
    end = _own_depth(callers)
    if kind in ("allocate", "free"):
        return Origin(kind, callers[:end][-1:], None)
    callee = next((site for site in callers[end:] if not _is_in(_ALLOCATOR, site.module)), None)
    is_kept = kind == "leak" and (_is_kept(callers) or _is_kept_by_python(callers))
    return Origin("kept" if is_kept else kind, callers[:end], callee)


def totals(data: Measurements, keys: Sequence[str]) -> tuple[list[Origin], Table]:
    """Returns the distinct origins, and their events' statistics merged by `keys` and "origin".

    That column is an index into the origins. `data` must not be `events.listed`.
    """
    origins: dict[Origin, int] = {}
    indices = [
        origins.setdefault(origin_of(event), len(origins)) if has_origin(event) else -1
        for event in data.event_names
    ]
    rows = data.events | {"origin": np.array(indices, np.int64)[data.events["event"]]}
    rows = tables.take(rows, rows["origin"] >= 0)
    return list(origins), moments.merge_by(rows, [*keys, "origin"])


def data_frame(data: Measurements) -> "pd.DataFrame":
    """Returns the blocks and bytes by thread, timer and origin, as `Profile.heap` has them."""
    import pandas as pd

    origins, sums = totals(data, ["thread", "node"])

    def described(origin: Origin) -> tuple[object, ...]:
        site, line = origin.path[-1] if origin.path else None, origin.line
        position = (line.file, line.line) if line else (None, 0)
        path = tuple((each.function, each.file, each.line) for each in origin.path)
        return origin.kind, site and site.function, *position, path

    columns = ["kind", "function", "file", "line", "path"]
    table = pd.DataFrame(list(map(described, origins)), columns=columns).iloc[sums["origin"]]
    table.insert(0, "thread", sums["thread"])
    table.insert(1, "node", sums["node"])
    table = table.assign(count=sums["count"], bytes=np.rint(sums["sum"]).astype(np.int64))
    return table.reset_index(drop=True)


def _line_in(event_type: EventType) -> tuple[Site, ...]:
    """Returns a stack of the one source line that a type's attributes give, if they give one."""
    file, line = (event_type.attributes.get(name) for name in ("file", "line"))
    if isinstance(file, str) and isinstance(line, int):
        return (Site(UNWIND, Group.USER, "?", file, line),)
    return ()


class _Heap(Topic):
    kinds = (*_LISTED_KINDS.values(), kinds.NEVER_FREED)
    memory_flag = "--memory"

    def listed_as(self, event: EventName) -> list[EventName]:
        """As in TAU, the name without a line is that of the total, over all lines and none."""
        if event.type.attributes:  # TAU gave it a line, and it stays as in TAU's file
            return [event]
        origin = origin_of(event)
        total = event._replace(type=_LISTED_KINDS[origin.kind](), callers=())
        if (line := origin.line) is None:
            return [total]
        at_line = total.type.with_attributes(file=line.file or "", line=line.line)
        return [total._replace(type=at_line, callers=_line_in(at_line)), total]

    def from_tau(self, event: EventName, timer: Site, *, is_ours: bool) -> EventName:
        """The stack is the line in the event's name, or else its timer."""
        callers = _line_in(event.type) or (Site(UNWIND, Group.NOTE, timer.function),)
        if is_ours:
            event = event._replace(type=EventType(event.type.kind, event.type.unit))
        return event._replace(callers=callers)

    def memory_use(self, data: Measurements) -> dict[str, MemoryUse]:
        """The classes are the program's allocation classes, and WHOLE_HEAP."""
        allocated: Counter[str] = Counter()
        peaks: dict[str, float] = {}
        rows = data.events
        sums, highest = np.zeros(len(data.event_names)), np.zeros(len(data.event_names))
        np.add.at(sums, rows["event"], rows["sum"])
        np.maximum.at(highest, rows["event"], rows["max"])
        for index in np.unique(rows["event"]).tolist():
            event = data.event_names[index].type
            if event.is_a(kinds.CLASS_ALLOCATE):
                allocated[str(event.attributes.get("name"))] += sums[index]
            elif event.is_a(kinds.CLASS_LIVE):
                peaks[str(event.attributes.get("name"))] = highest[index]
            elif event.is_a(kinds.ALLOCATE):
                allocated[WHOLE_HEAP] += sums[index]
            elif event.is_a(kinds.IN_USE):
                peaks[WHOLE_HEAP] = highest[index] * kinds.KILOBYTE
        return {name: MemoryUse(size, peaks.get(name, np.nan)) for name, size in allocated.items()}

    def data_frames(self) -> dict[str, TableMaker]:
        return {"heap": data_frame}


TOPIC = _Heap()
