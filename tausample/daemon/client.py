"""The BPF backend for a user without privilege: each call is a request to the daemon."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tausample.backend import events, records
from tausample.backend.interface import ContextSlots, FeatureDeltas
from tausample.backend.python_maps import PythonProgram
from tausample.backend.request import Request
from tausample.backend.unwind_maps import LoadedTable, WalkableMapping
from tausample.backend.uprobes import HitCosts
from tausample.bpf import layouts
from tausample.bpf.slots import MAX_SLOTS
from tausample.columns.tables import Array, Table
from tausample.daemon import protocol
from tausample.daemon.connection import Connection, LostError
from tausample.errors import TausampleError
from tausample.linux import special_files

T = TypeVar("T")


class _Rpc:
    """The channel for remote calls.

    Once the daemon is lost, every call returns its fallback value, so that the collector can still
    end the recording in good order.
    """

    def __init__(self) -> None:
        self.connection = Connection()
        self.failure: str | None = None

    def ask(self, message: protocol.Message, kind: Any, fallback: T, fds: Sequence[int] = ()) -> T:
        """Returns the reply, as the type `kind`.

        Any refusal but Adopt's counts as a failure. An OSError, which is how the daemon refuses a
        probe, is raised.
        """
        if self.failure:
            return fallback
        try:
            answer: T = self.connection.ask(message, kind, fds)
            return answer
        except TausampleError as error:
            if isinstance(message, protocol.Adopt) and not isinstance(error, LostError):
                raise
            self.failure = error.cause
            return fallback

    def tell(self, message: protocol.Message, fds: Sequence[int] = ()) -> None:
        """Makes a call that has no result."""
        self.ask(message, None, None, fds)


class _UnwindMaps:
    """`UnwindMaps` through the daemon."""

    def __init__(self, rpc: _Rpc) -> None:
        self._rpc = rpc

    def load(self, rows: Array, rules: Array) -> LoadedTable | None:
        if rows.nbytes + rules.nbytes > protocol.MOST_BYTES - protocol.MOST_BYTES_AT_FIRST:
            return None
        message = protocol.LoadTable(rows.tobytes(), rules.tobytes())
        return self._rpc.ask(message, LoadedTable | None, None)

    def hint(self, table: LoadedTable, address: int, is_for_stretch: bool, rule: bytes) -> None:
        self._rpc.tell(protocol.Hint(table, address, is_for_stretch, rule))

    def publish(self, image: int, generation: int, mappings: Sequence[WalkableMapping]) -> None:
        self._rpc.tell(protocol.Publish(image, generation, [*mappings[: layouts.MAX_MAPPINGS]]))

    def drop(self, image: int) -> None:
        self._rpc.tell(protocol.DropImage(image))


class _PythonMaps:
    """`PythonMaps` through the daemon."""

    def __init__(self, rpc: _Rpc) -> None:
        self._rpc = rpc

    def publish(self, image: int, interpreter: bytes, code_start: int, code_end: int) -> None:
        self._rpc.tell(protocol.PublishPython(image, interpreter, code_start, code_end))

    def expect(self, program: PythonProgram) -> None:
        self._rpc.tell(protocol.ExpectPython(*program))

    def drop(self, image: int) -> None:
        self._rpc.tell(protocol.DropPython(image))

    def send_again(self) -> None:
        self._rpc.tell(protocol.SendPythonAgain())


class _Uprobes:
    """`Uprobes` through the daemon."""

    def __init__(self, rpc: _Rpc, opened: protocol.Opened, request: Request) -> None:
        self._rpc, self.has_multi = rpc, opened.has_multi
        self.most_system_sites: int | None = opened.most_system_sites
        self._has_library_programs = request.probes_libraries
        self._files: dict[int, int] = {}  # the daemon's numbers, by our descriptors

    def load_for_libraries(self) -> None:
        if self._has_library_programs:
            return
        self.has_multi = self._rpc.ask(protocol.LoadForLibraries(), bool, False)
        self._has_library_programs = True

    def add_sites(self, sites: Array) -> Array | None:
        fallback = np.zeros(len(sites), np.int64)
        return self._rpc.ask(protocol.AddSites(sites.tobytes()), Array | None, fallback)

    def change_site(self, index: int, site: Array) -> None:
        self._rpc.tell(protocol.ChangeSite(index, site.tobytes()))

    def attach(self, pid: int, tid: int, file_fd: int, probes: Array) -> list[int]:
        if file_fd not in self._files:
            self._files[file_fd] = self._rpc.ask(protocol.AddFile(), int, 0, [file_fd])
        message = protocol.Attach(pid, tid, self._files[file_fd], probes.tobytes())
        return self._rpc.ask(message, list[int], [])

    def remove_sites(self, pid: int, file_fd: int, sites: list[int]) -> None:
        if file_fd in self._files:
            self._rpc.tell(protocol.RemoveSites(pid, self._files[file_fd], sites))

    def detach(self, pid: int, file_fd: int) -> None:
        if file_fd in self._files:
            self._rpc.tell(protocol.Detach(pid, self._files[file_fd]))

    def wait_until_detached(self) -> None:
        self._rpc.tell(protocol.AwaitDetaching())

    def hit_costs(self) -> HitCosts:
        return self._rpc.ask(protocol.MeasureHits(), HitCosts, HitCosts(0, 0))


@contextlib.contextmanager
def _pidfd_for(pid: int) -> Iterator[list[int]]:
    """Gives a list with one pidfd, to send along with a request."""
    pidfd = special_files.pidfd_open(pid)
    try:
        yield [pidfd]
    finally:
        os.close(pidfd)


class DaemonBackend:
    """The `Backend` and `BpfServices` of a BpfBackend that lives in the daemon."""

    name = "bpf"
    through_daemon = True
    reports_contexts = True

    def __init__(self, cpus: Sequence[int], request: Request, pid: int) -> None:
        rpc = self._rpc = _Rpc()
        try:
            with _pidfd_for(pid or os.getpid()) as fds:  # a job has no first process
                message = protocol.Open(protocol.VERSION, list(cpus), request)
                opened: protocol.Opened = rpc.connection.ask(message, protocol.Opened, fds)
            self._rings, slots_fd = map(os.dup, rpc.connection.channel.fds)
        except (TausampleError, OSError) as error:
            rpc.connection.close()
            if isinstance(error, TausampleError):
                raise
            raise TausampleError(f"The daemon cannot record: {error.strerror}.") from error
        self.context_slots = ContextSlots(slots_fd, MAX_SLOTS)
        self.kernel_choice = opened.kernel_choice
        self.unwind_maps = _UnwindMaps(rpc) if request.period else None
        self.python_maps = _PythonMaps(rpc)
        self.uprobes = _Uprobes(rpc, opened, request) if request.may_probe else None
        self.has_traced_tasks = False
        self._no_samples = np.zeros(0, records.sample_with(len(request.counters)))
        self._losses = protocol.Losses({}, [])

    @property
    def bpf(self) -> "DaemonBackend":
        return self

    @property
    def failure(self) -> str | None:
        return self._rpc.failure

    @property
    def wake_fds(self) -> list[int]:
        """The daemon's rings, and its socket, which becomes readable unasked only when it dies."""
        return [self._rings, self._rpc.connection.channel.connection.fileno()]

    def configure_timers(self, begin: int, starts_paused: bool, by_call_site: bool) -> None:
        self._rpc.tell(protocol.Configure(begin, starts_paused, by_call_site))

    def adopt(self, pid: int) -> None:
        with contextlib.suppress(ProcessLookupError), _pidfd_for(pid) as fds:
            self._rpc.tell(protocol.Adopt(), fds)
        if self.failure:
            raise TausampleError("The daemon has stopped.", "Ask the administrator.")

    def set_traced(self, thread: int, is_traced: bool) -> None:
        self._rpc.tell(protocol.SetTraced(thread, is_traced))

    def stop_tracing(self) -> None:
        self._rpc.tell(protocol.StopTracing())

    def has_pending_events(self) -> bool:
        return self._rpc.ask(protocol.HasPendingEvents(), bool, True)

    def drain(self) -> events.Batch:
        drained: protocol.Drained | None = self._rpc.ask(protocol.Drain(), protocol.Drained, None)
        if drained is None:
            return events.Batch(time.monotonic_ns(), [], self._no_samples, {}, {})
        self.has_traced_tasks = drained.has_traced_tasks
        return drained.as_batch()

    def read_totals(self) -> tuple[Table, Table]:
        return self._rpc.ask(protocol.ReadTotals(), tuple[Table, Table], ({}, {}))

    def read_feature(self, name: str) -> FeatureDeltas:
        return self._rpc.ask(protocol.ReadFeature(name), FeatureDeltas, FeatureDeltas({}, {}))

    def counts_of(self, thread: int) -> Array:
        zeros = np.zeros(records.MAX_COUNTERS, np.int64)
        return self._rpc.ask(protocol.ReadCounts(thread), Array, zeros)

    @property
    def estimated_counters(self) -> list[int]:
        return self._losses.estimated_counters

    def stop(self) -> None:
        self._rpc.tell(protocol.Stop())

    def losses(self) -> dict[str, int]:
        self._losses = self._rpc.ask(protocol.ReadLosses(), protocol.Losses, self._losses)
        return self._losses.counts

    def close(self) -> None:
        for fd in (self._rings, self.context_slots.fd):
            os.close(fd)
        self._rpc.tell(protocol.Close())
        self._rpc.connection.close()
