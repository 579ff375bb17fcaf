"""The `bpf` backend for a user without privilege: each call goes to the daemon's core."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tausample.bpf import events, io_names, layouts
from tausample.bpf.hit_costs import HitCosts
from tausample.bpf.request import Request
from tausample.bpf.unwind_maps import LoadedTable, WalkableMapping
from tausample.daemon import protocol
from tausample.daemon.connection import Connection, LostError
from tausample.errors import TausampleError
from tausample.tables import Array, Table

T = TypeVar("T")


class _Line:
    """Once the daemon is lost every call gives its stand-in, so that the recording can be ended."""

    def __init__(self) -> None:
        self.connection = Connection()
        self.failure: str | None = None

    def ask(self, message: protocol.Message, kind: Any, stand_in: T, fds: Sequence[int] = ()) -> T:
        if self.failure:
            return stand_in
        try:
            answer: T = self.connection.ask(message, kind, fds)
            return answer
        except TausampleError as error:
            if isinstance(message, protocol.Adopt) and not isinstance(error, LostError):
                raise
            self.failure = error.cause
            return stand_in

    def tell(self, message: protocol.Message, fds: Sequence[int] = ()) -> None:
        self.ask(message, None, None, fds)


class _UnwindMaps:
    def __init__(self, line: _Line) -> None:
        self._line = line

    def load(self, rows: Array, rules: Array) -> LoadedTable | None:
        if rows.nbytes + rules.nbytes > protocol.MOST_BYTES - protocol.MOST_BYTES_AT_FIRST:
            return None
        message = protocol.LoadTable(rows.tobytes(), rules.tobytes())
        return self._line.ask(message, LoadedTable | None, None)

    def hint(self, table: LoadedTable, address: int, is_for_stretch: bool, rule: bytes) -> None:
        self._line.tell(protocol.Hint(table, address, is_for_stretch, rule))

    def publish(self, image: int, generation: int, mappings: Sequence[WalkableMapping]) -> None:
        self._line.tell(protocol.Publish(image, generation, [*mappings[: layouts.MAX_MAPPINGS]]))

    def drop(self, image: int) -> None:
        self._line.tell(protocol.DropImage(image))


class _Uprobes:
    def __init__(self, line: _Line, has_multi: bool) -> None:
        self._line, self.has_multi = line, has_multi
        self._files: dict[int, int] = {}  # the daemon's numbers, by our descriptors

    def add_sites(self, sites: Array) -> Array | None:
        stand_in = np.zeros(len(sites), np.int64)
        return self._line.ask(protocol.AddSites(sites.tobytes()), Array | None, stand_in)

    def change_site(self, index: int, site: Array) -> None:
        self._line.tell(protocol.ChangeSite(index, site.tobytes()))

    def attach(self, pid: int, tid: int, file_fd: int, probes: Array) -> list[int]:
        if file_fd not in self._files:
            self._files[file_fd] = self._line.ask(protocol.AddFile(), int, 0, [file_fd])
        message = protocol.Attach(pid, tid, self._files[file_fd], probes.tobytes())
        return self._line.ask(message, list[int], [])

    def remove_sites(self, pid: int, file_fd: int, sites: list[int]) -> None:
        if file_fd in self._files:
            self._line.tell(protocol.RemoveSites(pid, self._files[file_fd], sites))

    def detach(self, pid: int, file_fd: int) -> None:
        if file_fd in self._files:
            self._line.tell(protocol.Detach(pid, self._files[file_fd]))

    def wait_until_detached(self) -> None:
        self._line.tell(protocol.AwaitDetaching())

    def hit_costs(self) -> HitCosts:
        return self._line.ask(protocol.MeasureHits(), HitCosts, HitCosts(0, 0))


class _IoRows:
    def __init__(self, line: _Line) -> None:
        self._line = line
        self.names: dict[int, io_names.Name] = {}

    def read_growth(self) -> dict[str, Table]:
        found = self._line.ask(protocol.ReadIo(), protocol.IoGrowth, protocol.IoGrowth({}, {}))
        self.names |= found.new_names
        return found.growth


@contextlib.contextmanager
def _held(pid: int) -> Iterator[list[int]]:
    pidfd = os.pidfd_open(pid)
    try:
        yield [pidfd]
    finally:
        os.close(pidfd)


class RemoteCore:
    name, is_served = "bpf", True
    slots_fd: int | None

    def __init__(self, cpus: Sequence[int], request: Request, pid: int) -> None:
        line = self._line = _Line()
        try:
            with _held(pid or os.getpid()) as fds:  # a job has no first process
                message = protocol.Open(protocol.VERSION, list(cpus), request)
                opened: protocol.Opened = line.connection.ask(message, protocol.Opened, fds)
            if request.traces and not opened.traces:
                raise TausampleError(
                    "The daemon is too old for --trace.", "Ask the administrator to upgrade it."
                )
            self._rings, self.slots_fd = map(os.dup, line.connection.channel.fds)
        except (TausampleError, OSError) as error:
            line.connection.close()
            if isinstance(error, TausampleError):
                raise
            raise TausampleError(f"The daemon cannot record: {error.strerror}.") from error
        self.kernel_choice = opened.kernel_choice
        self.unwind_maps = _UnwindMaps(line) if request.period else None
        self.uprobes = _Uprobes(line, opened.has_multi) if request.with_probes else None
        self.io = _IoRows(line) if request.tracks_io else None
        self.has_members, self._tells_news = False, opened.tells_news
        self._no_samples = np.zeros(0, layouts.sample_with(len(request.counters)))
        self._losses = protocol.Losses({}, [])

    @property
    def failure(self) -> str | None:
        return self._line.failure

    @property
    def wake_fds(self) -> list[int]:
        """The socket stirs by itself only when the daemon goes."""
        return [self._rings, self._line.connection.channel.connection.fileno()]

    def configure_timers(self, begin: int, starts_paused: bool, by_call_site: bool) -> None:
        self._line.tell(protocol.Configure(begin, starts_paused, by_call_site))

    def adopt(self, pid: int) -> None:
        with contextlib.suppress(ProcessLookupError), _held(pid) as fds:
            self._line.tell(protocol.Adopt(), fds)
        if self.failure:
            raise TausampleError("The daemon has stopped.", "Ask the administrator.")

    def set_traced(self, thread: int, is_traced: bool) -> None:
        self._line.tell(protocol.SetTraced(thread, is_traced))

    def stop_tracing(self) -> None:
        self._line.tell(protocol.StopTracing())

    def has_news(self) -> bool:
        return not self._tells_news or self._line.ask(protocol.HasNews(), bool, True)

    def drain(self) -> events.Batch:
        drained: protocol.Drained | None = self._line.ask(protocol.Drain(), protocol.Drained, None)
        if drained is None:
            return events.Batch(time.monotonic_ns(), [], self._no_samples, {}, {})
        self.has_members = drained.has_members
        return drained.as_batch()

    def read_totals(self) -> tuple[Table, Table]:
        return self._line.ask(protocol.ReadTotals(), tuple[Table, Table], ({}, {}))

    def counts_of(self, thread: int) -> Array:
        zeros = np.zeros(layouts.MAX_COUNTERS, np.int64)
        return self._line.ask(protocol.ReadCounts(thread), Array, zeros)

    @property
    def estimated_counters(self) -> list[int]:
        """As of the last call of `counters`."""
        return self._losses.estimated_counters

    def stop(self) -> None:
        self._line.tell(protocol.Stop())

    def counters(self) -> dict[str, int]:
        self._losses = self._line.ask(protocol.ReadLosses(), protocol.Losses, self._losses)
        return self._losses.counters

    def close(self) -> None:
        for fd in (self._rings, self.slots_fd or -1):
            os.close(fd)
        self._line.tell(protocol.Close())
        self._line.connection.close()
