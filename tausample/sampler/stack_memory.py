"""Reads a thread's stack from outside. That does nothing without the right to trace it."""

import ctypes
import functools
import mmap

from tausample.bpf.syscalls import libc


def read(tid: int, address: int, size: int) -> bytes:
    """Up to the first page that cannot be read."""
    buffer = ctypes.create_string_buffer(size)
    starts = [address, *range((address | mmap.PAGESIZE - 1) + 1, address + size, mmap.PAGESIZE)]
    spans = [
        (start, end - start)
        for start, end in zip(starts, [*starts[1:], address + size], strict=True)
    ]
    ours = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), size)
    theirs = (ctypes.c_size_t * (2 * len(spans)))(*(word for span in spans for word in span))
    counts = ctypes.c_ulong(1), ctypes.c_ulong(len(spans))
    done = libc.process_vm_readv(tid, ours, counts[0], theirs, counts[1], ctypes.c_ulong(0))
    return buffer.raw[: max(done, 0)]


@functools.lru_cache(maxsize=4096)
def make_present(tid: int, address: int, size: int) -> None:
    """Lets the kernel's stack copies get past pages that the program has never touched.

    A copy stops at the first page that is not present, as in the unused part of a large frame.
    Reading that page maps the shared zero page there, which the program cannot tell.
    """
    read(tid, address, size)
