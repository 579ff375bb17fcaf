"""Reads a thread's stack from outside. That does nothing without the right to trace it."""

import ctypes
import errno
import mmap
import os

from tausample.linux.syscalls import libc

_MOST_AT_ONCE = 512 * mmap.PAGESIZE  # a call takes at most 1,024 spans


def _read_through_proc(tid: int, address: int, size: int) -> bytes:
    """Reads memory through /proc, for containers that forbid process_vm_readv."""
    try:
        with open(f"/proc/{tid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)
    except (OSError, OverflowError):
        return b""


def allows_direct_reads(tid: int) -> bool:
    """Returns whether process_vm_readv is allowed, which is checked before any address is."""
    byte = ctypes.create_string_buffer(1)
    ours, nowhere = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1), (ctypes.c_size_t * 2)(0, 1)
    one = ctypes.c_ulong(1)
    done = libc.process_vm_readv(tid, ours, one, nowhere, one, ctypes.c_ulong(0))
    return done >= 0 or ctypes.get_errno() in (errno.EFAULT, errno.ESRCH)


def open_memory(tid: int) -> int | None:
    """Returns a descriptor of a process's memory, which holds until its exec; None if refused.

    The kernel checks only who opens it, so it serves any process that it is passed to.
    """
    try:
        return os.open(f"/proc/{tid}/mem", os.O_RDONLY | os.O_CLOEXEC)
    except OSError:
        return None


def system_call_line(tid: int) -> bytes | None:
    """Returns /proc/TID/syscall, which has a sleeper's stack pointer; None if that is refused."""
    try:
        with open(f"/proc/{tid}/syscall", "rb", buffering=0) as file:
            return file.read(256)
    except OSError as error:
        return None if isinstance(error, PermissionError) else b""


def read(tid: int, address: int, size: int) -> bytes:
    """Returns a thread's memory from `address` on, up to the first page that cannot be read."""
    pieces = []
    for start in range(address, address + size, _MOST_AT_ONCE):
        pieces.append(_read_piece(tid, start, min(_MOST_AT_ONCE, address + size - start)))
        if len(pieces[-1]) < _MOST_AT_ONCE:
            break
    return b"".join(pieces)


def _read_piece(tid: int, address: int, size: int) -> bytes:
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
    if done < 0 and ctypes.get_errno() in (errno.EPERM, errno.ENOSYS):
        return _read_through_proc(tid, address, size)
    return buffer.raw[: max(done, 0)]
