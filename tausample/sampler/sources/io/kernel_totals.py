"""Reads the kernel's totals of the bytes that a process has read and written, as pairs."""

import os

import numpy as np

from tausample.columns.tables import Array
from tausample.sampler.system import procfs


def _read(folder: str) -> Array | None:
    found = procfs.fields(f"{folder}/io")
    return np.array([int(found["rchar"]), int(found["wchar"])], float) if "wchar" in found else None


def of_process(tid: int) -> Array | None:
    """Returns the totals of a thread's process, and of the children that it has waited for.

    An ordinary user cannot read those of a process that has ended, or that has changed its user.
    """
    return _read(f"/proc/{tid}")


def of_children(pid: int) -> Array | None:
    """Returns the totals of the children that a process with only one thread has waited for."""
    thread = f"/proc/{pid}/task/{pid}"
    while True:
        own, whole, own_afterwards = _read(thread), of_process(pid), _read(thread)
        if own is None or whole is None or own_afterwards is None:
            return None
        if (own == own_afterwards).all():
            children: Array = whole - own
            return children


def supervisor_of(pid: int) -> int | None:
    """Returns the process of `run` that has forked both this collector and `pid`, if one has."""
    parent = os.getppid()
    is_ours = procfs.arguments(parent) == procfs.arguments(os.getpid())
    return parent if is_ours and procfs.parent(pid) == parent else None
