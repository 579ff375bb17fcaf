"""Opens the perf backend's events on the threads of a process tree."""

import errno
import os
from collections import Counter
from collections.abc import Callable
from time import monotonic_ns

from tausample.backend.request import Request
from tausample.linux import perf_events
from tausample.sampler.backends.perf import roles, sizing
from tausample.sampler.backends.perf.event_set import EventSet
from tausample.sampler.backends.perf.following import Following
from tausample.sampler.backends.perf.opener import Opener
from tausample.sampler.backends.perf.tasks import Tasks
from tausample.sampler.system import procfs

_Thread = tuple[int, int, int]  # its pid, its tid, and its process's parent
_ATTEMPTS = 3


def _is_child(tid: int, *, of: int) -> bool:
    """Returns whether a thread lives, and is in a process or in one that the process has forked."""
    return os.path.exists(f"/proc/{of}/task/{tid}") or procfs.parent(tid) == of


class Adoption:
    """Adopts roots, within the descriptors that there are. sizing.py says what a root is.

    `read_records` brings the table of threads up to date.
    """

    def __init__(
        self,
        *,
        request: Request,
        cpu_count: int,
        opener: Opener,
        following: Following,
        tasks: Tasks,
        counts: Counter[str],
        read_records: Callable[[], object],
        on_followed_root: Callable[[int], None],
    ) -> None:
        self._request, self._cpu_count, self._counts = request, cpu_count, counts
        self._opener, self._following, self._tasks = opener, following, tasks
        self._read_records, self._on_followed_root = read_records, on_followed_root
        self._root_count = 0
        self._clocks: list[int] = []
        self._passed_over: set[int] = set()
        if self._should_inherit(coming=request.expected_roots):
            opener.open_cpu_rings()

    def _should_inherit(self, coming: int) -> bool:
        return not self._following.is_used and sizing.should_inherit(
            self._request,
            roots=self._root_count + coming,
            cpu_count=self._cpu_count,
            descriptors=self._opener.spare_descriptors() // coming,
        )

    def adopt(self, pid: int) -> None:
        """Opens events on every thread of a process tree. Raises OSError if its root can have none.

        Only later threads are found by their forks, so the threads are listed again until all have
        events.
        """
        if self._request.holds_root:  # it has one thread, and reading /proc would only take time
            self._adopt_all([(pid, pid, 0)], pid)
            return
        tried: set[int] = set()
        roots_before = -1
        while roots_before != self._root_count:
            roots_before = self._root_count
            new = [thread for thread in procfs.thread_tree(pid) if thread[1] not in tried]
            tried.update(tid for _, tid, _ in new)
            self._adopt_all(new, pid)

    def _catch_up(self) -> None:
        """Reads the latest forks. A held root makes none, and its own was in the last batch."""
        if not self._request.holds_root:
            self._read_records()

    def _adopt_all(self, threads: list[_Thread], root_pid: int) -> None:
        self._catch_up()
        if not (threads := [each for each in threads if each[1] not in self._tasks.threads.by_tid]):
            return
        coming = max(self._request.expected_roots - self._root_count, len(threads))
        inherits = self._should_inherit(coming)
        if not inherits:
            self._opener.prepare_following(self._root_count + coming)
        share = self._opener.spare_descriptors() // coming
        for pid, tid, parent in self._affordable(threads) if inherits else threads:
            self._catch_up()
            if tid in self._tasks.threads.by_tid:  # its fork has been seen
                continue
            try:
                if inherits:
                    self._open_inherited(pid=pid, tid=tid, parent=parent, most_descriptors=share)
                else:
                    self._following.adopt(
                        pid=pid, tid=tid, parent=parent, read_records=self._read_records
                    )
                    self._on_followed_root(tid)
                self._root_count += 1
            except ProcessLookupError:
                continue
            except OSError as error:
                self._leave_out(tid, error, is_of_root=pid == root_pid)

    def _leave_out(self, tid: int, error: OSError, *, is_of_root: bool) -> None:
        """Counts a thread that has no events, or raises the error if recording needs the thread."""
        lacks_room = error.errno == errno.EMFILE or type(error) is perf_events.NoLockedMemoryError
        if lacks_room and self._root_count and not self._request.holds_root:
            self._pass_over({tid})
        elif isinstance(error, PermissionError) and not is_of_root:
            self._counts["threads_lost"] += 1
        else:
            raise error

    def _pass_over(self, tids: set[int]) -> None:
        new = set(filter(procfs.is_running, tids - self._passed_over))
        self._passed_over |= new
        self._counts["threads_passed_over"] += len(new)

    def _affordable(self, threads: list[_Thread]) -> list[_Thread]:
        """Returns the threads for which there are enough descriptors to inherit events.

        Main threads come first, and then those that have run longest.
        """
        events = len(roles.needed_roles(self._request, 0)) * self._cpu_count
        least = events + sizing.FURTHER_DESCRIPTORS
        count = max(self._opener.spare_descriptors() // least, 0 if self._root_count else 1)
        if len(threads) <= count:
            return threads
        if self._request.holds_root:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        in_order = sorted(
            threads,
            key=lambda each: (0, 0) if each[0] == each[1] else (1, -procfs.cpu_time(*each[:2])),
        )
        left_out = {tid for _, tid, _ in in_order[count:]}
        self._pass_over(left_out)
        return [each for each in threads if each[1] not in left_out]

    def _open_whole_set(self, *, pid: int, tid: int, most_descriptors: int) -> EventSet:
        """Opens a root's events, and starts over if a child may have inherited only some of them.

        Closing them takes them from that child too, which is then listed and adopted as a root.
        """
        for attempts_left in reversed(range(_ATTEMPTS)):
            newest = procfs.newest_tid()
            events = self._opener.open_inherited(tid, most_descriptors=most_descriptors)
            born = range(newest + 1, procfs.newest_tid() + 1)
            if not (attempts_left and any(_is_child(each, of=pid) for each in born)):
                break
            self._opener.close_set(events)
        return events

    def _open_inherited(self, *, pid: int, tid: int, parent: int, most_descriptors: int) -> None:
        time = monotonic_ns()
        clock = perf_events.Attributes(perf_events.TASK_CLOCK, roles.USER_ONLY).open(tid, -1)
        try:
            events = self._open_whole_set(pid=pid, tid=tid, most_descriptors=most_descriptors)
        except BaseException:
            os.close(clock)
            raise
        self._clocks.append(clock)
        thread = self._tasks.start_thread(
            time=time,
            pid=pid,
            tid=tid,
            parent=parent,
            name=procfs.read(f"/proc/{tid}/comm").rstrip(b"\n"),
            event_set=events,
            existed=True,
        )
        self._tasks.begin_watching(thread, time=time, clock_fd=clock)

    def close(self) -> None:
        while self._clocks:
            os.close(self._clocks.pop())
