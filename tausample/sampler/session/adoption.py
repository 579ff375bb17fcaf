"""Adopts the processes of a Slurm job or a cgroup into a recording, as they appear."""

import os
import struct
import time

from tausample.catalog import session as notes
from tausample.catalog.notes import Note
from tausample.errors import TausampleError
from tausample.linux.syscalls import libc
from tausample.sampler.collector.collector import Collector
from tausample.sampler.system import process_groups, procfs
from tausample.sampler.system.process_groups import Group

# No event reports an untraced task's exec, so one that Slurm has only forked is polled for a while.
_STARTING_INTERVAL, _STARTING_SECONDS = 0.004, 2.0
# A process that is left out may yet run another program.
_RETRY_SECONDS = 1.0


class Adoption:
    """Keeps a recording up with a group. Call `catch_up` whenever a `wake_fds` is readable.

    With `waits`, the recording goes on while the group has no process.
    """

    def __init__(self, group: Group, collector: Collector, waits: bool) -> None:
        self._group, self._collector, self._waits = group, collector, waits
        self._timer: int = libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        self.wake_fds = [fd for fd in (self._timer, group.wake_fd) if fd is not None]
        self._starting_since: dict[int, float] = {}
        self._retry_at: dict[int, float] = {}
        self._left_out: dict[int, str] = {}
        self._refused: set[int] = set()
        self._note: Note | None = None

    def catch_up(self) -> str | None:
        """Adopts the group's new processes. Returns why the recording is to stop, or None."""
        now, traced = time.monotonic(), self._collector.processes.by_pid
        present = self._group.pids()
        untraced = present - traced.keys()
        self._refused &= present
        self._retry_at = {p: at for p, at in self._retry_at.items() if at > now and p in untraced}
        due = untraced - self._retry_at.keys() - self._refused
        found = process_groups.classify(due)
        self._retry_at |= dict.fromkeys(due.difference(found.starting), now + _RETRY_SECONDS)
        self._starting_since = {pid: self._starting_since.get(pid, now) for pid in found.starting}
        # Children come with their parents.
        self._adopt([pid for pid in found.ready if procfs.parent(pid) not in found.ready])
        self._adopt([pid for pid in found.ready if pid not in traced])
        self._leave_out(found.unobservable)
        is_eager = any(now - since < _STARTING_SECONDS for since in self._starting_since.values())
        self._wake_in(_STARTING_INTERVAL if is_eager else self._group.interval)
        if not present & traced.keys() and self._group.has_ended(self._waits):
            return f"{self._group.name} ended"
        return None

    def _adopt(self, pids: list[int]) -> None:
        collector, times = self._collector, {}
        for pid in pids:
            times[pid] = time.monotonic_ns()
            try:
                collector.backend.adopt(pid)
            except TausampleError as error:
                self._refused.add(pid)
                if procfs.live_thread(pid):
                    collector.note(notes.NOT_ADOPTED(group=self._group.name, error=str(error)))
                    self._leave_out([pid])
        if not pids:
            return
        threads = collector.processes.threads
        known = set(threads)
        collector.take_batch()
        collector.processes.set_adoption_times(threads.keys() - known, times)

    def _leave_out(self, pids: list[int]) -> None:
        if not (new := [pid for pid in pids if pid not in self._left_out]):
            return
        self._left_out |= {pid: process_groups.label(pid) for pid in new}
        if self._note:
            self._collector.withdraw_note(self._note)
        self._note = notes.NOT_OBSERVABLE(processes=list(self._left_out.values()))
        self._collector.note(self._note)

    def _wake_in(self, seconds: float) -> None:
        """Sets the timer, which also clears an expiry that has not been read."""
        whole, nanoseconds = divmod(int(seconds * 1e9), 1_000_000_000)
        once = struct.pack("4q", 0, 0, whole, nanoseconds)  # a struct itimerspec with no interval
        libc.timerfd_settime(self._timer, 0, once, None)

    def close(self) -> None:
        os.close(self._timer)
