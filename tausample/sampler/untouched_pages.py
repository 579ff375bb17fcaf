"""Lets the kernel's stack copies get past pages that the program has never touched.

A copy stops at the first page that is not present, as in the unused part of a large frame. Reading
that page maps the shared zero page there, which the program cannot tell.
"""

import ctypes
import functools

from tausample.bpf.syscalls import libc


@functools.lru_cache(maxsize=4096)
def make_present(tid: int, address: int, size: int) -> None:
    """Does nothing without the right to trace the thread."""
    thrown_away = ctypes.create_string_buffer(size)
    ours = (ctypes.c_size_t * 2)(ctypes.addressof(thrown_away), size)
    theirs = (ctypes.c_size_t * 2)(address, size)
    one, no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)
    libc.process_vm_readv(tid, ours, one, theirs, one, no_flags)
