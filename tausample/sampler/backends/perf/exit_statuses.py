"""Finds out which signal ended a process. The process is not our child, so we cannot wait."""

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from tausample.backend.events import SignalFlag, Signalled
from tausample.linux import special_files
from tausample.sampler.backends.perf.threads import PerfThread
from tausample.sampler.system import descriptors
from tausample.sampler.system.procfs import read

# From linux/pidfd.h. The request's answer has a mask first, and the status last.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
_INFO = struct.Struct("Q52xi")
_EXIT_CODE_FIELD = 49  # counted from the one after the name


def _before_reaping(pid: int) -> int | None:
    """Returns a zombie's exit status, from /proc."""
    fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return int(fields[_EXIT_CODE_FIELD]) if len(fields) > _EXIT_CODE_FIELD else None


def _after_reaping(pidfd: int) -> int | None:
    """Returns the exit status of a process that its parent has reaped, from its pidfd."""
    try:
        answer = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _INFO.pack(_PIDFD_INFO_EXIT, 0))
    except OSError:  # before Linux 6.15
        return None
    mask, status = _INFO.unpack(answer)
    return int(status) if mask & _PIDFD_INFO_EXIT else None


@dataclass
class _Process:
    main_thread: int
    pidfd: int | None = None
    live_threads: int = 0


class ExitStatuses:
    """Counts each process's threads, to read its exit status when the last one ends."""

    def __init__(self) -> None:
        self._processes: dict[int, _Process] = {}

    def start_thread(self, thread: PerfThread) -> None:
        if thread.pid not in self._processes:
            process = self._processes[thread.pid] = _Process(thread.id)
            with contextlib.suppress(OSError):  # it is gone already, or one too many
                descriptors.insist_on_one()
                process.pidfd = special_files.pidfd_open(thread.pid)
        self._processes[thread.pid].live_threads += 1

    def end_thread(self, thread: PerfThread, time: int) -> Iterator[Signalled]:
        """Yields an event if this was the last thread of a process that a signal has ended."""
        process = self._processes[thread.pid]
        process.live_threads -= 1
        if process.live_threads:
            return
        del self._processes[thread.pid]
        if process.pidfd is None:
            return
        # In this order, because its parent may reap it at any moment.
        status = _before_reaping(thread.pid) or _after_reaping(process.pidfd)
        os.close(process.pidfd)
        if number := (status or 0) & 0x7F:
            flags = SignalFlag.IS_FOR_OTHER
            yield Signalled(time, process.main_thread, number=number, flags=flags, status=number)

    def close(self) -> None:
        for process in self._processes.values():
            if process.pidfd is not None:
                os.close(process.pidfd)
