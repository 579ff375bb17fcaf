"""The reader: threads in C that empty the perf backend's rings, and walk the samples' stacks.

An ordinary user's rings hold only a few stack copies, far less than arrives while the collector
reads a large library's unwind table. reader.h describes the calls and the structures.
"""

import ctypes
import enum
import errno
import functools
import os
import threading
from collections.abc import Iterable, Mapping
from ctypes import c_int, c_int32, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tausample.backend.records import fields
from tausample.columns.tables import Array
from tausample.linux import perf_events
from tausample.symbolize.unwind.batch_walker import BatchWalker
from tausample.symbolize.unwind.native import Buffer

MOST_ROLES = 32
_CPUS_FOR_A_THREAD = 128


class RingKind(enum.IntEnum):
    """What a ring holds. Task records have their own, because a lost mapping gives wrong names."""

    SAMPLE = 0
    TASK = 1
    SWITCH = 2


class Unwalked(enum.IntEnum):
    """The ends of samples that have no stack yet: enum ts_unwalked."""

    UNUSABLE = 251
    SKIPPED = 252
    COPIED = 254


SAMPLE = np.dtype(
    fields("u8", "time leaf callers amount")
    + fields("u4", "tid cpu stack_need")
    + fields("u2", "role end")
)
SWITCH = np.dtype(
    [
        ("type", "u4"),
        *fields("u2", "misc size"),
        *fields("u4", "pid tid"),
        ("time", "i8"),
        *fields("u4", "cpu padding"),
    ]
)
FOLLOWED = np.dtype(
    [
        ("time", "u8"),
        *fields("u4", "pid tid"),
        ("error", "i4"),
        ("lacks_memory", "u4"),
        ("fds", "i4", (MOST_ROLES,)),
    ]
)
OVERFLOW = np.dtype([("fd", "i4"), ("ring_kind", "u4"), ("lost", "u8")])


class NativeRole(ctypes.Structure):
    """One kind of event: struct ts_role."""

    _fields_ = (
        ("attributes", ctypes.c_uint8 * 128),
        ("ring_kind", c_uint32),
        ("is_on_clock", ctypes.c_uint16),
        ("can_grow", ctypes.c_uint16),
    )


class NativeFollowing(ctypes.Structure):
    """How a thread gets events of its own: struct ts_following."""

    _fields_ = (
        ("ring_sizes", c_uint64 * len(RingKind)),
        ("roles", c_uint32),
        ("highest_fd", c_int32),
    )


class NativeTaken(ctypes.Structure):
    """The buffers that the reader hands over: struct ts_taken."""

    _fields_ = (
        ("time", c_uint64),
        ("throttles", c_uint64),
        ("samples", Buffer),
        ("copies", Buffer),
        ("tasks", Buffer),
        ("switches", Buffer),
        ("followed", Buffer),
        ("overflows", Buffer),
    )


class Taken(NamedTuple):
    """All that the rings held up to `time`, in no order."""

    time: int
    throttles: int
    samples: Array  # of SAMPLE
    copies: Array  # bytes, for the samples whose end is COPIED
    tasks: bytes  # the kernel's records of forks, exits, execs and mappings
    switches: Array  # of SWITCH
    followed: Array  # of FOLLOWED
    overflows: Array  # of OVERFLOW


@functools.cache
def library() -> ctypes.CDLL:
    native = ctypes.CDLL(str(Path(__file__).with_name("libtausample_perf.so")), use_errno=True)
    native.ts_reader_new.restype = c_void_p
    native.ts_map_ring.argtypes = c_void_p, c_int, c_uint32, c_uint64
    return native


def _check(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))


class PerfReader:
    """The reader's threads and rings. `wake_fd` signals that there is something to take soon."""

    def __init__(self, cpu_count: int) -> None:
        self._library, shards = library(), -(-cpu_count // _CPUS_FOR_A_THREAD)
        self.wake_fd = os.eventfd(0, os.EFD_CLOEXEC)
        self._handle = c_void_p(self._library.ts_reader_new(shards, self.wake_fd))
        if not self._handle:
            error = ctypes.get_errno()
            os.close(self.wake_fd)
            _check(error or errno.ENOMEM)
        self._walker: BatchWalker | None = None  # it must outlast the threads
        self._threads = [
            threading.Thread(
                target=self._library.ts_reader_run,
                args=(self._handle, shard),
                name="perf-rings",
                daemon=True,
            )
            for shard in range(shards)
        ]
        for thread in self._threads:
            thread.start()

    def use_walker(self, walker: BatchWalker) -> None:
        """Has the threads walk the stacks of the processes that are published in `walker`."""
        self._walker = walker
        self._library.ts_use_walker(self._handle, walker.handle)

    def use_python_reader(self, handle: c_void_p) -> None:
        """Has the threads tell the reader of Python frames, which outlasts them, who is running."""
        self._library.ts_use_python_reader(self._handle, handle)

    def set_role(
        self,
        index: int,
        attributes: bytes,
        ring_kind: RingKind,
        can_grow: bool,
        is_on_clock: bool = False,
    ) -> None:
        role = NativeRole(tuple(attributes), ring_kind, is_on_clock, can_grow)
        self._library.ts_set_role(self._handle, index, ctypes.byref(role))

    def map_ring(self, fd: int, kind: RingKind, size: int) -> None:
        """Maps an event's ring, whose size is a power of two. The descriptor stays the caller's."""
        error = self._library.ts_map_ring(self._handle, fd, kind, size)
        if error in (errno.EPERM, errno.ENOMEM):
            raise perf_events.NoLockedMemoryError(error, os.strerror(error))
        _check(error)

    def name_event(self, fd: int, role: int) -> None:
        """Says which role the samples of an event have."""
        _check(self._library.ts_name_event(self._handle, fd, role))

    def close_event(self, fd: int) -> None:
        """Closes an event, with its ring if it has one."""
        self._library.ts_forget_event(self._handle, fd)
        os.close(fd)

    def set_following(
        self, *, ring_sizes: Mapping[RingKind, int], roles: Iterable[int], highest_fd: int
    ) -> None:
        """Sets the rings and events that each followed thread gets from now on."""
        sizes = tuple(ring_sizes[kind] for kind in RingKind)
        following = NativeFollowing(sizes, sum(1 << role for role in roles), highest_fd)
        self._library.ts_set_following(self._handle, ctypes.byref(following))

    def follow(self, pid: int, tid: int) -> None:
        """Gives a thread events of its own, unless it has them. `take` gives the result."""
        self._library.ts_follow(self._handle, pid, tid)

    def unfollow(self, tid: int) -> None:
        """Lets a thread whose events have been closed be followed again."""
        self._library.ts_unfollow(self._handle, tid)

    def take(self) -> Taken:
        taken = NativeTaken()
        self._library.ts_take(self._handle, ctypes.byref(taken))
        return Taken(
            time=taken.time,
            throttles=taken.throttles,
            samples=taken.samples.as_array(SAMPLE),
            copies=taken.copies.as_array(np.uint8),
            tasks=taken.tasks.as_array(np.uint8).tobytes(),
            switches=taken.switches.as_array(SWITCH),
            followed=taken.followed.as_array(FOLLOWED),
            overflows=taken.overflows.as_array(OVERFLOW),
        )

    def close(self) -> None:
        """Ends the threads, and unmaps all rings."""
        self._library.ts_reader_stop(self._handle)
        for thread in self._threads:
            thread.join()
        self._library.ts_reader_free(self._handle)
        os.close(self.wake_fd)
