"""Makes and removes uprobes, always for one process at a time."""

import ctypes
import errno
import os
import resource
import struct
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from tausample.bpf import layouts, libbpf, perf_events, syscalls
from tausample.bpf.hit_costs import HitCosts, measure
from tausample.tables import Array

MAX_SITES = 1 << 16
MULTI_ATTACH_TYPE = 48
# What the kernel answers for an instruction that it cannot step over; 524 is its own ENOTSUPP.
_BAD_INSTRUCTION = {524, errno.EOPNOTSUPP, errno.ENOEXEC}
_SEMAPHORE_SHIFT = 32  # uprobe/format/ref_ctr_offset
_SINGLE_TYPE = Path("/sys/bus/event_source/devices/uprobe/type")


def _multi_link(program: int, pid: int, path: bytes, probes: Array, cookies: Array) -> int:
    name = ctypes.create_string_buffer(path)
    columns = [
        np.ascontiguousarray(each) for each in (probes["offset"], probes["semaphore"], cookies)
    ]
    attributes = struct.pack(
        "IIIIQQQQIIi4x",
        *(program, 0, MULTI_ATTACH_TYPE, 0, ctypes.addressof(name)),
        *(*(column.ctypes.data for column in columns), len(probes), 0, pid),
    )
    return syscalls.bpf(syscalls.LINK_CREATE, attributes)


def _single_link(program: int, pid: int, path: bytes, probes: Array, cookies: Array) -> int:
    (offset, semaphore, _), kind = probes[0].item(), int(_SINGLE_TYPE.read_text())
    # Never inherited: that makes the target's fork and pthread_create fail.
    event = perf_events.Attributes(
        semaphore << _SEMAPHORE_SHIFT, type=kind, probe_path=path, config2=offset
    ).open(pid, -1)
    try:
        return syscalls.link_to_event(program, event, int(cookies[0]))
    finally:
        os.close(event)  # the link holds it


class _Link(NamedTuple):
    fd: int
    probes: Array


class Uprobes(Protocol):
    has_multi: bool

    def add_sites(self, sites: Array) -> Array | None:
        """Stores an array of layouts.SITE. Returns their indices, or None if they do not fit."""

    def change_site(self, index: int, site: Array) -> None: ...

    def attach(self, pid: int, tid: int, file_fd: int, probes: Array) -> list[int]:
        """Puts an array of layouts.PROBE into one process. Returns the sites that were refused.

        The kernel finds the process's memory through the live thread `tid`. uprobe_multi takes
        only the main one.
        """

    def remove_sites(self, pid: int, file_fd: int, sites: list[int]) -> None: ...

    def detach(self, pid: int, file_fd: int) -> None:
        """Only begins it."""

    def wait_until_detached(self) -> None: ...

    def hit_costs(self) -> HitCosts:
        """Raises OSError if the kernel refuses uprobes."""


class LocalUprobes:
    def __init__(self, programs: libbpf.Object, multi: str, single: str) -> None:
        self._sites = programs.map("ts_sites")
        self._site_count = self._link_count = 0
        self._multi, self._single = programs.program_fd(multi), programs.program_fd(single)
        self._links: dict[tuple[int, int], list[_Link]] = defaultdict(list)
        self._lock = threading.Lock()  # the daemon detaches from a second thread
        # Closing a link waits for the kernel's grace periods; links closed together share them.
        self._closers = ThreadPoolExecutor(32, "close-uprobes")
        self.before_registering: Callable[[], None] = lambda: None
        self._closing: list[Future[None]] = []
        self.has_multi = self._multi_works()

    def _multi_works(self) -> bool:
        """Tries two requests that must fail, and tells kernels apart by how they do."""

        nothing = np.zeros(1, layouts.PROBE)

        def refusal(pid: int) -> int | None:
            try:
                os.close(_multi_link(self._multi, pid, b"/", nothing, nothing["site"]))
            except OSError as error:
                return error.errno
            return None

        # The change that made the filter cover all threads (46ba0e49b642) also began to reject
        # a negative pid before it looks at the path.
        return refusal(0) == errno.EBADF and refusal(-1) == errno.EINVAL

    def add_sites(self, sites: Array) -> Array | None:
        if self._site_count + len(sites) > MAX_SITES:
            return None
        self._sites.write(self._site_count, sites.tobytes(), layouts.SITE.itemsize)
        self._site_count += len(sites)
        return np.arange(self._site_count - len(sites), self._site_count)

    def change_site(self, index: int, site: Array) -> None:
        self._sites.write(index, site.tobytes(), layouts.SITE.itemsize)

    def attach(self, pid: int, tid: int, file_fd: int, probes: Array) -> list[int]:
        # Short processes can come faster than their links close, and each is a descriptor.
        wait(self._closing[: -(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)])
        at_once = self.has_multi and tid == pid
        if at_once or len(probes) == 1:
            self.before_registering()
            path = b"/proc/self/fd/%d" % file_fd
            self._link_count += 1
            cookies = probes["site"] | np.uint64(self._link_count << 32)
            try:
                fd = (
                    _multi_link(self._multi, pid, path, probes, cookies)
                    if at_once
                    else _single_link(self._single, tid, path, probes, cookies)
                )
                with self._lock:
                    self._links[pid, file_fd].append(_Link(fd, probes))
                return []
            except OSError as error:
                if error.errno not in _BAD_INSTRUCTION:
                    raise
            if len(probes) == 1:
                return [int(probes["site"][0])]
        halves = np.array_split(probes, 2)
        return [site for half in halves for site in self.attach(pid, tid, file_fd, half)]

    def remove_sites(self, pid: int, file_fd: int, sites: list[int]) -> None:
        """A link detaches only whole, so one with the sites that stay is made before it goes."""
        for link in list(self._links.get((pid, file_fd), [])):
            staying = link.probes[~np.isin(link.probes["site"], sites)]
            if len(staying) == len(link.probes):
                continue
            if len(staying):
                self.attach(pid, pid, file_fd, staying)
            with self._lock:
                links = self._links.get((pid, file_fd), [])
                if any(each is link for each in links):
                    links[:] = [each for each in links if each is not link]
                    self._closers.submit(os.close, link.fd)

    def detach(self, pid: int, file_fd: int) -> None:
        with self._lock:
            links = self._links.pop((pid, file_fd), [])
            closing = [self._closers.submit(os.close, link.fd) for link in links]
            self._closing = [each for each in self._closing if not each.done()] + closing

    def wait_until_detached(self) -> None:
        wait(self._closing)

    def counts(self) -> dict[tuple[int, int], int]:
        """The probes in place, by process and file."""
        with self._lock:
            return {key: sum(len(each.probes) for each in of) for key, of in self._links.items()}

    def hit_costs(self) -> HitCosts:
        pid, probes = os.getpid(), np.zeros(1, layouts.PROBE)
        if (sites := self.add_sites(np.zeros(1, layouts.SITE))) is not None:
            probes["site"] = sites

        def probe(fd: int, offset: int) -> None:
            probes["offset"] = offset
            self.attach(pid, pid, fd, probes)

        return measure(probe, lambda fd: self.detach(pid, fd))

    def close(self) -> None:
        for key in list(self._links):
            self.detach(*key)
        self._closers.shutdown()
