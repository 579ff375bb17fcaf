"""Symbolizes binaries in a few worker processes.

A damaged file can crash or stall the DWARF reader, and a large one takes seconds. Neither may
hold up the collector or cost it the recording. A worker takes one binary after another, because a
fork costs more than reading most of the dozens that an MPI job touches.
"""

import contextlib
import ctypes
import gc
import json
import math
import mmap
import os
import resource
import select
import signal
import struct
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from tausample.catalog import binaries
from tausample.catalog.notes import Note
from tausample.linux import special_files
from tausample.pieces import Piece
from tausample.scopes import Scope
from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files import debuginfod
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.elf.file import ElfError
from tausample.symbolize.names import hot_code, resolver

# A reader may use this much, and more for each megabyte of the binary and its debug file.
_SECONDS, _SECONDS_PER_MEGABYTE = 20, 2
_MEMORY, _MEMORY_PER_MEGABYTE = 1 << 30, 64 << 20
_MOST_WORKERS = 8
# The queue of a round is a pipe of its requests' indices. Any pipe has room for this many.
_INDEX = struct.Struct("H")
_MOST_IN_A_ROUND = select.PIPE_BUF // _INDEX.size
_PR_SET_PDEATHSIG = 1

Task = Callable[[Binary], dict[int, list[Scope]]]


@dataclass(frozen=True)
class Request:
    """The addresses to symbolize in one binary. `module` is the caller's id for the binary."""

    module: int
    path: str
    fd: int
    addresses: Sequence[int]
    search: DebugSearch
    with_lines: bool = True
    task: Task | None = None  # in place of symbolizing the addresses
    binary: Binary | None = None  # if the caller has it, with the tables that it has read
    heat: hot_code.Heat | None = None  # if the hot code is wanted too


@dataclass
class Result:
    """The answer to a Request: the scopes of each address, and what was wrong with the binary."""

    module: int
    scopes: dict[int, list[Scope]] = field(default_factory=dict)
    problems: list[Note] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)


@contextlib.contextmanager
def _within_limits(binary: Binary) -> Iterator[None]:
    """Limits the CPU time and the memory that the block may add to this process's."""
    megabytes = sum(file.size for file in binary.files) >> 20
    seconds = math.ceil(time.process_time())
    memory = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    with contextlib.ExitStack() as restoring:
        for kind, limit in (
            (resource.RLIMIT_CPU, seconds + _SECONDS + _SECONDS_PER_MEGABYTE * megabytes),
            (resource.RLIMIT_AS, memory + _MEMORY + _MEMORY_PER_MEGABYTE * megabytes),
        ):
            soft, hard = resource.getrlimit(kind)
            restoring.callback(resource.setrlimit, kind, (soft, hard))
            with contextlib.suppress(ValueError):  # the hard limit is lower already
                resource.setrlimit(kind, (limit, hard))
        yield


def _binary_of(request: Request) -> Binary:
    if request.binary and not debuginfod.has_servers():  # the caller's never downloads
        return request.binary
    return Binary(request.fd, request.path, replace(request.search, may_download=True))


def _answer(request: Request) -> Result:
    try:
        binary = _binary_of(request)
        with contextlib.closing(binary), _within_limits(binary):
            if request.task and request.with_lines:
                return Result(request.module, request.task(binary), binary.problems)
            with resolver.opened(binary, request.with_lines) as names:
                scopes = names.resolve(request.addresses)
                pieces = hot_code.pieces(binary, names, request.heat) if request.heat else []
            return Result(request.module, scopes, binary.problems, pieces)
    except ElfError as error:
        return Result(request.module, problems=[error.problem])
    except OSError as error:
        return Result(request.module, problems=[binaries.UNREADABLE(reason=error.strerror)])


def _end_with(parent: int) -> None:
    """Has this worker killed when its parent ends.

    It holds all of a collector's descriptors, and so would keep its probes and sockets open.
    """
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def _become_worker(parent: int) -> None:
    _end_with(parent)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGXCPU, signal.SIG_DFL)  # which enforces the limit on CPU time
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGXCPU])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not os.environ.get("TAUSAMPLE_DEBUG"):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.nice(5)
    gc.freeze()  # collecting would touch, and so copy, all of the parent's pages


def _serve(requests: Sequence[Request], queue_fd: int, output_fd: int) -> None:
    """Answers requests until the queue is empty. Each answer is a line of JSON."""
    with open(output_fd, "w") as output:
        while taken := os.read(queue_fd, _INDEX.size):
            (index,) = _INDEX.unpack(taken)
            found = _answer(requests[index])
            problems = [(each.code, each.values) for each in found.problems]
            answer = index, list(found.scopes.items()), problems, msgspec.to_builtins(found.pieces)
            print(json.dumps(answer), file=output, flush=True)
            gc.collect()  # a binary's caches form cycles


