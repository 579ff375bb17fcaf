"""Makes and removes uprobes, always for one process at a time."""

import ctypes
import errno
import os
import struct
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tausample.bpf import layouts, libbpf, perf_events, syscalls
from tausample.tables import Array

MAX_SITES = 1 << 16
MULTI_ATTACH_TYPE = 48
_LINK_CREATE = 28
_PERF_EVENT_ATTACH_TYPE = 41
# What the kernel answers for an instruction that it cannot step over; 524 is its own ENOTSUPP.
_BAD_INSTRUCTION = {524, errno.EOPNOTSUPP, errno.ENOEXEC}
_SINGLE_TYPE = Path("/sys/bus/event_source/devices/uprobe/type")


def _multi_link(program: int, pid: int, path: bytes, offsets: Array, cookies: Array) -> int:
    name = ctypes.create_string_buffer(path)
    offsets, cookies = offsets.astype(np.uint64), cookies.astype(np.uint64)
    attributes = struct.pack(
        "IIIIQQQQIIi4x",
        *(program, 0, MULTI_ATTACH_TYPE, 0, ctypes.addressof(name), offsets.ctypes.data, 0),
        *(cookies.ctypes.data, len(offsets), 0, pid),
    )
    return syscalls.bpf(_LINK_CREATE, attributes)


def _single_link(program: int, pid: int, path: bytes, offset: int, cookie: int) -> int:
    kind = int(_SINGLE_TYPE.read_text())
    # Never inherited: that makes the target's fork and pthread_create fail.
    event = perf_events.Attributes(0, type=kind, probe_path=path, probe_offset=offset).open(pid, -1)
    try:
        attributes = struct.pack("IIIIQ", program, event, _PERF_EVENT_ATTACH_TYPE, 0, cookie)
        return syscalls.bpf(_LINK_CREATE, attributes)
    finally:
        os.close(event)  # the link holds it


class Uprobes:
    def __init__(self, programs: libbpf.Object) -> None:
        self._sites = programs.map("ts_sites")
        self._site_count = 0
        self._multi = programs.program_fd("ts_probe_multi")
        self._single = programs.program_fd("ts_probe_single")
        self._links: dict[tuple[int, int], list[int]] = defaultdict(list)
        # Closing a link waits for the kernel's grace periods; links closed together share them.
        self._closers = ThreadPoolExecutor(32, "close-uprobes")
        self.has_multi = self._multi_works()

    def _multi_works(self) -> bool:
        """Tries two requests that must fail, and tells kernels apart by how they do."""

        def refusal(pid: int) -> int | None:
            try:
                os.close(_multi_link(self._multi, pid, b"/", np.zeros(1), np.zeros(1)))
            except OSError as error:
                return error.errno
            return None

        # The change that made the filter cover all threads (46ba0e49b642) also began to reject
        # a negative pid before it looks at the path.
        return refusal(0) == errno.EBADF and refusal(-1) == errno.EINVAL

    def add_sites(self, sites: Array) -> Array | None:
        """Stores an array of layouts.SITE. Returns their cookies, or None if they do not fit."""
        if self._site_count + len(sites) > MAX_SITES:
            return None
        self._sites.write(self._site_count, sites.tobytes(), layouts.SITE.itemsize)
        self._site_count += len(sites)
        return np.arange(self._site_count - len(sites), self._site_count)

    def attach(self, pid: int, tid: int, file_fd: int, offsets: Array, cookies: Array) -> list[int]:
        """Probes file offsets in one process. Returns the cookies that the kernel refused.

        The kernel finds the process's memory through the live thread `tid`. uprobe_multi takes
        only the main one.
        """
        at_once = self.has_multi and tid == pid
        if at_once or len(offsets) == 1:
            path = b"/proc/self/fd/%d" % file_fd
            try:
                self._links[pid, file_fd].append(
                    _multi_link(self._multi, pid, path, offsets, cookies)
                    if at_once
                    else _single_link(self._single, tid, path, int(offsets[0]), int(cookies[0]))
                )
                return []
            except OSError as error:
                if error.errno not in _BAD_INSTRUCTION:
                    raise
            if len(offsets) == 1:
                return [int(cookies[0])]
        half = len(offsets) // 2
        refused = self.attach(pid, tid, file_fd, offsets[:half], cookies[:half])
        return refused + self.attach(pid, tid, file_fd, offsets[half:], cookies[half:])

    def detach(self, pid: int, file_fd: int) -> list[Future[None]]:
        """The probes are gone once the results are done."""
        return [
            self._closers.submit(os.close, link) for link in self._links.pop((pid, file_fd), [])
        ]

    def close(self) -> None:
        for key in list(self._links):
            self.detach(*key)
        self._closers.shutdown()
