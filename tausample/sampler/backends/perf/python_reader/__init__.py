"""The reader of Python frames: a thread in C that reads running threads' stacks from outside.

python_reader.h describes the calls and the structures.
"""

import ctypes
import functools
import os
import struct
import threading
from ctypes import c_int, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

import numpy as np

from tausample.backend.events import PythonChain, PythonRecords
from tausample.backend.records import fields
from tausample.columns.tables import Array
from tausample.sampler.backends.perf import reader
from tausample.symbolize.python.stacks import FRAME
from tausample.symbolize.unwind.batch_walker import BatchWalker
from tausample.symbolize.unwind.native import Buffer

SAMPLE = np.dtype(
    fields("u8", "time weight leaf callers") + fields("u4", "pid tid kind keeps_frames")
)
PAIR = np.dtype(fields("u8", "hash callers chain"))
_CHAIN = struct.Struct("QII")


class Counts(ctypes.Structure):
    """The reader's totals: struct ts_python_counts."""

    _fields_ = tuple(
        (name, c_uint64)
        for name in ("readings", "dropped", "skipped", "cpu_time", "samples", "unknown")
    )


class NativeNews(ctypes.Structure):
    """The buffers that the reader hands over: struct ts_python_news."""

    _fields_ = (
        *((name, Buffer) for name in ("descriptions", "chains", "pairs", "refusals")),
        ("counts", Counts),
    )


class News(NamedTuple):
    """What the reader has seen for the first time, and its totals."""

    records: PythonRecords
    refusals: list[int]  # the pids of processes that can no longer be read
    counts: Counts


@functools.cache
def _library() -> ctypes.CDLL:
    library = reader.library()
    library.ts_python_reader_new.restype = c_void_p
    library.ts_python_reader_new.argtypes = c_void_p, c_uint64, c_uint32
    library.ts_python_watch.argtypes = c_void_p, c_uint32, c_void_p, c_int, c_uint32
    library.ts_python_join.argtypes = c_void_p, c_void_p, c_uint64
    library.ts_python_end_batch.argtypes = c_void_p, c_uint64
    library.ts_python_note_waits.argtypes = c_void_p, c_uint32, c_void_p, c_void_p, c_uint64
    of_kernel_time = c_void_p, c_uint32, c_uint32, c_uint64, c_uint64, c_void_p, c_uint64
    library.ts_python_place_kernel_time.argtypes = of_kernel_time
    return library


def _contents(buffer: Buffer) -> bytes:
    return buffer.as_array(np.uint8).tobytes() if buffer.data else b""


def _chains_in(data: bytes) -> dict[int, PythonChain]:
    chains, offset = {}, 0
    while offset < len(data):
        name, depth, is_whole = _CHAIN.unpack_from(data, offset)
        start = offset + _CHAIN.size
        offset = start + depth * FRAME.size
        chains[name] = PythonChain(data[start:offset], bool(is_whole))
    return chains


class PythonReader:
    """The reader's thread, and the readings that it keeps for the samples to come."""

    def __init__(self, walker: BatchWalker, *, period: int, cpu_count: int) -> None:
        """`period` is that of the samples that `walker` walks, in nanoseconds."""
        self._library, self._walker = _library(), walker  # the walker's log must outlast this
        self.period = period
        self.handle = c_void_p(
            self._library.ts_python_reader_new(walker.loop_log, period, cpu_count)
        )
        if not self.handle:
            error = ctypes.get_errno()
            raise OSError(error, os.strerror(error))
        self._thread = threading.Thread(
            target=self._library.ts_python_reader_run,
            args=(self.handle,),
            name="python-frames",
            daemon=True,
        )
        try:
            self._thread.start()
        except RuntimeError as error:  # the limit on processes is reached
            self._library.ts_python_reader_free(self.handle)
            raise OSError(str(error)) from error

    def watch(
        self, pid: int, interpreter: bytes, *, memory_fd: int | None, is_nested: bool
    ) -> None:
        """Has a process read while it runs. The reader takes over `memory_fd`, if there is one."""
        fd = -1 if memory_fd is None else memory_fd
        self._library.ts_python_watch(self.handle, pid, interpreter, fd, is_nested)

    def forget(self, pid: int) -> None:
        self._library.ts_python_forget(self.handle, pid)

    def note_running(self, pid: int, tid: int) -> None:
        """Has a thread read for a moment, before any sample of it is seen."""
        self._library.ts_python_note_running(self.handle, pid, tid)

    def join(self, samples: Array) -> None:
        """Gives an array of SAMPLE their Python frames, in place. `take` has what they refer to."""
        self._library.ts_python_join(self.handle, samples.ctypes.data, len(samples))

    def note_waits(self, tid: int, starts: Array, ends: Array) -> None:
        starts, ends = (np.ascontiguousarray(each, np.int64) for each in (starts, ends))
        places = starts.ctypes.data, ends.ctypes.data
        self._library.ts_python_note_waits(self.handle, tid, *places, len(starts))

    def place_kernel_time(
        self, pid: int, tid: int, *, since: int, until: int, periods: int
    ) -> list[int]:
        """Returns the hash of a Python chain for each period in the kernel, or else 0."""
        chains = (c_uint64 * periods)()
        self._library.ts_python_place_kernel_time(
            self.handle, pid, tid, since, until, chains, periods
        )
        return list(chains)

    def end_batch(self, time: int) -> None:
        self._library.ts_python_end_batch(self.handle, time)

    def send_again(self) -> None:
        self._library.ts_python_send_again(self.handle)

    def take(self) -> News:
        news = NativeNews()
        self._library.ts_python_take(self.handle, ctypes.byref(news))
        pairs = news.pairs.as_array(PAIR).tolist()
        descriptions = _contents(news.descriptions)
        records = PythonRecords(
            descriptions=[descriptions] if descriptions else [],
            chains=_chains_in(_contents(news.chains)),
            joined={name: (callers, chain) for name, callers, chain in pairs},
            sites={},
        )
        return News(records, news.refusals.as_array(np.uint32).tolist(), news.counts)

    def close(self) -> None:
        """Ends the thread. The reader of the rings must have been closed."""
        self._library.ts_python_reader_stop(self.handle)
        self._thread.join()
        self._library.ts_python_reader_free(self.handle)
