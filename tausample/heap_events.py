"""The names under which recordings hold the events on memory. Most are TAU's."""

import functools
import os
import re

# These have values in bytes. The stacks of the first two hold only the frames that may be the
# program's line; those of the rest are whole.
ALLOCATE, FREE = "Heap Allocate", "Heap Free"
NEVER_FREED = "Heap Never Freed"  # a value for each block, once its process has called exit
STILL_IN_USE = "Heap Still in Use"  # the same for a process that has not
AT_PEAK = "Heap at Peak"  # one value, for what that stack held then
WITH_STACKS = ALLOCATE, FREE, NEVER_FREED, STILL_IN_USE, AT_PEAK

IN_USE = "Heap Memory Used (KB)"
AT_ENTRY, AT_EXIT = f"{IN_USE} at Entry", f"{IN_USE} at Exit"
INCREASE, DECREASE = "Increase in Heap Memory (KB)", "Decrease in Heap Memory (KB)"
IN_KILOBYTES = IN_USE, AT_ENTRY, AT_EXIT, INCREASE, DECREASE
KILOBYTE = 1024

# Before an allocation class's name.
CLASS_ALLOCATE, CLASS_FREE, CLASS_LIVE = "alloc ", "free ", "live "

_RUNTIME_LIBRARY = re.compile(
    r"ld-(linux|musl|\d)|lib(c|m|dl|rt|pthread|resolv|nss_\w+|gcc_s|stdc\+\+|c\+\+|c\+\+abi"
    r"|gfortran|ifcore\w*|flang\w*|gomp|omp|iomp5|[alt]san|clang_rt)[.-]"
)


@functools.cache
def is_runtime_library(path: str | None) -> bool:
    """A line in a language's own library is never the program's."""
    return bool(_RUNTIME_LIBRARY.match(os.path.basename(path or "")))
