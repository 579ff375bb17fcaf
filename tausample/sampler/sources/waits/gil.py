"""Tells waits for Python's GIL from other waits for a futex, and estimates the unread ones.

The GIL's mutexes and conditions lie in the variable `_PyRuntime`, and no other futex does: Python's
locks and queues wait on the heap or on a thread's stack.

A thread that waits for the GIL wakes every 5 ms to ask for it again, so most of those waits are
over before they can be read. The ones that are read are a sample, and each stands for the thread's
unread waits of a like length until the next.
"""

import numpy as np

from tausample.columns.tables import Array
from tausample.recording.schema import Cause, End
from tausample.sampler.processes.tracker import Process, Thread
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
    """For each class of length, whether the last wait that was read was for the GIL.

    Among very many threads, most have not been read yet. Their process's last wait stands in.
    """

    def __init__(self) -> None:
        # Only processes that have been seen to wait for the GIL, and their threads, are in these.
        self._of_processes: dict[int, Array] = {}
        self._of_threads: dict[int, Array] = {}

    def note_read(self, thread: Thread, length: int, cause: int) -> None:
        process = thread.process.record.id
        is_wanted = cause == Cause.GIL or (process in self._of_processes and cause != Cause.UNKNOWN)
        if is_wanted and length <= _BOUNDS[-1]:
            for causes, key in (self._of_processes, process), (self._of_threads, thread.record.id):
                last = causes.setdefault(key, np.full(len(_BOUNDS) + 1, Cause.UNKNOWN, np.uint8))
                last[_BOUNDS.searchsorted(length)] = cause

    def taken_for_gil(self, thread: Thread, lengths: Array) -> Array | None:
        """Marks the unread waits that count as the GIL's; None if its process has had none."""
        if (last := self._of_processes.get(thread.process.record.id)) is None:
            return None
        if (own := self._of_threads.get(thread.record.id)) is not None:
            last = np.where(own == Cause.UNKNOWN, last, own)
        marks: Array = last[_BOUNDS.searchsorted(lengths)] == Cause.GIL
        return marks

    def forget_thread(self, thread: int) -> None:
        self._of_threads.pop(thread, None)

    def forget_process(self, process: Process) -> None:
        self._of_processes.pop(process.record.id, None)
