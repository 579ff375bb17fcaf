"""The events and notes of `--memory` and of TAU's allocation classes. Most names are TAU's."""

import functools
import os
import re

from tausample.catalog.events import EventKind
from tausample.catalog.notes import NoteKind
from tausample.text.printable import listed


def _with_line(name: str) -> tuple[str, str]:
    """Outputs list an event with a stack by its source line, and under its plain name in all."""
    return name, name + " <file={file}, line={line:d}>"


# These five have stacks. Those of the first two hold only the frames that may be the program's
# line, and the others' are whole.
ALLOCATE = EventKind("heap.allocate", "bytes", *_with_line("Heap Allocate"))
FREE = EventKind("heap.free", "bytes", *_with_line("Heap Free"))
# A value for each live block, once its process has called exit.
NEVER_FREED = EventKind("heap.never_freed", "bytes", "Heap Never Freed")
# The same for a process that has not.
STILL_IN_USE = EventKind("heap.still_in_use", "bytes", *_with_line("Heap Still in Use"))
# One value, for what its stack held at the process's peak.
AT_PEAK = EventKind("heap.at_peak", "bytes", *_with_line("Heap at Peak"))
# Outputs list NEVER_FREED as one of these two, by its stack.
LEAK = EventKind("heap.leak", "bytes", *_with_line("MEMORY LEAK! Heap Allocate"))
KEPT = EventKind("heap.kept", "bytes", *_with_line("Heap Kept by a Library"))

KILOBYTE = 1024
IN_USE = EventKind("heap.in_use", "KB", "Heap Memory Used (KB)", adds_up=False)
AT_ENTRY = EventKind("heap.at_entry", "KB", "Heap Memory Used (KB) at Entry", adds_up=False)
AT_EXIT = EventKind("heap.at_exit", "KB", "Heap Memory Used (KB) at Exit", adds_up=False)
INCREASE = EventKind("heap.increase", "KB", "Increase in Heap Memory (KB)")
DECREASE = EventKind("heap.decrease", "KB", "Decrease in Heap Memory (KB)")

# `name` is the allocation class's.
CLASS_ALLOCATE = EventKind("heap.class_allocate", "bytes", "alloc {name}")
CLASS_FREE = EventKind("heap.class_free", "bytes", "free {name}")
CLASS_LIVE = EventKind("heap.class_live", "bytes", "live {name}", adds_up=False)

_RUNTIME_LIBRARY = re.compile(
    r"ld-(linux|musl|\d)|lib(c|m|dl|rt|pthread|resolv|nss_\w+|gcc_s|stdc\+\+|c\+\+|c\+\+abi"
    r"|gfortran|ifcore\w*|flang\w*|gomp|omp|iomp5|[alt]san|clang_rt)[.-]"
)


@functools.cache
def is_runtime_library(path: str | None) -> bool:
    """Whether a binary is a language's own library, whose lines never count as the program's."""
    return bool(_RUNTIME_LIBRARY.match(os.path.basename(path or "")))


BLOCKS_LOST = NoteKind(
    "heap.blocks_lost",
    "Heap blocks left out of the bytes in use, frees and leaks, because their table was full: "
    "{count:,}. It is smaller under ulimit -v.",
)
STACKS_CUT = NoteKind(
    "heap.stacks_cut",
    "Allocations and frees whose call path is cut short (no unwind data, too deep, or too many "
    "paths): {count:,}. Such a path begins with UNKNOWN.",
)
CALLS_WITHOUT_EFFECT = NoteKind(
    "heap.calls_without_effect",
    lambda names: f"The program called {listed(names)}, which does nothing without `run --memory`.",
)

# TAU's settings ask for the heap where nothing can be preloaded.
_NOT_TRACKED = "The heap is not tracked: that needs a preloaded library, "
NOT_PRELOADED = NoteKind(
    "heap.not_preloaded", _NOT_TRACKED + "which --no-preload forbids. Leave out --no-preload."
)
ATTACHED = NoteKind(
    "heap.attached",
    _NOT_TRACKED + "which a running process cannot get. Start it with `tausample run --memory`.",
)

# A program's allocations bypass the runtime's wrappers.
STATIC_PROGRAM = NoteKind(
    "heap.static_program",
    "--memory sees nothing of {program}, which is static. Link it dynamically.",
)
PRELOAD_DROPPED = NoteKind(
    "heap.preload_dropped",
    "--memory sees nothing of {program}, which was started without tausample's LD_PRELOAD. Pass "
    "that variable on to it.",
)
OWN_MALLOC = NoteKind(
    "heap.own_malloc",
    "--memory sees nothing of {program}, which has a malloc of its own. Link that allocator as a "
    "shared library.",
)
OWN_NEW = NoteKind(
    "heap.own_new",
    "--memory misses C++'s new and delete in {program}: {library} serves them without malloc. Run "
    "it with the C library's allocator to see them.",
)
