"""Follows the processes that a backend could not adopt, by reading /proc now and then.

They get no samples. But the collector knows their threads, and so can give them in-process timers.
Starts, ends and waits are placed only to within one interval.
"""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tausample.backend import events
from tausample.sampler.system import procfs

_INTERVAL = 100_000_000
_FIRST_THREAD = 1 << 31  # far beyond the numbers that a backend gives its own


@dataclass
class _Thread:
    number: int
    start: int
    cpu_time_before: int
    preempted: int  # the part of its time in the run queue that is reported, or was before `start`
    cpu_time: int = 0
    waited: int = 0  # the time off the CPU that is reported
    name: bytes = b""

    def new_waits(self, now: int, run_queue_time: int) -> Iterator[events.Event]:
        """Yields the time off the CPU since the last call, as two waits that end now."""
        length = now - self.start - self.cpu_time - self.waited
        if length <= 0:
            return
        preempted = min(max(run_queue_time - self.preempted, 0), length)
        self.waited, self.preempted = self.waited + length, self.preempted + preempted
        edges = np.array([now - length, now - preempted, now])
        yield events.Waited(
            time=now,
            thread=self.number,
            starts=edges[:-1],
            ends=edges[1:],
            is_blocked=np.array([True, False]),
            counts=np.zeros(2, np.int64),
        )


@dataclass
class _Process:
    # Its auxiliary vector and its executable. Only an exec changes them.
    program: tuple[bytes, str] | None = None
    threads: dict[int, _Thread] = field(default_factory=dict)  # by tid


def _program_of(tid: int) -> tuple[bytes, str]:
    return procfs.read(f"/proc/{tid}/auxv"), procfs.executable(tid)


def _name_of(tid: int) -> bytes:
    return procfs.read(f"/proc/{tid}/comm").removesuffix(b"\n")


class PolledProcesses:
    """Some processes and their descendants, and the events that a backend would give for them."""

    def __init__(self, measures_waits: bool) -> None:
        self._measures_waits = measures_waits
        self._processes: dict[int, _Process] = {}
        self._numbers = itertools.count(_FIRST_THREAD)
        self._polled_at = 0
        self._is_hurried = self._is_stopped = False

    def __contains__(self, pid: int) -> bool:
        return pid in self._processes

    def adopt(self, pid: int) -> None:
        """Starts to follow a process that is waiting to exec its program."""
        self._processes[pid] = _Process(_program_of(pid))
        self._polled_at, self._is_hurried = time.monotonic_ns(), True

    def hurry(self) -> None:
        """Makes the next `poll` read /proc, however recent the last was."""
        self._is_hurried = True

    def stop(self) -> None:
        """Has the next `poll` give the final status of the threads that are left."""
        self._is_hurried = self._is_stopped = True

    @property
    def due(self) -> int | None:
        """When `poll` should next be called; None if there is nothing to follow."""
        return self._polled_at + _INTERVAL if self._processes else None

    def poll(self, now: int) -> list[events.Event]:
        """Returns what has happened since the last reading, if another is due."""
        if not self.due or not (now >= self.due or self._is_hurried):
            return []
        since, self._polled_at, self._is_hurried = min(self._polled_at, now), now, False
        found: list[events.Event] = []
        living = self._living()
        for pid, (parent, tids) in living.items():
            process = self._processes.setdefault(pid, _Process())
            found += self._starts(process, pid=pid, parent=parent, tids=tids, moment=since)
            found += self._exec(process, pid=pid, tid=tids[0], moment=since)
        for pid, process in list(self._processes.items()):
            tids = living[pid][1] if pid in living else []
            found += self._statuses(process, pid=pid, tids=tids, moment=now)
            if not tids:
                del self._processes[pid]
        return found

    def _living(self) -> dict[int, tuple[int, list[int]]]:
        """Returns each running process's parent and threads, parents first."""
        living: dict[int, tuple[int, list[int]]] = {}
        for root in self._processes:
            tree = [] if root in living else procfs.thread_tree(root)
            for pid, tid, parent in tree:
                if procfs.is_running(tid):
                    living.setdefault(pid, (parent, []))[1].append(tid)
        return living

    def _starts(
        self, process: _Process, *, pid: int, parent: int, tids: list[int], moment: int
    ) -> Iterator[events.Event]:
        is_adopted = process.program is not None and not process.threads
        for tid in tids:
            if tid not in process.threads:
                thread = process.threads[tid] = _Thread(
                    number=next(self._numbers),
                    start=moment,
                    cpu_time_before=procfs.cpu_time(pid, tid) if is_adopted else 0,
                    preempted=(procfs.run_queue_time(pid, tid) or 0) if is_adopted else 0,
                )
                yield events.ThreadStarted(
                    time=moment,
                    thread=thread.number,
                    pid=pid,
                    tid=tid,
                    parent_pid=parent,
                    image=0,
                    name=_name_of(tid),
                    cpu_time=0,
                    existed=False,
                )

    def _exec(
        self, process: _Process, *, pid: int, tid: int, moment: int
    ) -> Iterator[events.Event]:
        """Yields the events of an exec, if the process has another program than before."""
        # There are no arguments in the middle of an exec, nor after the exit.
        arguments, program = procfs.read(f"/proc/{tid}/cmdline"), _program_of(tid)
        if program == process.program or not arguments:
            return
        environment = procfs.read(f"/proc/{tid}/environ")
        mappings = procfs.executable_mappings(pid, tid, moment)
        if not procfs.read(f"/proc/{tid}/cmdline") or program != _program_of(tid):
            return
        process.program = program
        yield events.MappingsDropped(moment, pid)
        yield events.Executed(
            time=moment,
            thread=process.threads[tid].number,
            image=0,
            name=_name_of(tid),
            arguments=arguments,
            environment=environment,
        )
        yield from mappings

    def _statuses(
        self, process: _Process, *, pid: int, tids: list[int], moment: int
    ) -> Iterator[events.Event]:
        for tid, thread in list(process.threads.items()):
            if has_ended := tid not in tids:
                del process.threads[tid]
            else:
                used = procfs.cpu_time(pid, tid) - thread.cpu_time_before
                thread.cpu_time, thread.name = max(thread.cpu_time, used), _name_of(tid)
            if self._measures_waits:
                yield from thread.new_waits(moment, procfs.run_queue_time(pid, tid) or 0)
            if has_ended or self._is_stopped:
                yield events.ThreadStatus(
                    time=moment,
                    thread=thread.number,
                    name=thread.name,
                    cpu_time=thread.cpu_time,
                    ended=has_ended,
                )
