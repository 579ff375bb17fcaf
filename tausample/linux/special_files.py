"""Memory files and process descriptors, in every build of Python.

`os` and `fcntl` have these only if the C library that Python was built against did. conda-forge
builds against glibc 2.17, which has none of them.
"""

import ctypes
import fcntl
import mmap
import os
import weakref

# From linux/memfd.h and linux/fcntl.h.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK = 1033, 2
# The same on every processor. glibc has a function for it only from 2.36.
_SYS_PIDFD_OPEN = 434

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_long


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def memfd_create(name: str) -> int:
    """Returns the descriptor of an empty file in memory, which is closed at exec."""
    return _checked(_libc.memfd_create(os.fsencode(name), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def forbid_shrinking(memfd: int) -> None:
    fcntl.fcntl(memfd, _F_ADD_SEALS, _F_SEAL_SHRINK)


def map_shared(fd: int, size: int) -> memoryview:
    """Maps a file for reading and writing, until the last view of it is gone.

    Unlike `mmap.mmap`, which keeps a copy of `fd`, this takes up no descriptor.
    """
    arguments = 0, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0
    address = _checked(_libc.mmap(*map(ctypes.c_long, arguments)))
    memory = (ctypes.c_ubyte * size).from_address(address)
    unmap = weakref.finalize(memory, _libc.munmap, ctypes.c_long(address), ctypes.c_long(size))
    unmap.atexit = False
    return memoryview(memory).cast("B")


def pidfd_open(pid: int) -> int:
    """Returns a descriptor that stands for the process, even after its pid is used again."""
    return _checked(_libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))
