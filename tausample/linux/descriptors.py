"""Closes a process's descriptors, quickly in every build of Python.

conda-forge's Python does not know close_range(2). Its `os.closerange` tries every number in turn,
which for all possible descriptors takes many minutes.
"""

import contextlib
import os


def close_all_but(*kept: int) -> None:
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd not in kept:
            with contextlib.suppress(OSError):  # the listing's own descriptor is closed already
                os.close(fd)
