"""Takes over the threads that the reader has given events of their own.

Those events begin a moment after a thread's birth. What the thread did in that moment, such as an
exec, a mapping or a fork, is read from /proc.
"""

import errno
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tausample.linux import perf_events
from tausample.linux.perf_events import Record
from tausample.sampler.backends.perf.opener import Opener
from tausample.sampler.backends.perf.polled_threads import PolledThreads, longest_sleepers
from tausample.sampler.backends.perf.reader import PerfReader
from tausample.sampler.backends.perf.roles import Purpose
from tausample.sampler.backends.perf.tasks import TaskRecord, Tasks
from tausample.sampler.backends.perf.threads import PerfThread
from tausample.sampler.system import procfs


class Following:
    """The followed threads. Call `begin_batch`, `take` for each new one, and then `end_batch`."""

    def __init__(
        self, reader: PerfReader, opener: Opener, tasks: Tasks, counts: Counter[str]
    ) -> None:
        self._reader, self._opener, self._tasks, self._counts = reader, opener, tasks, counts
        self.is_used = False
        self.before_taking_events: Callable[[PerfThread], None] = lambda _: None  # of a sleeper
        self._root: tuple[int, int] | None = None  # the tid being adopted, and its parent's pid
        self._root_failure: OSError | None = None
        self._is_retrying = False  # a thread is being followed again, with smaller rings
        # By pid: the start and the inode of each mapping that has been reported.
        self._mappings: dict[int, set[tuple[int, int]]] = defaultdict(set)
        self._polled = PolledThreads(counts)
        self._ending: set[PerfThread] = set()  # polled ones whose process's first thread has ended
        self._freed_sets = 0  # since a thread last found no room; new ones may have taken them
        self._closed_cpu_time = 0
        self._executed: set[int] = set()  # the pids whose first exec is known
        self._execs: set[int] = set()  # the pids that have an exec record in this batch
        self._caught_up: set[int] = set()  # those that were read from /proc in this batch

    def adopt(self, *, pid: int, tid: int, parent: int, read_records: Callable[[], object]) -> None:
        """Follows a thread whose fork was not seen. Raises OSError if it can have no events."""
        self.is_used = True
        self._root, self._root_failure = (tid, parent), None
        try:
            self._is_retrying = True
            self._reader.follow(pid, tid)
            while self._is_retrying:
                self._is_retrying = False
                read_records()
        finally:
            self._root = None
        if self._root_failure:
            raise self._root_failure

    def begin_batch(self, records: Sequence[TaskRecord]) -> None:
        self._execs = {record.pid for record in records if record.is_exec}
        self._executed |= self._execs
        for record in records:
            if record.is_exec:
                self._mappings.pop(record.pid, None)
            elif record.kind == Record.MMAP2:
                mapped = perf_events.parse_mapping(record.body)
                self._mappings[mapped.pid].add((mapped.start, mapped.inode))

    def take(self, followed: Any, time: int) -> None:
        """Takes a row of reader.FOLLOWED, whose time is `time`."""
        pid, tid = int(followed["pid"]), int(followed["tid"])
        thread = self._tasks.threads.by_tid.get(tid)
        if followed["error"]:
            self._take_failure(followed, thread, time)
            return
        events = self._opener.take_followed(followed)
        if thread and thread.event_set:  # it has inherited its events, or its exit record was lost
            self._opener.close_set(events)
            return
        thread = thread or self._start_thread(pid=pid, tid=tid, time=time)
        (clock,) = next(fds for role, fds in events.fds.items() if role.purpose == Purpose.TASKS)
        if thread.is_sampled and not self._is_root(tid):  # it may have run since its birth
            early = max(procfs.cpu_time(pid, tid) - events.cpu_time(), 0)
            thread.cpu_time = thread.polled_cpu_time = early
            self._closed_cpu_time += early
        self._polled.remove(thread)
        thread.event_set, thread.is_sampled, thread.earlier_cut_periods = events, True, 0
        self._tasks.begin_watching(thread, time=time, clock_fd=clock)
        if not self._is_root(tid):
            self._catch_up(thread, time)

    def _is_root(self, tid: int) -> bool:
        return self._root is not None and self._root[0] == tid

    def _start_thread(self, *, pid: int, tid: int, time: int) -> PerfThread:
        """Starts a thread whose fork was not seen."""
        if self._is_root(tid):
            self._executed.add(pid)
        return self._tasks.start_thread(
            time=time,
            pid=pid,
            tid=tid,
            parent=self._root[1] if self._root and self._is_root(tid) else procfs.parent(pid),
            name=procfs.read(f"/proc/{tid}/comm").rstrip(b"\n"),
            event_set=None,
            existed=self._is_root(tid),
        )

    def _take_failure(self, followed: Any, thread: PerfThread | None, time: int) -> None:
        pid, tid, error = int(followed["pid"]), int(followed["tid"]), int(followed["error"])
        lacks_room = followed["lacks_memory"] or error in (errno.EMFILE, errno.ENFILE)
        if followed["lacks_memory"] and self._opener.shrink_thread_rings():
            self._reader.follow(pid, tid)
            self._is_retrying = True
        elif self._is_root(tid) and not (lacks_room and self._opener.sets):
            kind = perf_events.NoLockedMemoryError if followed["lacks_memory"] else OSError
            self._root_failure = kind(error, os.strerror(error))
        elif error not in (errno.ESRCH, errno.EACCES):
            is_newborn, self._freed_sets = thread is not None, 0
            thread = thread or self._start_thread(pid=pid, tid=tid, time=time)
            if thread.is_sampled and not thread.event_set:
                self._polled.add(thread, is_newborn=is_newborn)
                self._polled.wanting[thread] = None
        elif thread and not thread.event_set:
            if thread.is_sampled or error == errno.EACCES:
                self._counts[
                    "threads_too_short" if error == errno.ESRCH else "threads_dropped"
                ] += 1
            self._tasks.end_thread(thread, time)

    def _catch_up(self, thread: PerfThread, time: int) -> None:
        """Adds the exec and the mappings of a time in which a thread had no events."""
        pid = thread.pid
        if pid in self._caught_up:
            return
        self._caught_up.add(pid)
        if pid in self._execs:
            return
        present = procfs.executable_mappings(pid, thread.tid, time)
        if pid == thread.tid and pid not in self._executed and procfs.has_executed(pid):
            self._executed.add(pid)
            thread.name = procfs.read(f"/proc/{pid}/comm").rstrip(b"\n")
            self._tasks.begin_exec(thread, time)
            self._mappings.pop(pid, None)
            program = os.fsencode(procfs.executable(pid))
            present.sort(key=lambda each: each.path != program)  # as the kernel would report them
        known = self._mappings[pid]
        self._tasks.ready += [each for each in present if (each.start, each.inode) not in known]
        known.update((each.start, each.inode) for each in present)

    def end_batch(self) -> None:
        """Follows the threads and processes that threads started while they had no events."""
        known = self._tasks.threads.by_tid
        for root in self._caught_up:
            for pid, tid, _ in procfs.thread_tree(root):
                if tid not in known:
                    self._reader.follow(pid, tid)
        self._caught_up, self._execs = set(), set()

    # Threads for which there is no room.

    def poll(self, now: int, *, is_due: bool) -> None:
        """Reads the threads without events if that is due, and else those of ending processes."""
        for thread in self._polled.threads() if is_due else list(self._ending):
            if self._polled.read(thread, now):
                self._catch_up(thread, now)
            if not procfs.is_running(thread.tid) and thread.id in self._tasks.threads.by_id:
                self._tasks.end_thread(thread, now)
        self.end_batch()

    def make_room(self, now: int) -> None:
        """Follows the threads that want events, in the room of ended or sleeping ones."""
        if not self._polled.wanting:
            return
        sleepers = longest_sleepers(self._tasks.threads.by_tid.values(), now)
        for thread in list(self._polled.wanting):
            while sleepers and not self._freed_sets:
                if procfs.is_blocked((sleeper := sleepers.pop()).tid):
                    sleeper.read_clocks(is_alive=True)
                    self.before_taking_events(sleeper)
                    self._close_events(sleeper)
                    self._polled.add(sleeper, is_newborn=False)
            if not self._freed_sets:
                return
            self._freed_sets -= 1
            self._polled.read(thread, now)
            del self._polled.wanting[thread]
            self._reader.follow(thread.pid, thread.tid)

    def _close_events(self, thread: PerfThread) -> None:
        if thread.event_set and not thread.event_set.is_inherited:
            self._closed_cpu_time += thread.cpu_time - thread.clock_start
            self._opener.close_set(thread.event_set)
            thread.event_set = thread.clock_fd = None
            self._freed_sets += 1
            if thread.id in self._tasks.threads.by_id:
                self._reader.unfollow(thread.tid)

    def release(self, thread: PerfThread) -> None:
        """Forgets a thread that has ended, and closes its own events if it has any."""
        self._polled.remove(thread)
        self._ending.discard(thread)
        self._close_events(thread)
        if thread.tid == thread.pid and self.is_used:
            self._mappings.pop(thread.pid, None)
            self._executed.discard(thread.pid)
            self._ending.update(each for each in self._polled.threads() if each.pid == thread.pid)

    @property
    def other_cpu_time(self) -> int:
        """The nanoseconds that followed threads have run, and that no open event has counted."""
        return self._closed_cpu_time + self._polled.cpu_time
