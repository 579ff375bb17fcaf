"""The perf backend's threads, and the time it cannot sample: in the kernel, and off the CPU."""

import contextlib
import enum
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tausample.bpf import events
from tausample.sampler import procfs
from tausample.tables import Array


class State(enum.IntEnum):
    RUNNING = 0
    BLOCKED = 1
    PREEMPTED = 2


@dataclass
class PerfThread:
    id: int
    pid: int
    tid: int
    name: bytes
    clock_fd: int | None = None  # only those there at attach have one; it outlasts the thread
    cpu_time: int = 0
    run_queue_time: int = 0
    periods_accounted: int = 0  # sampled, lost or put down to the kernel
    cpus: set[int] = field(default_factory=set)
    allowed_cpus: set[int] = field(default_factory=set)
    last_cpu: int = -1
    migrations: int = 0
    state: State = State.RUNNING
    state_since: int = 0
    is_wait_counted: bool = False
    is_missing: bool = False  # from /proc, at the last look
    preempted_time: int = 0  # the part of the kernel's own figure that is accounted for

    def note_cpus(self, cpus: Array) -> None:
        self.migrations += int(
            np.count_nonzero(np.diff(cpus)) + (self.last_cpu not in (-1, cpus[0]))
        )
        self.last_cpu = int(cpus[-1])
        self.cpus.update(np.unique(cpus).tolist())

    def read_allowed_cpus(self) -> None:
        with contextlib.suppress(OSError):
            self.allowed_cpus = os.sched_getaffinity(self.tid)

    @property
    def placement(self) -> events.Placement:
        return events.Placement(sorted(self.allowed_cpus), sorted(self.cpus), self.migrations)

    def account_waits(self, now: int) -> Iterator[events.Event]:
        """Its open wait so far; and its waiting for a CPU that its switches do not show."""
        delay = max(self.run_queue_time - self.preempted_time, 0) * (self.state != State.PREEMPTED)
        self.preempted_time += delay
        yield events.WakeUpDelay(now, self.id, delay)
        if self.state != State.RUNNING and now > self.state_since:
            is_blocked = self.state == State.BLOCKED
            values = self.state_since, now, is_blocked, int(not self.is_wait_counted)
            yield events.Waited(now, self.id, *(np.array([value]) for value in values))
            self.preempted_time += (now - self.state_since) * (not is_blocked)
            self.state_since, self.is_wait_counted = now, True

    def read_clocks(self, is_alive: bool) -> None:
        self.run_queue_time = procfs.run_queue_time(self.pid, self.tid) or 0
        if self.clock_fd is not None:
            self.cpu_time = int.from_bytes(os.read(self.clock_fd, 8), "little")
        elif is_alive:
            self.cpu_time = max(self.cpu_time, procfs.cpu_time(self.pid, self.tid))

    def take_kernel_periods(self, period: int) -> int:
        """The clock ticks in the kernel too, but those ticks give no sample.

        Each CPU's clock may hold the start of a period, which is no evidence of anything.
        """
        missing = self.cpu_time // period - max(len(self.cpus), 1) - self.periods_accounted
        self.periods_accounted += max(missing, 0)
        return max(missing, 0)
