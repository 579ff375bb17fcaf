"""Reads a live program's registers and memory, by whichever way the kernel allows."""

import time
from typing import NamedTuple

from tausample.sampler.system import stack_memory
from tausample.sampler.system.parent_reader import ParentReader

_FIRST_RETRY = 100_000_000


class Access(NamedTuple):
    """The way to read a process's memory many times: its /proc/PID/mem, or else directly."""

    memory_fd: int | None  # the caller's to close


class Inspector:
    """Reads threads without stopping them. With a `parent`, its methods may raise TimeoutError.

    A process can open up later, as Open MPI does in MPI_Init. But Yama writes each refusal to the
    kernel's log, so a process that has refused is tried again only at doubling intervals.
    """

    def __init__(self) -> None:
        self.parent: ParentReader | None = None
        self._refusals: dict[int, tuple[int, int]] = {}  # by pid: when, and how long that holds

    def _is_closed(self, pid: int) -> bool:
        return pid in self._refusals and time.monotonic_ns() < sum(self._refusals[pid])

    def system_call_line(self, pid: int, tid: int) -> bytes | None:
        """Returns the text of a thread's /proc/TID/syscall; None if that is closed to us."""
        if self._is_closed(pid):
            return None
        line = self.parent.system_call_line(tid) if self.parent else None
        if line is None:
            line = stack_memory.system_call_line(tid)
        if line is None:
            self._note_refusal(pid)
        return line

    def _note_refusal(self, pid: int) -> None:
        _, last_wait = self._refusals.get(pid, (0, 0))
        self._refusals[pid] = time.monotonic_ns(), max(2 * last_wait, _FIRST_RETRY)

    def access(self, pid: int, tid: int) -> Access | None:
        """Returns the way to read a process with no help for each read; None if there is none."""
        if self._is_closed(pid):
            return None
        if self.parent and (fd := self.parent.open_memory(tid)) is not None:
            return Access(fd)
        if stack_memory.allows_direct_reads(tid):
            return Access(None)
        if (fd := stack_memory.open_memory(tid)) is not None:
            return Access(fd)
        self._note_refusal(pid)
        return None

    def read(self, pid: int, tid: int, address: int, size: int) -> bytes:
        """Returns memory from `address` on, up to the first page that cannot be read."""
        if self._is_closed(pid):
            return b""
        memory = self.parent.read(tid, address, size) if self.parent else b""
        if not (memory := memory or stack_memory.read(tid, address, size)):
            self.system_call_line(pid, tid)  # which tells a refusal from a bad address
        return memory

    def forget(self, pid: int) -> None:
        """Forgets a process's refusals, at its exec or exit."""
        self._refusals.pop(pid, None)
