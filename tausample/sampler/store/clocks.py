"""Measures this node's clock against the file system's, which is all that the nodes share."""

import contextlib
import ctypes
import os
import struct
import time
from pathlib import Path

from tausample.recording import schema
from tausample.sampler.system import procfs
from tausample.sampler.system.user import as_calling_user

# On these, the server's clock stamps the files. Lustre, GPFS and most others use the client's.
_STAMPED_BY_SERVER = {b"nfs", b"nfs4", b"ext4", b"xfs", b"btrfs", b"zfs", b"tmpfs", b"overlay"}
_PATIENCE = 25_000_000  # two ticks of the slowest kernel
_COARSEST_STAMP = 1_000_000_000
_TIMEX_BYTES, _MOST_ERROR_AT, _TIME_ERROR = 208, 24, 5


def _file_system(directory: Path) -> bytes:
    """Returns the type of the file system that a directory is on."""
    path, kind, longest = os.fsencode(os.path.realpath(directory)) + b"/", b"", 0
    for line in procfs.read("/proc/self/mounts").splitlines():
        _, point, name, *_ = line.split(b" ")
        point = point.replace(b"\\040", b" ").rstrip(b"/") + b"/"
        if path.startswith(point) and len(point) >= longest:
            kind, longest = name, len(point)
    return kind


def _stamp(directory: Path) -> tuple[int, int, int]:
    """Returns our time, the file system's time, and our time again."""
    before = time.time_ns()
    os.utime(directory)
    return before, directory.stat().st_mtime_ns, time.time_ns()


def _lead_bounds(directory: Path) -> tuple[int, int]:
    """Returns the least and the most that our clock is ahead of the file system's.

    A time stamp is never early, and is late by up to two ticks. The step between two stamps that
    differ shows a tick's length.
    """
    before, stamp, after = _stamp(directory)
    give_up = time.monotonic_ns() + _PATIENCE
    while True:
        next_before, next_stamp, after = _stamp(directory)
        if next_stamp > stamp:
            return before - next_stamp - (next_stamp - stamp), after - next_stamp
        if time.monotonic_ns() > give_up:
            return next_before - next_stamp - _COARSEST_STAMP, after - next_stamp
        before = next_before


def _ntp_error() -> float | None:
    """Returns the kernel's bound on the clock's error; None unless the clock is synchronized."""
    timex = ctypes.create_string_buffer(_TIMEX_BYTES)
    if ctypes.CDLL(None).adjtimex(timex) in (-1, _TIME_ERROR):
        return None
    return float(struct.unpack_from("q", timex, _MOST_ERROR_AT)[0] / 1e6)


def describe(header: schema.Header, directory: Path) -> None:
    """Fills in what the header says about the clock."""
    header.ntp_error = _ntp_error()
    with contextlib.suppress(OSError), as_calling_user():
        if _file_system(directory) in _STAMPED_BY_SERVER:
            low, high = _lead_bounds(directory)
            header.clock_offset, header.clock_uncertainty = (low + high) / 2e9, (high - low) / 2e9
