"""Opens perf events and reads their rings, as perf_event_open(2) describes them."""

import ctypes
import enum
import errno
import fcntl
import functools
import mmap
import os
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tausample.backend.events import Mapped
from tausample.errors import TausampleError
from tausample.linux import privilege, special_files, syscalls

TYPE_HARDWARE, TYPE_SOFTWARE, TYPE_TRACEPOINT, TYPE_CACHE, TYPE_RAW = range(5)
CPU_CLOCK, TASK_CLOCK, MINOR_FAULTS, MAJOR_FAULTS, DUMMY = 0, 1, 5, 6, 9
_SAMPLE_TID, _SAMPLE_TIME, _SAMPLE_CPU = 1 << 1, 1 << 2, 1 << 7
_SAMPLE_REGS_USER, _SAMPLE_STACK_USER = 1 << 12, 1 << 13
SAMPLE_PERIOD, _SAMPLE_IDENTIFIER, SAMPLE_DATA_PAGE_SIZE = 1 << 8, 1 << 16, 1 << 22
_SAMPLE_ID = _SAMPLE_TID | _SAMPLE_TIME | _SAMPLE_CPU
SAMPLE_WITH_STACK = _SAMPLE_IDENTIFIER | _SAMPLE_ID | _SAMPLE_REGS_USER | _SAMPLE_STACK_USER
MISC_COMM_EXEC = 1 << 13
# The kernel never runs a clock event's timer faster than this.
SHORTEST_PERIOD = 10_000
# Levels of kernel.perf_event_paranoid that only these distributions' kernels have.
_RESTRICTED_ON = {3: "Debian", 4: "Ubuntu"}
_FILTER_CURE = (
    "A container's seccomp filter must allow perf_event_open (Docker: --cap-add PERFMON)."
)

_ENABLE, _DISABLE = 0x2400, 0x2401
_SET_PERIOD, _SET_OUTPUT, _SET_BPF = 0x40082404, 0x2405, 0x40042408
_ATTRIBUTES = struct.Struct("IIQQQQQIIQQQQIi16x")
_HEAD_OFFSET = 1024
_FORMAT_LOST = 1 << 4
_NOBODYS_PID = (1 << 31) - 1


class Flag(enum.IntFlag):
    """The bit fields of perf_event_attr."""

    DISABLED = 1 << 0
    INHERIT = 1 << 1
    EXCLUDE_USER = 1 << 4
    EXCLUDE_KERNEL = 1 << 5
    EXCLUDE_HYPERVISOR = 1 << 6
    EXCLUDE_IDLE = 1 << 7
    MMAP = 1 << 8
    COMM = 1 << 9
    FREQUENCY = 1 << 10
    ENABLE_ON_EXEC = 1 << 12
    TASK = 1 << 13
    WATERMARK = 1 << 14
    SAMPLE_ID_ALL = 1 << 18
    MMAP2 = 1 << 23
    COMM_EXEC = 1 << 24
    USE_CLOCKID = 1 << 25
    CONTEXT_SWITCH = 1 << 26


REPORT_MAPPINGS = Flag.MMAP | Flag.MMAP2 | Flag.COMM | Flag.COMM_EXEC
# Every record then has a time on the clock that BPF reads.
TIMED = Flag.SAMPLE_ID_ALL | Flag.USE_CLOCKID


class Record(enum.IntEnum):
    """The types of the records in a ring (PERF_RECORD_*)."""

    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    FORK = 7
    SAMPLE = 9
    MMAP2 = 10
    SWITCH = 14


class NoLockedMemoryError(OSError):
    """A ring cannot be mapped, because the limit on locked memory is reached."""


