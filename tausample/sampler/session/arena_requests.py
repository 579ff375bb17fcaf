"""Takes the requests for arenas, and tells the collector who has waited for one or given up.

The runtime connects, and sends the time and its ids. It waits for an answer until the collector has
not run for 10 s, or for two minutes. Then it sends the time and its environment, and hangs up. All
of that stays in the listening socket's queue, so a collector that was stopped finds it there even
after the process has ended.
"""

import contextlib
import os
import socket
import struct
import time
from collections import deque
from dataclasses import dataclass, field

from tausample.daemon.channel import credentials
from tausample.sampler.collector.collector import Collector
from tausample.sampler.session.event_loop import EventLoop
from tausample.sampler.system import descriptors, procfs

_HEADER = struct.Struct("qqII")  # seconds, nanoseconds, and the pid and tid in its own namespace
_GIVING_UP = struct.Struct("qq")  # seconds and nanoseconds
_LONGEST_WAIT = 120_000_000_000  # LONGEST_WAIT_SECONDS in runtime/core/connection.c
# A turn of answering requests lasts for this much of the collector's own CPU time. By the clock, a
# starved collector would answer one request for each batch.
_LONGEST_TURN = 50_000_000
_MOST_BYTES = 256 << 10


@dataclass
class _Request:
    """One connection, and what the runtime has sent on it so far."""

    connection: socket.socket
    pid: int
    data: bytearray = field(default_factory=bytearray)
    has_hung_up: bool = False
    tid: int = 0
    began: int = 0  # 0 until the header has come

    def read(self) -> None:
        """Takes what has come, without waiting. Closes the connection if the runtime has."""
        with contextlib.suppress(OSError):
            while not self.has_hung_up and len(self.data) < _MOST_BYTES:
                part = self.connection.recv(_MOST_BYTES, socket.MSG_DONTWAIT)
                self.data += part
                self.has_hung_up = not part
        if self.has_hung_up:
            self.connection.close()
        if not self.began and len(self.data) >= _HEADER.size:
            seconds, nanoseconds, own_pid, own_tid = _HEADER.unpack_from(self.data)
            self.began = min(max(seconds * 10**9 + nanoseconds, 1), time.monotonic_ns())
            self.tid = _outer_tid(self.pid, own_pid=own_pid, own_tid=own_tid)

    @property
    def has_given_up(self) -> bool:
        return len(self.data) >= _HEADER.size + _GIVING_UP.size

    @property
    def latest_end(self) -> int:
        """When it has given up, or else the latest time at which it will."""
        limit = self.began + _LONGEST_WAIT
        if not self.has_given_up:
            return limit
        seconds, nanoseconds = _GIVING_UP.unpack_from(self.data, _HEADER.size)
        return min(max(int(seconds * 10**9 + nanoseconds), self.began), limit)

    @property
    def environment(self) -> bytes:
        """The whole variables that it sent on giving up."""
        return bytes(self.data[_HEADER.size + _GIVING_UP.size : self.data.rfind(0) + 1])


def _outer_tid(pid: int, *, own_pid: int, own_tid: int) -> int:
    """Returns a thread's id in our PID namespace, or 0 if that cannot be found."""
    if own_pid == pid:
        return own_tid
    return pid if own_tid == own_pid else procfs.outer_tids(pid).get(own_tid, 0)


class ArenaRequests:
    """The requests that have come to one listening socket, and are not yet answered."""

    def __init__(self, listener: socket.socket, collector: Collector, loop: EventLoop) -> None:
        self._listener, self._collector = listener, collector
        self._most_open = descriptors.most_connections()
        self._accepted: deque[_Request] = deque()
        # It wakes the loop for requests that were accepted in the course of a batch.
        self._wake_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        listener.setblocking(False)
        collector.watch_for_waiters(listener, self._accept)
        loop.watch(listener.fileno(), self._answer)
        loop.watch(self._wake_fd, self._answer)

    def _read(self, request: _Request, *, answered: int | None = None) -> None:
        request.read()
        if request.began:
            limit = request.latest_end
            self._collector.note_wait(request.tid, request.began, min(answered or limit, limit))

    def _accept(self) -> None:
        room = self._most_open - sum(not each.has_hung_up for each in self._accepted)
        while room > 0:
            try:
                connection, _ = self._listener.accept()
            except OSError:  # there is none, or no descriptor for it until others are answered
                break
            request = _Request(connection, credentials(connection)[0])
            self._read(request)
            self._accepted.append(request)
            room -= not request.has_hung_up
            os.eventfd_write(self._wake_fd, 1)

    def _answer(self) -> None:
        """Answers the oldest requests, for one turn.

        The loop comes back for the others, so that slices are written during a storm of requests.
        """
        self._accept()
        if not (count := len(self._accepted)):
            return
        self._collector.polled.hurry()
        self._collector.take_batch()  # those callers' forks and execs are in the rings by now
        turn_ends = time.thread_time_ns() + _LONGEST_TURN
        for _ in range(count):
            if self._settle(self._accepted.popleft()) and time.thread_time_ns() > turn_ends:
                break
        if not self._accepted:
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._wake_fd)

    def _settle(self, request: _Request) -> bool:
        """Deals with one request, and returns whether its process was still waiting."""
        collector = self._collector
        with request.connection as connection:
            self._read(request)
            if request.has_given_up:
                if process := collector.processes.find(request.pid, alive_at=request.began):
                    collector.note_giving_up(process, request.environment)
                return False
            if request.has_hung_up:  # it was killed
                return False
            # Before the answer: after it, the thread may begin a wait of its own at once.
            answered = time.monotonic_ns()
            if process := collector.processes.by_pid.get(request.pid):
                collector.serve_arena(connection, process)
            self._read(request, answered=answered)
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        return True

    def close(self) -> None:
        """Lets the processes go on that are still waiting."""
        while self._accepted:
            self._accepted.pop().connection.close()
        os.close(self._wake_fd)