class _Worker:
    """A forked process that answers those of `requests` that it takes from a queue."""

    def __init__(self, requests: Sequence[Request], queue_fd: int) -> None:
        self._requests = requests
        self._output, self._bytes_read = special_files.memfd_create("tausample-names"), 0
        # The pipe closes when the worker ends, which poll can wait for on any kernel.
        self.ended_fd, held_by_worker = os.pipe()
        parent, self._pid = os.getpid(), os.fork()
        if self._pid:
            os.close(held_by_worker)
            return
        try:
            _become_worker(parent)
            _serve(requests, queue_fd, self._output)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def new_results(self) -> dict[int, Result]:
        """Returns the results that it has finished since the last call, by index."""
        size = os.fstat(self._output).st_size - self._bytes_read
        *lines, _unfinished = os.pread(self._output, size, self._bytes_read).split(b"\n")
        self._bytes_read += sum(len(line) + 1 for line in lines)
        return {
            index: Result(
                self._requests[index].module,
                {address: [Scope(*scope) for scope in chain] for address, chain in named},
                [Note(code, values) for code, values in problems],
                msgspec.convert(pieces, list[Piece]),
            )
            for index, named, problems, pieces in map(json.loads, lines)
        }

    def close(self) -> None:
        """Kills it, unless it has ended."""
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self.ended_fd)
        os.close(self._output)


class _Round:
    """Workers that try each of some requests once. One that dies is replaced."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._requests = requests
        self.unanswered = dict(enumerate(requests))
        self._workers: dict[int, _Worker] = {}
        self._most_workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
        self._forks_left = len(requests)  # in case workers die before they take a request
        self._queue_fd, filling = os.pipe()
        os.write(filling, b"".join(map(_INDEX.pack, range(len(requests)))))
        os.close(filling)

    @property
    def _needs_a_worker(self) -> bool:
        poller = select.poll()
        poller.register(self._queue_fd)
        has_queue = any(events & select.POLLIN for _, events in poller.poll(0))
        return has_queue and self._forks_left > 0 and len(self._workers) < self._most_workers

    @property
    def is_over(self) -> bool:
        return not (self._workers or self._needs_a_worker)

    def advance(self, timeout: float) -> list[tuple[Request, Result]]:
        """Waits up to `timeout` seconds for a worker to end. Returns what has been answered."""
        while self._needs_a_worker:
            worker = _Worker(self._requests, self._queue_fd)
            self._workers[worker.ended_fd] = worker
            self._forks_left -= 1
        poller = select.poll()
        for fd in self._workers:
            poller.register(fd)
        ended = poller.poll(timeout * 1000 if self._workers else 0)
        answered = [
            (self.unanswered.pop(index), result)
            for worker in self._workers.values()
            for index, result in worker.new_results().items()
        ]
        for fd, _ in ended:
            self._workers.pop(fd).close()
        return answered

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
        os.close(self._queue_fd)


def _place_in_queue(request: Request) -> tuple[bool, int]:
    """The largest go first, but a binary with its own DWARF never waits behind a download."""
    binary = request.binary
    may_download = debuginfod.has_servers() and not (binary and binary.elf.section(".debug_info"))
    return may_download, -len(request.addresses)


class Batch:
    """Works through some requests. One whose worker dies is tried again without DWARF."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._waiting = sorted(requests, key=_place_in_queue)
        self._round: _Round | None = None
        debuginfod.share_with_forks()
        self.total = len(requests)
        self.results: list[Result] = []

    def advance(self, timeout: float = 0) -> bool:
        """Starts workers and collects their results, for up to `timeout` seconds.

        Returns whether all is done.
        """
        if not self._round:
            if not self._waiting:
                return True
            self._round = _Round(self._waiting[:_MOST_IN_A_ROUND])
            del self._waiting[:_MOST_IN_A_ROUND]
        for request, result in self._round.advance(timeout):
            self._keep(request, result)
        if self._round.is_over:
            over, self._round = self._round, None
            over.close()
            for request in over.unanswered.values():
                if request.with_lines:
                    self._waiting.append(replace(request, with_lines=False))
                else:
                    self._keep(request, Result(request.module, problems=[binaries.READER_FAILED()]))
        return not self._waiting and not self._round

    def _keep(self, request: Request, result: Result) -> None:
        if not request.with_lines:
            result.problems.append(binaries.DWARF_READER_FAILED())
        self.results.append(result)

    def finish(self, show_progress: Callable[[str, float], None] | None = None) -> list[Result]:
        """Waits for all results. `show_progress` gets the present step and the seconds spent."""
        started = time.monotonic()
        try:
            while not self.advance(0.25):
                if show_progress:
                    step = f"naming addresses: {len(self.results)} of {self.total} binaries done"
                    show_progress(step, time.monotonic() - started)
        finally:
            self.cancel()
        return self.results

    def cancel(self) -> None:
        """Drops the waiting requests, and kills the workers."""
        self._waiting.clear()
        running, self._round = self._round, None
        if running:
            running.close()
