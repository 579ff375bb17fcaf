"""Tells waits for Python's GIL from other waits for a futex, and estimates the unread ones.

The GIL's mutexes and conditions lie in the variable `_PyRuntime`, and no other futex does: Python's
locks and queues wait on the heap or on a thread's stack.

A thread that waits for the GIL wakes every 5 ms to ask for it again, so most of those waits are
over before they can be read. The ones that are read are a sample, and each stands for the thread's
unread waits of a like length until the next.
"""

import numpy as np

from tausample.columns.tables import Array, Table
from tausample.recording.schema import Cause, End
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.waits.intervals import Place
from tausample.sampler.store.stacks import EMPTY_STACK
from tausample.sampler.store.store import Store

ESTIMATED = Place(EMPTY_STACK, End.ROOT, Cause.GIL)
# The upper bounds of the classes of length. A wait that is longer than the last is read anyway.
_BOUNDS = np.array([500_000, 2_000_000, 12_000_000, 50_000_000])


def is_its_futex(store: Store, process: Process, address: int) -> bool:
    """Returns whether a futex belongs to the GIL of a process's interpreter, if it has one."""
    interpreter = store.python.interpreter_of(process)
    return bool(interpreter and 0 <= address - interpreter.runtime < interpreter.runtime_size)


class UnreadWaits:
    """For each thread and class of length, whether the last wait that was read was for the GIL."""

    def __init__(self) -> None:
        self._was_for_gil: dict[int, Array] = {}  # only threads that have been seen to wait for it

    def note_read(self, thread: int, length: int, cause: int) -> None:
        if cause == Cause.GIL and thread not in self._was_for_gil:
            self._was_for_gil[thread] = np.zeros(len(_BOUNDS) + 1, bool)
        if thread in self._was_for_gil and cause != Cause.UNKNOWN and length <= _BOUNDS[-1]:
            self._was_for_gil[thread][_BOUNDS.searchsorted(length)] = cause == Cause.GIL

    def taken_for_gil(self, thread: int, intervals: Table) -> Array | None:
        """Marks the unread intervals that count as waits for the GIL; None if there are none."""
        if thread not in self._was_for_gil:
            return None
        classes = _BOUNDS.searchsorted(intervals["time"])
        marks: Array = self._was_for_gil[thread][classes] & intervals["is_blocked"]
        return marks if marks.any() else None

    def forget(self, thread: int) -> None:
        self._was_for_gil.pop(thread, None)
