"""Attaches and detaches uprobes, always for one process at a time."""

import ctypes
import errno
import os
import resource
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Container
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tausample.backend.request import LIBRARY_PROGRAMS
from tausample.backend.uprobes import HitCosts
from tausample.bpf import layouts, libbpf
from tausample.bpf.uprobes.hit_costs import measure
from tausample.columns.tables import Array
from tausample.errors import TausampleError
from tausample.linux import perf_events, syscalls

MAX_SITES = 1 << 16
MULTI_ATTACH_TYPE = 48
# What the kernel answers for an instruction that it cannot step over; 524 is its own ENOTSUPP.
_BAD_INSTRUCTION = {524, errno.EOPNOTSUPP, errno.ENOEXEC}
_SEMAPHORE_SHIFT = 32  # uprobe/format/ref_ctr_offset
_SINGLE_TYPE = Path("/sys/bus/event_source/devices/uprobe/type")


def _multi_link(program: int, pid: int, path: bytes, probes: Array, cookies: Array) -> int:
    """Makes one uprobe_multi link for all the probes, and returns its descriptor."""
    name = ctypes.create_string_buffer(path)
    columns = [
        np.ascontiguousarray(each) for each in (probes["offset"], probes["semaphore"], cookies)
    ]
    attributes = struct.pack(
        "IIIIQQQQIIi4x",
        program,
        0,  # target
        MULTI_ATTACH_TYPE,
        0,  # the link's flags
        ctypes.addressof(name),
        *(column.ctypes.data for column in columns),
        len(probes),
        0,  # the probes' flags
        pid,
    )
    return syscalls.bpf(syscalls.LINK_CREATE, attributes)


def _single_link(program: int, pid: int, path: bytes, probes: Array, cookies: Array) -> int:
    """Makes a link for a single probe, through a perf event, and returns its descriptor."""
    (offset, semaphore, _), kind = probes[0].item(), int(_SINGLE_TYPE.read_text())
    # The event must not be inherited: that makes the target's fork and pthread_create fail.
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


class LocalUprobes:
    """The `Uprobes` of BPF programs that this process has loaded."""

    most_system_sites: int | None = None

    def __init__(self, sites: libbpf.Map, library_programs: Callable[[], libbpf.Object]) -> None:
        self._sites = sites
        self._library_programs: Callable[[], libbpf.Object] | None = library_programs
        self._site_count = self._link_count = 0
        self._multi = self._single = -1
        self._links: dict[tuple[int, int], list[_Link]] = defaultdict(list)
        self._lock = threading.Lock()  # the daemon detaches from a second thread
        # Closing a link waits for the kernel's grace periods; links closed together share them.
        self._closers = ThreadPoolExecutor(32, "close-uprobes")
        # Called before each link is made, for the daemon's checks and its limit on their rate.
        self.before_registering: Callable[[], None] = lambda: None
        self._closing: list[Future[None]] = []
        self.has_multi = False

    def use(self, programs: libbpf.Object, multi: str, single: str) -> None:
        """Chooses the programs for later links. Links that exist keep the ones that they have."""
        self._multi, self._single = programs.program_fd(multi), programs.program_fd(single)
        self.has_multi = self._multi_works()

    def load_for_libraries(self) -> None:
        """Loads the programs for MPI and OpenSHMEM. Only the first call tries."""
        load, self._library_programs = self._library_programs, None
        try:
            if load:
                self.use(load(), *LIBRARY_PROGRAMS)
        except TausampleError as error:  # the daemon's limit on memory
            raise OSError(errno.ECANCELED, error.cause[0].lower() + error.cause[1:-1]) from error

    def _multi_works(self) -> bool:
        """Returns whether the kernel has uprobe_multi with a filter that covers all threads.

        It makes two requests that must fail, and tells kernels apart by their errors.
        """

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
        # The kernel does not say which instruction it refused, so the probes are halved.
        halves = np.array_split(probes, 2)
        return [site for half in halves for site in self.attach(pid, tid, file_fd, half)]

    def remove_sites(self, pid: int, file_fd: int, sites: list[int]) -> None:
        """Detaches some probe points.

        A link can only be detached whole, so a new link with the points that stay is made before
        the old one goes.
        """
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

    def offsets_in(self, file_fds: Container[int]) -> Array:
        """Returns the offsets of the attached probes in these files, once for each link."""
        with self._lock:
            links = [each for (_, fd), of in self._links.items() if fd in file_fds for each in of]
        return np.concatenate([np.zeros(0, np.uint64), *(each.probes["offset"] for each in links)])

    def counts(self) -> dict[tuple[int, int], int]:
        """Returns the number of attached probes, by process and file."""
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
