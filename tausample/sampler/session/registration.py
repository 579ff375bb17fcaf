"""The ranks that register with a node's collector: taking their calls, and adopting them."""

import contextlib
import functools
import os
import select
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tausample import runtime
from tausample.catalog import session as notes
from tausample.errors import TausampleError
from tausample.sampler.cluster import rendezvous
from tausample.sampler.cluster.node_registry import NodeRegistry
from tausample.sampler.cluster.rendezvous import LINGER_SECONDS, Job
from tausample.sampler.collector.collector import Collector
from tausample.sampler.processes.tracker import Process
from tausample.sampler.session.event_loop import EventLoop
from tausample.sampler.session.runtime_sockets import RuntimeSockets
from tausample.sampler.system import descriptors, yama

# A rank speaks as soon as it has connected, but may have to wait for a CPU.
_REQUEST_SECONDS = 5


def _is_ready(connection: socket.socket, events: int) -> bool:
    poller = select.poll()
    poller.register(connection, events)
    return bool(poller.poll(0))


class Caller(NamedTuple):
    """A rank that waits at the rendezvous socket, with its program and its options' digest."""

    connection: socket.socket
    pid: int
    path: str
    options: str
    rank_to_claim: int | None

    def answer(self, **message: object) -> None:
        """Replies and hangs up. With no address, the rank runs unrecorded."""
        with self.connection, contextlib.suppress(OSError):
            rendezvous.send(self.connection, **message)

    @property
    def has_hung_up(self) -> bool:
        return _is_ready(self.connection, select.POLLHUP)


def _read_request(connection: socket.socket) -> Caller | None:
    connection.settimeout(_REQUEST_SECONDS)
    with contextlib.suppress(OSError, KeyError):
        pid = rendezvous.trusted_peer(connection)
        if pid is not None and (request := rendezvous.receive(connection)):
            rank = request.get("rank")
            return Caller(
                connection=connection,
                pid=pid,
                path=str(request["path"]),
                options=str(request["options"]),
                rank_to_claim=rank if isinstance(rank, int) else None,
            )
    connection.close()
    return None


def callers(listener: socket.socket) -> Iterator[Caller]:
    """Yields the ranks that connect, until none has come for LINGER_SECONDS."""
    give_up = time.monotonic() + LINGER_SECONDS
    with contextlib.suppress(TimeoutError):
        while (left := give_up - time.monotonic()) > 0:
            listener.settimeout(left)
            if caller := _read_request(listener.accept()[0]):
                yield caller
                give_up = time.monotonic() + LINGER_SECONDS


class Calls:
    """Takes the calls at the rendezvous socket from within a loop, which no caller can hold up.

    All who wait are handed on together. Ranks that have started may poll for the rest, and on an
    oversubscribed node that makes each batch of the loop slower than the one before.
    """

    def __init__(
        self, listener: socket.socket, loop: EventLoop, on_callers: Callable[[list[Caller]], None]
    ) -> None:
        self._listener, self._loop, self._on_callers = listener, loop, on_callers
        self._silent: set[socket.socket] = set()
        listener.setblocking(False)
        loop.watch(listener.fileno(), self._take_calls)

    def _take_calls(self) -> None:
        while group := list(self._speaking()):
            self._on_callers(group)

    def _speaking(self) -> Iterator[Caller]:
        """Yields the queue's next callers whose requests have come, and has the others watched."""
        for _ in range(descriptors.most_connections()):
            try:
                connection, _ = self._listener.accept()
            except OSError:  # there is none, or no descriptor for it yet
                return
            if rendezvous.trusted_peer(connection) is None:
                connection.close()
            elif not _is_ready(connection, select.POLLIN):
                self._silent.add(connection)
                self._loop.watch(connection.fileno(), functools.partial(self._read, connection))
            elif caller := _read_request(connection):
                yield caller

    def _read(self, connection: socket.socket) -> None:
        self._silent.remove(connection)
        self._loop.forget(connection.fileno())
        if caller := _read_request(connection):
            self._on_callers([caller])

    def close(self) -> None:
        """Hangs up on the ranks that have not been answered. They start another collector."""
        while self._silent:
            self._silent.pop().close()
        self._listener.close()


