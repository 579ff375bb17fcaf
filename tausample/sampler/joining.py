"""Adopts a group's processes into a recording as they come."""

import contextlib
import os
import struct
import time

from tausample.bpf.syscalls import libc
from tausample.errors import TausampleError
from tausample.printable import counted, listed
from tausample.sampler import groups, procfs
from tausample.sampler.collector import Collector
from tausample.sampler.groups import Group

# Nothing tells of an exec, so a task that Slurm has only forked is looked at often, for a while.
_STARTING_INTERVAL, _STARTING_SECONDS = 0.004, 2.0
# A process that is left out may yet run another program.
_RETRY_SECONDS = 1.0


class Joining:
    def __init__(self, group: Group, collector: Collector, waits: bool) -> None:
        self._group, self._collector, self._waits = group, collector, waits
        self._timer: int = libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        self.wake_fds = [fd for fd in (self._timer, group.wake_fd) if fd is not None]
        self._starting_since: dict[int, float] = {}
        self._retry_at: dict[int, float] = {}
        self._left_out: dict[int, str] = {}
        self._refused: set[int] = set()
        self._note = ""

    def catch_up(self) -> str | None:
        """Returns why the recording is to stop, if it is."""
        now, members = time.monotonic(), self._collector.processes.by_pid
        present = self._group.pids()
        outside = present - members.keys()
        self._refused &= present
        self._retry_at = {p: at for p, at in self._retry_at.items() if at > now and p in outside}
        due = outside - self._retry_at.keys() - self._refused
        found = groups.sort_out(due)
        self._retry_at |= dict.fromkeys(due.difference(found.starting), now + _RETRY_SECONDS)
        self._starting_since = {pid: self._starting_since.get(pid, now) for pid in found.starting}
        # Children come with their parents.
        self._adopt([pid for pid in found.ready if procfs.parent(pid) not in found.ready])
        self._adopt([pid for pid in found.ready if pid not in members])
        self._leave_out(found.closed)
        is_eager = any(now - since < _STARTING_SECONDS for since in self._starting_since.values())
        self._wake_in(_STARTING_INTERVAL if is_eager else self._group.interval)
        if not present & members.keys() and self._group.has_ended(self._waits):
            return f"{self._group.name} ended"
        return None

    def _adopt(self, pids: list[int]) -> None:
        collector, moments = self._collector, {}
        for pid in pids:
            moments[pid] = time.monotonic_ns() - collector.origin
            try:
                collector.backend.adopt(pid)
            except TausampleError as error:
                self._refused.add(pid)
                if procfs.live_thread(pid):
                    collector.note(f"Some processes of {self._group.name} are left out. {error}")
                    self._leave_out([pid])
        if not pids:
            return
        threads = collector.processes.threads
        known = set(threads)
        collector.take_batch()
        # A backend takes what it adopts to have been there since the recording began.
        for thread in (threads[each] for each in threads.keys() - known):
            process = thread.process.record
            moment = moments.get(process.pid, moments[pids[0]])
            thread.record.start = thread.record.start or moment
            process.start = process.start or moment

    def _leave_out(self, pids: list[int]) -> None:
        if not (new := [pid for pid in pids if pid not in self._left_out]):
            return
        self._left_out |= {pid: groups.label(pid) for pid in new}
        with contextlib.suppress(ValueError):
            self._collector.status.notes.remove(self._note)
        self._note = (
            f"Left out {counted(len(self._left_out), 'process', 'processes')} that you may not "
            f"observe: {listed(list(self._left_out.values()))}."
        )
        self._collector.note(self._note)

    def _wake_in(self, seconds: float) -> None:
        """Setting the timer also clears it."""
        once = struct.pack("4q", 0, 0, *divmod(int(seconds * 1e9), 1_000_000_000))
        libc.timerfd_settime(self._timer, 0, once, None)

    def close(self) -> None:
        os.close(self._timer)
