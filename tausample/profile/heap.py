"""What the stacks of the heap's events say: the program's line, and whether a block is a leak."""

import functools
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tausample import heap_events, moments, tables
from tausample.profile.measurements import EventName, Measurements
from tausample.profile.tree import Site
from tausample.tables import Table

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
# Even on the way to that, these fill a buffer or a cache.
_KEEPS = re.compile(r"doallocate|locale|nss_|resolv_|gconv|check_pf")
_ALLOCATOR = re.compile(r"lib[alt]san|libclang_rt")
KINDS = {
    heap_events.ALLOCATE: "allocate",
    heap_events.FREE: "free",
    heap_events.AT_PEAK: "peak",
    heap_events.NEVER_FREED: "leak",
    heap_events.STILL_IN_USE: "in use",
}
_TITLES = {"leak": f"MEMORY LEAK! {heap_events.ALLOCATE}", "kept": "Heap Kept by a Library"}


class Origin(NamedTuple):
    kind: str  # one of KINDS, or "kept"
    path: tuple[Site, ...]  # outermost first, down to the program's own frame; or only that
    callee: Site | None  # the library function that it called, unless that was the allocator

    @property
    def line(self) -> Site | None:
        last = self.path[-1] if self.path else None
        return last if last and _is_programs_line(last) else None


@functools.cache
def _is_in(libraries: re.Pattern[str], module: str | None) -> bool:
    return bool(libraries.match(os.path.basename(module or "")))


@functools.cache
def _is_system_header(file: str) -> bool:
    return bool(_SYSTEM_HEADER.search(file))


def is_in_runtime(site: Site) -> bool:
    return heap_events.is_runtime_library(site.module)


def _is_programs_line(site: Site) -> bool:
    return bool(site.line and not is_in_runtime(site) and not _is_system_header(site.file or ""))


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


def is_on_heap(name: EventName) -> bool:
    return name.text in KINDS


def title(name: EventName, whole_paths: bool) -> str:
    """Any event's name. One on the heap gets the program's line, in TAU's form."""
    if not is_on_heap(name):
        return name.text
    origin = origin_of(name)
    text = _TITLES.get(origin.kind, name.text)
    if (site := origin.line) is None:
        return text
    file = site.file if whole_paths else os.path.basename(site.file or "")
    return f"{text} <file={file}, line={site.line}>"


def origin_of(name: EventName) -> Origin:
    """With no line of the program's, the path ends at the last frame outside the runtime."""
    callers, kind = name.callers, KINDS[name.text]
    inwards_first = range(len(callers), 0, -1)
    end = next((at for at in inwards_first if _is_programs_line(callers[at - 1])), None)
    end = end or next((at for at in inwards_first if not is_in_runtime(callers[at - 1])), None)
    end = end or len(callers)
    if kind in ("allocate", "free"):
        return Origin(kind, callers[:end][-1:], None)
    callee = next((site for site in callers[end:] if not _is_in(_ALLOCATOR, site.module)), None)
    return Origin("kept" if kind == "leak" and _is_kept(callers) else kind, callers[:end], callee)


def totals(data: Measurements, keys: Sequence[str]) -> tuple[list[Origin], Table]:
    """The heap's events, merged by `keys` and by the column origin, an index in the list."""
    origins: dict[Origin, int] = {}
    indices = [
        origins.setdefault(origin_of(name), len(origins)) if is_on_heap(name) else -1
        for name in data.event_names
    ]
    rows = data.events | {"origin": np.array(indices, np.int64)[data.events["event"]]}
    return list(origins), moments.merge_by(
        tables.take(rows, rows["origin"] >= 0), [*keys, "origin"]
    )