class Ranks:
    """The ranks that have registered with this collector."""

    def __init__(
        self, job: Job, collector: Collector, libraries: list[Path], nodes: NodeRegistry
    ) -> None:
        self._job, self._collector, self._nodes = job, collector, nodes
        self._libraries = list(map(str, libraries))
        self.sockets = RuntimeSockets()
        self._address = runtime.Address(
            name=self.sockets.name, host=socket.gethostname(), launcher_file=job.launcher_file
        )
        collector.processes.set_address(self._address)
        self._options = job.options_digest
        self._living: set[Process] = set()
        self._daemons: set[str] = set()
        self._claimed_ahead = job.rank_to_claim  # when the recording was joined
        self._has_symbolized = False
        self.count, self.last_came = 0, time.monotonic()
        self.on_first_end: Callable[[], None] | None = None

    def _adopt(self, pids: list[int]) -> None:
        collector, processes = self._collector, self._collector.processes
        collector.take_batch()  # a caller may be the child of a process that is followed already
        with contextlib.ExitStack() as held:
            for pid in pids:
                if pid not in processes.by_pid and pid:  # 0 is in a PID namespace out of our view
                    held.enter_context(processes.expecting_held(pid))
                    try:
                        collector.backend.adopt(pid)
                    except (TausampleError, OSError) as error:
                        self._follow_without_backend(pid, error)
            collector.take_batch()

    def _follow_without_backend(self, pid: int, error: Exception) -> None:
        collector = self._collector
        collector.take_batch()
        if pid not in collector.processes.by_pid:
            collector.polled.adopt(pid)
        collector.note(notes.RANKS_NOT_SAMPLED(host=self._address.host, error=str(error)))

    def _claim(self, rank: int | None) -> bool:
        if rank == self._claimed_ahead:
            self._claimed_ahead = None
            return True
        return rank is None or self._nodes.claim_rank(rank)

    def register(self, callers: list[Caller]) -> None:
        """Adopts some ranks, attaches their probes, and tells each how to start its program."""
        admitted = []
        for caller in callers:
            if self._claim(caller.rank_to_claim):
                admitted.append(caller)
            else:
                caller.answer(is_taken=True)
        waiting = [caller.pid for caller in admitted if not caller.has_hung_up]
        self._adopt(waiting)
        by_pid = self._collector.processes.by_pid
        for caller in admitted:
            self._start(caller, by_pid.get(caller.pid) if caller.pid in waiting else None)

    def _start(self, caller: Caller, process: Process | None) -> None:
        self.count += process not in self._living
        self.last_came = time.monotonic()
        if process is None:
            cause = "It has ended or gone on, or is in a PID namespace out of the collector's view."
            self._collector.note(notes.RANK_NOT_RECORDED(host=self._address.host, error=cause))
            caller.answer()
            return
        self._living.add(process)
        self._collector.processes.describe_joined(process, caller.path)
        if not self._job.step:  # orted forks, and leaves its child to go on
            self._daemons.add(os.path.realpath(caller.path))
        if caller.options != self._options:
            self._collector.note(notes.OPTIONS_DIFFER())
        if caller.pid not in self._collector.polled:
            self._collector.probe_before_exec(process, caller.path)
        address = self._address._replace(pid=str(caller.pid))
        caller.answer(
            address=address if address.launcher_file else address[:1],
            libraries=self._libraries,
            requests=self._collector.requests,
            ptracer=None if self._collector.backend.bpf else yama.ptracer_for(caller.pid),
        )

    @property
    def have_started_mpi(self) -> bool:
        """If so, all ranks of the job have come by the time that one ends: MPI waits for them."""
        return any(each.mpi_since is not None for each in self._collector.processes.records())

    def _is_one_due(self) -> bool:
        most, step = self._job.most_callers, self._job.step
        if (most and self.count >= most) or time.monotonic() > self.last_came + LINGER_SECONDS:
            return False
        return not step or bool(step.local_size) or not self.have_started_mpi

    def why_all_have_ended(self) -> str | None:
        """Returns a reason to stop, once the ranks have ended and no other is due."""
        ended = {process for process in self._living if not process.live_threads}
        self._living -= ended
        if ended and (on_first_end := self.on_first_end):
            self.on_first_end = None
            on_first_end()
        if self._daemons:
            running = self._collector.processes.by_pid.values()
            if any(each.record.executable in self._daemons for each in running):
                return None
        if ended and self._living and not self._has_symbolized:
            # If a rank has crashed, Open MPI ends the job in a second or two and waits for nobody.
            self._has_symbolized = True
            self._collector.start_symbolization()
        return None if self._living or self._is_one_due() else "the ranks ended"
