"""Turns the kernel's records of forks, exits, execs and mappings into events."""

import os
import struct
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tausample.backend import events
from tausample.linux import perf_events
from tausample.linux.perf_events import Record
from tausample.sampler.backends.perf.event_set import EventSet
from tausample.sampler.backends.perf.exit_statuses import ExitStatuses
from tausample.sampler.backends.perf.thread_table import ThreadTable
from tausample.sampler.backends.perf.threads import PerfThread, State
from tausample.sampler.system import procfs

_HEADER = struct.Struct("IHH")


class TaskRecord(NamedTuple):
    """One of the kernel's records, or a stand-in that is to be handled in time order with them."""

    time: int
    kind: int
    misc: int
    body: bytes

    @property
    def pid(self) -> int:
        return int.from_bytes(self.body[:4], "little")

    @property
    def is_exec(self) -> bool:
        return self.kind == Record.COMM and bool(self.misc & perf_events.MISC_COMM_EXEC)


class Ended(NamedTuple):
    """The place of a thread's last events, which are known once its samples have been counted."""

    thread: PerfThread
    time: int


def parse(data: bytes) -> Iterator[TaskRecord]:
    offset = 0
    while offset < len(data):
        kind, misc, size = _HEADER.unpack_from(data, offset)
        body, offset = data[offset + _HEADER.size : offset + size], offset + size
        yield TaskRecord(perf_events.time_of(body), kind, misc, body)


def _has_been_dropped(tid: int) -> bool:
    """Returns whether an exit record only means that the kernel has removed our events.

    It does that when a thread runs a program that we may not observe, such as a setuid one.
    """
    return procfs.is_closed_to_us(tid) and procfs.is_running(tid)


class Tasks:
    """Keeps the table of threads up to date, and adds the events of each change to `ready`."""

    def __init__(self, counts: Counter[str], *, measures_waits: bool) -> None:
        self._counts, self._measures_waits = counts, measures_waits
        self.threads = ThreadTable()
        self.ready: list[events.Event | Ended] = []
        self.thread_count = 0  # so far
        self._exit_statuses = ExitStatuses()
        self._undescribed: set[int] = set()

    def start_thread(
        self,
        *,
        time: int,
        pid: int,
        tid: int,
        parent: int,
        name: bytes,
        event_set: EventSet | None,
        existed: bool = False,
    ) -> PerfThread:
        self.thread_count += 1
        thread = PerfThread(self.thread_count, pid, tid, name, event_set)
        self.threads.add(thread)
        self._exit_statuses.start_thread(thread)
        thread.state_since = thread.accounted_at = time
        thread.earlier_cut_periods = event_set.periods_cut_short if event_set else 0
        thread.read_allowed_cpus()
        if self._measures_waits:
            thread.state = State.PREEMPTED
        self.ready.append(
            events.ThreadStarted(
                time=time,
                thread=thread.id,
                pid=pid,
                tid=tid,
                parent_pid=parent,
                image=0,
                name=name,
                cpu_time=0,
                existed=existed,
            )
        )
        return thread

    def begin_watching(self, thread: PerfThread, *, time: int, clock_fd: int) -> None:
        """Takes in that a thread has got its events only now, and may be in any state."""
        thread.clock_fd, thread.clock_start = clock_fd, thread.cpu_time
        thread.state_since = thread.last_active = time
        if self._measures_waits:
            thread.state = State.BLOCKED if procfs.is_blocked(thread.tid) else State.RUNNING
            thread.preempted_time = procfs.run_queue_time(thread.pid, thread.tid) or 0

    def end_thread(self, thread: PerfThread, time: int) -> None:
        self.threads.remove(thread, time)
        self.ready += self._exit_statuses.end_thread(thread, time)
        self.ready.append(Ended(thread, time))

    def translate(self, record: TaskRecord) -> None:
        time, kind, _, body = record
        if kind == Record.MMAP2:
            self.ready.append(perf_events.parse_mapping(body))
        elif kind == Record.COMM:
            self._rename(record)
        elif kind == Record.FORK:
            pid, parent, tid, parent_tid = struct.unpack_from("IIII", body)
            creator = self.threads.by_tid.get(parent_tid)
            inherited = creator.event_set if creator else None
            # One that was born while its creator's events were being opened is adopted instead.
            is_early = inherited and inherited.is_inherited and time < inherited.opened_at
            if tid not in self.threads.by_tid and not is_early:
                self.start_thread(
                    time=time,
                    pid=pid,
                    tid=tid,
                    parent=parent,
                    name=creator.name if creator else b"",
                    event_set=inherited if inherited and inherited.is_inherited else None,
                )
        elif kind == Record.EXIT:
            self._exit(tid=struct.unpack_from("III", body)[2], time=time)

    def _exit(self, *, tid: int, time: int) -> None:
        if thread := self.threads.by_tid.get(tid):
            self.end_thread(thread, time)
            self._counts["threads_dropped"] += _has_been_dropped(tid)

    def _rename(self, record: TaskRecord) -> None:
        """Handles a COMM record: a thread has a new name, or has begun an exec."""
        pid, tid = struct.unpack_from("II", record.body)
        threads = self.threads
        if record.is_exec and tid not in threads.by_tid:
            # Another thread has taken over the main one's id.
            for other in [each for each in threads.by_tid.values() if each.pid == pid][:1]:
                threads.remove(other, record.time)
                other.tid = tid
                threads.add(other)
        if thread := threads.by_tid.get(tid):
            thread.name = perf_events.text_at(record.body, 8)
            if record.is_exec:
                self.begin_exec(thread, record.time)

    def begin_exec(self, thread: PerfThread, time: int) -> None:
        self.ready.append(events.MappingsDropped(time, thread.pid))
        self._undescribed.add(thread.tid)
        if thread.event_set:
            thread.event_set.fit.restart(time)

    def describe_new_programs(self, time: int) -> None:
        """Adds an event for each exec whose arguments /proc shows by now."""
        for tid in list(self._undescribed):
            thread, arguments = self.threads.by_tid.get(tid), procfs.read(f"/proc/{tid}/cmdline")
            if thread and not arguments:  # the exec is not that far yet
                continue
            self._undescribed.remove(tid)
            if thread:
                self.ready.append(
                    events.Executed(
                        time=time,
                        thread=thread.id,
                        image=0,
                        name=thread.name,
                        arguments=arguments,
                        environment=procfs.read(f"/proc/{tid}/environ"),
                    )
                )

    def has_ended_silently(self, thread: PerfThread) -> bool:
        """Returns whether a thread has ended without an exit record.

        The record can be lost, or never be made: a thread that is created during the attach may
        lack an event.
        """
        was_missing = thread.is_missing
        thread.is_missing = not os.path.exists(f"/proc/{thread.tid}")
        return thread.is_missing and (was_missing or bool(self._counts["mapping_records_lost"]))

    def close(self) -> None:
        self._exit_statuses.close()
