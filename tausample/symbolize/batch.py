"""Resolves binaries in child processes, a few at a time.

A damaged file can crash or stall the DWARF reader, and a large one takes seconds. Neither may hold
up the collector or cost it the recording.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import mmap
import os
import resource
import select
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tausample.scopes import Scope
from tausample.symbolize import resolver
from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files import DebugSearch
from tausample.symbolize.elf import ElfError

# A reader may use this much, and more for each megabyte of the binary and its debug file.
_SECONDS, _SECONDS_PER_MEGABYTE = 20, 2
_MEMORY, _MEMORY_PER_MEGABYTE = 1 << 30, 64 << 20
_MOST_CHILDREN = 8
_PR_SET_PDEATHSIG = 1

Task = Callable[[Binary], dict[int, list[Scope]]]


@dataclass(frozen=True)
class Request:
    module: int
    path: str
    fd: int
    addresses: Sequence[int]
    search: DebugSearch
    with_lines: bool = True
    task: Task | None = None  # in place of naming the addresses


@dataclass
class Result:
    module: int
    scopes: dict[int, list[Scope]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def _limit_resources(binary: Binary) -> None:
    megabytes = sum(file.size for file in binary.files) >> 20
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    for kind, limit in (
        (resource.RLIMIT_CPU, _SECONDS + _SECONDS_PER_MEGABYTE * megabytes),
        (resource.RLIMIT_AS, in_use + _MEMORY + _MEMORY_PER_MEGABYTE * megabytes),
        (resource.RLIMIT_CORE, 0),
    ):
        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(kind, (limit, limit))


def _answer(request: Request) -> tuple[list[tuple[int, list[Scope]]], list[str]]:
    try:
        binary = Binary(request.fd, request.path, replace(request.search, may_download=True))
        _limit_resources(binary)
        if request.task and request.with_lines:
            return list(request.task(binary).items()), binary.problems
        scopes = resolver.resolve(binary, request.addresses, request.with_lines)
        return list(scopes.items()), binary.problems
    except ElfError as error:
        return [], [str(error)]
    except OSError as error:
        return [], [f"it could not be read ({error.strerror})"]


def _end_with(parent: int) -> None:
    """A child holds all of a collector's descriptors, and so its probes and sockets."""
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


class _Child:
    def __init__(self, request: Request) -> None:
        self.request = request
        self._output = os.memfd_create("tausample-names")
        # The pipe closes when the child ends, which poll can wait for on any kernel.
        self.ended_fd, held_by_child = os.pipe()
        parent, self._pid = os.getpid(), os.fork()
        if self._pid:
            os.close(held_by_child)
            return
        try:
            _end_with(parent)
            signal.set_wakeup_fd(-1)
            if not os.environ.get("TAUSAMPLE_DEBUG"):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.nice(5)
            gc.freeze()  # collecting would touch, and so copy, all of the parent's pages
            with open(self._output, "w") as output:
                json.dump(_answer(request), output)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def reap(self, kill: bool = False) -> Result | None:
        """None if the child failed."""
        if kill:
            os.kill(self._pid, signal.SIGKILL)
        _, status = os.waitpid(self._pid, 0)
        os.close(self.ended_fd)
        with open(self._output) as output:
            if status:
                return None
            output.seek(0)
            named, problems = json.load(output)
        scopes = {address: [Scope(*scope) for scope in chain] for address, chain in named}
        return Result(self.request.module, scopes, problems)


class Batch:
    def __init__(self, requests: Sequence[Request]) -> None:
        self._waiting = sorted(requests, key=lambda request: len(request.addresses))
        self._running: dict[int, _Child] = {}
        self._most = min(len(os.sched_getaffinity(0)), _MOST_CHILDREN)
        if len(requests) > self._most:  # once here is cheaper than once in each child
            for name in ("capstone", "symbolic.debuginfo"):
                importlib.import_module(name)
        self.total = len(requests)
        self.results: list[Result] = []

    def advance(self, timeout: float = 0) -> bool:
        """Starts and collects children. True when all is done."""
        while self._waiting and len(self._running) < self._most:
            child = _Child(self._waiting.pop())
            self._running[child.ended_fd] = child
        if not self._running:
            return True
        poller = select.poll()
        for fd in self._running:
            poller.register(fd)
        for fd, _ in poller.poll(timeout * 1000):
            self._collect(self._running.pop(fd))
        return not self._waiting and not self._running

    def _collect(self, child: _Child) -> None:
        request, result = child.request, child.reap()
        if result is None and request.with_lines:
            self._waiting.append(replace(request, with_lines=False))
            return
        result = result or Result(request.module, problems=["it could not be read"])
        if not request.with_lines:
            result.problems.append("its debug information is damaged or too large to read")
        self.results.append(result)

    def finish(self, show_progress: Callable[[str, float], None] | None = None) -> list[Result]:
        """`show_progress` gets what is going on and the seconds spent on it."""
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
        self._waiting.clear()
        while self._running:
            self._running.popitem()[1].reap(kill=True)
