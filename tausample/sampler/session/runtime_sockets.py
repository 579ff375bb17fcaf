"""The sockets at which the runtime in each process reaches its collector.

At one it makes the start-up handshake: a new process waits there until its uprobes are attached.
At the other it asks for an arena, the shared memory that holds its timers.
"""

import contextlib
import os
import select
import socket
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tausample import runtime
from tausample.daemon.channel import credentials

if TYPE_CHECKING:
    from tausample.sampler.collector.collector import Collector
    from tausample.sampler.processes.tracker import Process
    from tausample.sampler.session.event_loop import EventLoop

_BACKLOG = 4096


def listen(name: str) -> socket.socket:
    """Returns a socket that listens at an abstract name. Raises OSError if the name is taken."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind("\0" + name)
    except OSError:
        listener.close()
        raise
    listener.listen(_BACKLOG)
    return listener


@contextlib.contextmanager
def _caller(
    listener: socket.socket, collector: "Collector"
) -> "Iterator[tuple[socket.socket, Process | None]]":
    """Gives the next connection, and its process if that is a profiled one.

    The connection is shut down at the end of the block, which lets the process go on.
    """
    connection, _ = listener.accept()
    with connection:
        collector.take_batch()  # the caller's fork or exec is in the rings by now
        yield connection, collector.processes.by_pid.get(credentials(connection)[0])
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


class RuntimeSockets:
    """One collector's two listening sockets. `name` is what goes into the runtime's Address."""

    def __init__(self) -> None:
        self.name = f"tausample-{os.urandom(12).hex()}"
        self._handshakes = listen(self.name)
        self._arena_requests = listen(self.name + runtime.ARENA_SOCKET)
        self._answering = contextlib.ExitStack()

    def serve(
        self,
        collector: "Collector",
        loop: "EventLoop",
        after_handshake: "Callable[[Process], None]" = lambda _: None,
    ) -> None:
        """Has `loop` answer both sockets. The process still waits during `after_handshake`."""
        # Not at the top, because the supervisor makes the sockets, and must stay small.
        from tausample.sampler.session.arena_requests import ArenaRequests

        def answer_handshake() -> None:
            with _caller(self._handshakes, collector) as (connection, process):
                if process:
                    hang_up = select.poll()
                    hang_up.register(connection, select.POLLIN)
                    collector.answer_handshake(process, lambda: not hang_up.poll(0))
                    after_handshake(process)

        # A caller learns the pid of whoever has listened last, and watches that process for life.
        self._arena_requests.listen(_BACKLOG)
        self._answering.callback(ArenaRequests(self._arena_requests, collector, loop).close)
        if collector.requests.waits_for_probes:
            loop.watch(self._handshakes.fileno(), answer_handshake)
        else:
            self._handshakes.close()  # with nobody listening, a new process does not wait

    def close(self) -> None:
        self._answering.close()
        self._arena_requests.close()
        self._handshakes.close()