@dataclass(frozen=True)
class Attributes:
    """The fields of perf_event_attr that tausample uses."""

    config: int
    flags: int = 0
    type: int = TYPE_SOFTWARE
    period: int = 0
    sample_type: int = _SAMPLE_ID
    wake_after_bytes: int = 0
    wake_after_samples: int = 0
    user_registers: int = 0
    user_stack_bytes: int = 0
    probe_path: bytes | None = None
    config1: int = 0
    config2: int = 0
    read_format: int = 0

    def open(self, pid: int, cpu: int) -> int:
        """Opens the event, and returns its descriptor. A `pid` or `cpu` of -1 means any."""
        return syscalls.perf_event_open(self.packed(), pid, cpu)

    def packed(self) -> bytes:
        """Returns the struct perf_event_attr. It points into this object's `probe_path`."""
        path = ctypes.c_char_p(self.probe_path)
        return _ATTRIBUTES.pack(
            self.type,
            _ATTRIBUTES.size,
            self.config,
            self.period,
            self.sample_type,
            self.read_format,
            self.flags | (Flag.WATERMARK if self.wake_after_bytes else 0),
            self.wake_after_bytes or self.wake_after_samples,
            0,  # bp_type
            ctypes.cast(path, ctypes.c_void_p).value or self.config1,
            self.config2,
            0,  # branch_sample_type
            self.user_registers,
            self.user_stack_bytes,
            time.CLOCK_MONOTONIC,
        )


def _is_known(attributes: Attributes) -> bool:
    """Returns whether the kernel knows all the bits that are set in these attributes."""
    try:
        os.close(attributes.open(_NOBODYS_PID, -1))
    except OSError as error:  # the bits are checked before the process and our right to it
        return error.errno != errno.EINVAL
    return True


@functools.cache
def with_losses() -> int:
    """Returns the read format that adds an event's dropped records; 0 before Linux 6.0."""
    return _FORMAT_LOST if _is_known(Attributes(DUMMY, read_format=_FORMAT_LOST)) else 0


@functools.cache
def with_page_size() -> int:
    """Returns the sample type that adds the size of a faulted page; 0 before Linux 5.11."""
    is_known = _is_known(Attributes(DUMMY, sample_type=SAMPLE_DATA_PAGE_SIZE))
    return SAMPLE_DATA_PAGE_SIZE if is_known else 0


def set_enabled(event_fd: int, is_enabled: bool) -> None:
    """Turns an event on or off, with all the events that have been inherited from it."""
    fcntl.ioctl(event_fd, _ENABLE if is_enabled else _DISABLE, 0)


def set_output(event_fd: int, ring_fd: int) -> None:
    """Sends an event's records to another event's ring."""
    fcntl.ioctl(event_fd, _SET_OUTPUT, ring_fd)


def attach_program(event_fd: int, program_fd: int) -> None:
    fcntl.ioctl(event_fd, _SET_BPF, program_fd)


def set_period(event_fd: int, period: int) -> None:
    fcntl.ioctl(event_fd, _SET_PERIOD, struct.pack("Q", period))


def kernel_setting(name: str) -> int | None:
    """Returns the value of the sysctl kernel.NAME, or None if it cannot be read."""
    try:
        return int(Path("/proc/sys/kernel", name).read_text())
    except (OSError, ValueError):
        return None


def explain(error: OSError) -> TausampleError:
    """Returns the error to show for a failure to open an event or to map its ring."""
    paranoid = kernel_setting("perf_event_paranoid")
    if error.errno == errno.EMFILE:
        return TausampleError(
            "There are too few file descriptors: each CPU takes several, and under the perf "
            "backend so does each rank or each thread that exists now.",
            "Raise the limit (ulimit -n).",
        )
    if isinstance(error, NoLockedMemoryError):
        return TausampleError(
            "There is no locked memory left for perf's buffers.",
            "End your other profiling runs, or raise the limit (ulimit -l).",
        )
    if error.errno == errno.ENODEV:
        return TausampleError("A CPU has just gone offline.", "Try again.")
    if paranoid is None and not isinstance(error, PermissionError):
        return TausampleError(
            f"The kernel has no perf events ({error.strerror}).",
            "It was built without them, or is a sandbox's stand-in for Linux.",
        )
    or_sudo = "" if privilege.is_root() else ", or run with sudo"
    if isinstance(error, PermissionError) and paranoid is not None and paranoid > 2:
        usual = f", the default on {_RESTRICTED_ON[paranoid]}" if paranoid in _RESTRICTED_ON else ""
        level = f"kernel.perf_event_paranoid is {paranoid}{usual}"
        cure = f"Have the administrator lower it (sysctl kernel.perf_event_paranoid=2){or_sudo}."
        # The level's own error is EACCES, and that of Docker's filter EPERM.
        cures = cure if error.errno == errno.EACCES else f"{cure} {_FILTER_CURE}"
        return TausampleError(f"This user may not use perf events: {level}.", cures)
    cause = (
        f"The kernel refuses perf events ({error.strerror}), with kernel.perf_event_paranoid at "
        f"{paranoid}."
    )
    if not isinstance(error, PermissionError) and error.errno != errno.ENOSYS:
        return TausampleError(cause, "It may be older than Linux 4.18, or short of memory.")
    if privilege.has_seccomp_filter():
        return TausampleError(cause, _FILTER_CURE)
    return TausampleError(cause, f"Have the security module's policy allow them{or_sudo}.")


