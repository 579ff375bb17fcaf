"""How far this node's clock is from the others'. All that they share is a file system."""

import contextlib
import ctypes
import os
import struct
import time
from pathlib import Path

from tausample.recording import schema
from tausample.sampler import procfs
from tausample.sampler.user import as_calling_user

# Their owner's clock stamps the files. Lustre, GPFS and most others take the client's word.
_STAMPED_BY_OWNER = {b"nfs", b"nfs4", b"ext4", b"xfs", b"btrfs", b"zfs", b"tmpfs", b"overlay"}
_PATIENCE = 25_000_000  # two ticks of the slowest kernel
_COARSEST_STAMP = 1_000_000_000
_TIMEX_BYTES, _MOST_ERROR_AT, _TIME_ERROR = 208, 24, 5


def _file_system(directory: Path) -> bytes:
    place, kind, longest = os.fsencode(os.path.realpath(directory)) + b"/", b"", 0
    for line in procfs.read("/proc/self/mounts").splitlines():
        _, point, name, *_ = line.split(b" ")
        point = point.replace(b"\\040", b" ").rstrip(b"/") + b"/"
        if place.startswith(point) and len(point) >= longest:
            kind, longest = name, len(point)
    return kind


def _stamp(directory: Path) -> tuple[int, int, int]:
    """The file system's time, between two readings of ours."""
    before = time.time_ns()
    os.utime(directory)
    return before, directory.stat().st_mtime_ns, time.time_ns()


def _lead_bounds(directory: Path) -> tuple[int, int]:
    """A stamp is never early, and is late by up to two ticks; a change shows a tick's length."""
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
    """The kernel's bound, while something keeps the clock in step."""
    timex = ctypes.create_string_buffer(_TIMEX_BYTES)
    if ctypes.CDLL(None).adjtimex(timex) in (-1, _TIME_ERROR):
        return None
    return float(struct.unpack_from("q", timex, _MOST_ERROR_AT)[0] / 1e6)


def describe(header: schema.Header, directory: Path) -> None:
    header.ntp_error = _ntp_error()
    with contextlib.suppress(OSError), as_calling_user():
        if _file_system(directory) in _STAMPED_BY_OWNER:
            low, high = _lead_bounds(directory)
            header.clock_offset, header.clock_uncertainty = (low + high) / 2e9, (high - low) / 2e9
