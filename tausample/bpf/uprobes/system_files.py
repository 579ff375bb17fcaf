"""The files that nearly every process maps, in which many uprobes slow the whole node.

At each mmap of a file, in any process, the kernel visits every uprobe in the mapped part, and asks
each of its links whether it wants that process. So starting a program takes longer with each
probed instruction, and longer again with each process that has them.
"""

import functools
import os
import re
from pathlib import Path

MOST_FUNCTIONS = 64  # in one such file, unless the user insists
# What the daemon allows in one by default: probed instructions, for so many processes. More
# processes may have fewer.
MOST_SITES, PROCESSES_AT_MOST_SITES = 512, 32

_C_LIBRARY = re.compile(rb" (/.*)/libc(?:\.so\.6|-[\d.]+\.so)(?: \(deleted\))?$", re.MULTILINE)
_BESIDE_IT = (
    "libc.so.6",
    "libm.so.6",
    "libpthread.so.0",
    "libdl.so.2",
    "librt.so.1",
    "libgcc_s.so.1",
    "libstdc++.so.6",
    "libselinux.so.1",
)
_ELSEWHERE = ("/lib64/ld-linux-x86-64.so.2", "/bin/sh", "/bin/bash")


@functools.cache
def paths() -> list[str]:
    """Returns the paths of the shell, the loader, and the usual libraries beside our libc."""
    folders = map(os.fsdecode, set(_C_LIBRARY.findall(Path("/proc/self/maps").read_bytes())))
    return [*_ELSEWHERE, *(f"{folder}/{name}" for folder in folders for name in _BESIDE_IT)]


def has_name_of_one(path: str) -> bool:
    """Returns whether a file is named like one of those libraries.

    A container's or an environment's own copy is mapped by all the processes that use it.
    """
    name = os.path.basename(path)
    return name.startswith((*_BESIDE_IT, os.path.basename(_ELSEWHERE[0]), "libc-2.", "ld-2."))


def has(fd: int) -> bool:
    """Returns whether an open file is one of `paths`.

    A probe belongs to an inode, so a copy is not.
    """
    status = os.fstat(fd)
    for path in paths():
        try:
            if os.path.samestat(status, os.stat(path)):
                return True
        except OSError:
            continue
    return False
