"""Reads the vDSO. It is in no file, but every 64-bit process on a machine maps the same one."""

import ctypes
from pathlib import Path

from tausample.symbolize.elf.file import memory_file

NAME = "[vdso]"


def open_own() -> int | None:
    """Returns the descriptor of a copy of this process's vDSO, or None if it has none."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if line.endswith(b" " + NAME.encode()):
            start, end = (int(part, 16) for part in line.split()[0].split(b"-"))
            return memory_file(ctypes.string_at(start, end - start))
    return None
