"""The perf backend's threads, and the time it cannot sample: in the kernel, and off the CPU."""

import contextlib
import enum
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tausample.backend import events
from tausample.sampler.backends.perf.event_set import EventSet, read_event
from tausample.sampler.system import procfs


class State(enum.IntEnum):
    """What a thread is doing, as far as its context switches show."""

    RUNNING = 0
    BLOCKED = 1
    PREEMPTED = 2


@dataclass(eq=False)
class PerfThread:
    """What the perf backend knows about a live thread."""

    id: int
    pid: int
    tid: int
    name: bytes
    event_set: EventSet | None  # None if its creator is unknown
    # An event that counts its CPU time, and outlasts it. Threads with inherited events have none.
    clock_fd: int | None = None
    clock_start: int = 0  # its CPU time when that event was opened
    polled_cpu_time: int = 0  # the part of its CPU time in which it had no events
    last_active: int = 0  # when it last switched or was sampled, or got its events
    accounted_at: int = 0  # when its kernel time was last worked out
    earlier_cut_periods: int = 0  # the `periods_cut_short` of its events at its start
    cpu_time: int = 0
    cpu_time_read_at: int = 0  # when /proc last gave it
    time_on_cpu_since: int = 0  # since then, by its switches
    run_queue_time: int = 0
    periods_accounted: int = 0  # sampled, lost or put down to the kernel
    cpus: set[int] = field(default_factory=set)
    allowed_cpus: set[int] = field(default_factory=set)
    last_cpu: int = -1
    migrations: int = 0
    state: State = State.RUNNING
    state_since: int = 0
    is_wait_counted: bool = False
    is_sampled: bool = True  # False while there is no room for its events
    is_missing: bool = False  # from /proc, at the last look
    preempted_time: int = 0  # the part of the kernel's own figure that is accounted for

    def read_allowed_cpus(self) -> None:
        with contextlib.suppress(OSError):
            self.allowed_cpus = os.sched_getaffinity(self.tid)

    @property
    def cpu_binding(self) -> events.CpuBinding:
        return events.CpuBinding(sorted(self.allowed_cpus), sorted(self.cpus), self.migrations)

    def account_waits(self, now: int) -> Iterator[events.Event]:
        """Yields the time in the run queue that no switch shows, and the open wait so far."""
        is_preempted = self.state == State.PREEMPTED
        delay = 0 if is_preempted else max(self.run_queue_time - self.preempted_time, 0)
        self.preempted_time += delay
        yield events.WakeUpDelay(now, self.id, delay)
        if self.state != State.RUNNING and now > self.state_since:
            is_blocked = self.state == State.BLOCKED
            values = self.state_since, now, is_blocked, int(not self.is_wait_counted)
            yield events.Waited(now, self.id, *(np.array([value]) for value in values))
            if is_preempted:
                self.preempted_time += now - self.state_since
            self.state_since, self.is_wait_counted = now, True

    def read_clocks(self, is_alive: bool) -> None:
        """Updates the CPU time and the time in the run queue, as far as they can be read."""
        self.run_queue_time = procfs.run_queue_time(self.pid, self.tid) or 0
        if self.clock_fd is not None:
            self.cpu_time = self.clock_start + read_event(self.clock_fd).value
        elif is_alive and self.is_sampled and (cpu_time := procfs.cpu_time(self.pid, self.tid)):
            self.cpu_time = max(self.cpu_time, cpu_time)
            self.cpu_time_read_at, self.time_on_cpu_since = time.monotonic_ns(), 0

    def add_unread_cpu_time(self, end: int) -> None:
        """Adds the time that a thread's switches show it to have run since /proc was last read.

        Call it once the thread has ended, and so has left /proc. Its switches must be complete.
        """
        if self.clock_fd is None:
            self.cpu_time += self.time_on_cpu_since
            if self.state == State.RUNNING:
                self.cpu_time += max(end - max(self.state_since, self.cpu_time_read_at), 0)

    def take_kernel_periods(self, period: int) -> int:
        """Returns the periods of CPU time that no sample has accounted for since the last call.

        The clock ticks in the kernel too, but those ticks give no sample. Each CPU's clock may hold
        the start of a period, so one period for each CPU is not counted. Nor are the periods that
        a change of the sampling event has cut short.
        """
        own, unfinished = self.event_set, max(len(self.cpus), 1)
        if own and own.enabled:
            unfinished = unfinished if own.is_inherited else 1
            unfinished *= own.enabled.periods
            unfinished += own.periods_cut_short - self.earlier_cut_periods
        sampled_time = self.cpu_time - self.polled_cpu_time
        missing = sampled_time // period - unfinished - self.periods_accounted
        self.periods_accounted += max(missing, 0)
        return max(missing, 0)
