"""The collector's event loop."""

import select
import time
from collections.abc import Callable

from tausample.catalog import session as notes
from tausample.sampler.collector.collector import Collector

# Returns why the recording is to stop, or None to go on.
Handler = Callable[[], str | None]
# Returns the time by which it must be called again, or None if it has no such time.
Task = Callable[[], int | None]

# After the backend has woken the loop, it cannot do so again for this many nanoseconds. A storm of
# events is then read in batches.
_REST = 2_000_000
_NEVER = 1 << 63


class EventLoop:
    """Has a collector take batches and write slices, until there is a reason to stop.

    Every handler is called after a batch, and so sees the processes as they are at that moment.
    """

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._handlers: dict[int, Handler] = {}
        self._checks: list[Handler] = []
        self._tasks: dict[Task, int] = {}  # each with the time at which it is due
        self._poller = select.poll()
        # Edge-triggered, because a ring counts as readable whenever it holds anything.
        self._wake_ups = select.epoll()
        for fd in collector.backend.wake_fds:
            self._wake_ups.register(fd, select.EPOLLIN | select.EPOLLET)
        self._rest_ends = 0

    def watch(self, fd: int, handler: Handler) -> None:
        """Calls `handler` whenever `fd` is readable."""
        self._handlers[fd] = handler
        self._poller.register(fd, select.POLLIN)

    def forget(self, fd: int) -> None:
        """Stops watching `fd`."""
        self._poller.unregister(fd)

    def check(self, handler: Handler) -> None:
        """Calls `handler` after each batch, and so at least once in each slice."""
        self._checks.append(handler)

    def schedule(self, task: Task) -> None:
        """Calls `task` after each batch, and at the latest at the time that it last returned."""
        self._tasks[task] = _NEVER

    def run(self, *, end_time: int | None, until_empty: bool) -> str:
        """Runs the loop, and returns why it has stopped.

        It stops at `end_time` on the monotonic clock, if there is one. With `until_empty`, it also
        stops when no traced task is left.
        """
        collector, wake_fd = self._collector, self._wake_ups.fileno()
        while True:
            own_due = min([end_time or _NEVER, *self._tasks.values()])
            ready = self._wait(min(collector.next_visit, own_due))
            if not ready and time.monotonic_ns() < own_due and collector.put_off_batch():
                continue
            collector.take_batch()
            handlers = [self._handlers[fd] for fd in ready if fd != wake_fd]
            for handler in handlers + self._checks:
                if reason := handler():
                    return reason
            self._tasks = {task: task() or _NEVER for task in self._tasks}
            now = time.monotonic_ns()
            self._rest_ends = now + _REST if wake_fd in ready else 0
            if failure := collector.backend.failure:
                seconds = (now - collector.origin) / 1e9
                collector.note(notes.DAEMON_LOST(error=failure, seconds=seconds))
                return "the daemon was lost"
            if collector.is_out_of_room:
                return "there was no room to write"
            if end_time and now >= end_time:
                return "the duration passed"
            if until_empty and not collector.backend.has_traced_tasks:
                return "the process tree ended"
            if now >= collector.slice_end:
                collector.write_slice()

    def _wait(self, due: int) -> list[int]:
        """Waits until `due`, or until there is work. Returns the descriptors that are readable."""
        backend, wake_fd = self._collector.backend, self._wake_ups.fileno()
        while True:
            now = time.monotonic_ns()
            is_resting = now < self._rest_ends
            self._poller.register(wake_fd, 0 if is_resting else select.POLLIN)
            until = min(due, self._rest_ends) if is_resting else due
            ready = [fd for fd, _ in self._poller.poll(max(until - now, 0) / 1e6)]
            is_early = time.monotonic_ns() < due
            if is_early and not ready:
                continue
            self._wake_ups.poll(0)
            # Mapping records come from the whole machine, so most wake-ups are for other programs.
            if is_early and ready == [wake_fd] and not backend.has_pending_events():
                self._rest_ends = time.monotonic_ns() + _REST
                continue
            return ready

    def close(self) -> None:
        self._wake_ups.close()