def time_of(body: bytes) -> int:
    """Returns the time of any record but a sample."""
    return int.from_bytes(body[-16:-8], "little")


def text_at(body: bytes, offset: int) -> bytes:
    return body[offset : body.index(b"\0", offset)]


def parse_mapping(body: bytes) -> Mapped:
    """Returns the event for the body of an MMAP2 record."""
    pid, tid, start, size, offset, major, minor, inode = struct.unpack_from("IIQQQIIQ", body)
    device, path = os.makedev(major, minor), text_at(body, 64)
    return Mapped(time_of(body), pid, tid, start, start + size, offset, device, inode, path)


class PerfRing:
    """The mapped ring buffer of a perf event, which other events can write to as well."""

    def __init__(self, fd: int, size: int) -> None:
        """`size` is a power of two. The descriptor stays the caller's."""
        self.fd = fd
        self._size = size
        try:
            self._pages = special_files.map_shared(fd, mmap.PAGESIZE + size)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOMEM):
                raise
            raise NoLockedMemoryError(*error.args) from error
        self._head_and_tail = np.frombuffer(self._pages, np.uint64, 2, _HEAD_OFFSET)
        self._watched: list[int] = []
        self._was_crowded = False
        self._lost_by_records = self._lost_by_counts = 0

    def watch_losses(self, event_fd: int) -> None:
        """Counts the dropped records of an event that writes here and was opened `with_losses`."""
        self._watched.append(event_fd)

    def count_lost(self) -> int:
        """Returns how many records have been dropped so far.

        The kernel writes a LOST record only before the next record, which may never come. So the
        events' own counts are read too. That interrupts their CPUs, and is done only if the ring
        may have been full.
        """
        if self._was_crowded:
            self._was_crowded = False
            counts = (os.read(fd, 16)[8:] for fd in self._watched)
            self._lost_by_counts = sum(int.from_bytes(count, "little") for count in counts)
        return max(self._lost_by_records, self._lost_by_counts)

    def take_bytes(self) -> bytes:
        """Empties the ring, and returns its records unparsed."""
        head, tail = self._head_and_tail.tolist()
        if head == tail:
            return b""
        start = mmap.PAGESIZE + tail % self._size
        data = bytes(self._pages[start : start + head - tail])
        data += self._pages[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(data)]
        self._head_and_tail[1] = head
        # The head is read again, because the ring can have filled while it was being copied.
        self._was_crowded |= int(self._head_and_tail[0]) - tail > self._size // 4 * 3
        return data

    def take(self) -> Iterator[tuple[int, int, bytes]]:
        """Empties the ring, and yields the type, misc field and body of each record but LOST."""
        data, offset = self.take_bytes(), 0
        while offset < len(data):
            kind, misc, size = struct.unpack_from("IHH", data, offset)
            if kind == Record.LOST:
                self._lost_by_records += struct.unpack_from("Q", data, offset + 16)[0]
            else:
                yield kind, misc, data[offset + 8 : offset + size]
            offset += size

    def close(self) -> None:
        del self._head_and_tail, self._pages  # the last views, so this unmaps it
