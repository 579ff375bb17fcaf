"""Walks many stack copies in one call of C (batch.h), and names chains of callers by hashes."""

import ctypes
import functools
import itertools
import struct
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_uint32, c_uint64, c_void_p

import numpy as np

from tausample.backend.events import Chain
from tausample.backend.unwind_maps import LoadedTable
from tausample.columns.tables import Array
from tausample.symbolize.unwind import native

_CHAIN = struct.Struct("QII")


@functools.cache
def _library() -> ctypes.CDLL:
    library, space = native.library(), POINTER(native.Space)
    library.ts_batch_walker_new.restype = c_void_p
    library.ts_publish.argtypes = c_void_p, c_uint32, space, c_uint64
    library.ts_withdraw.argtypes = c_void_p, c_uint32, c_uint64
    library.ts_walk_copies.argtypes = c_void_p, space, c_void_p, c_void_p, c_uint64, c_void_p
    library.ts_walk_copies.restype = c_uint64
    library.ts_loop_log_of.restype = c_void_p
    library.ts_log_loops.argtypes = c_void_p, POINTER(native.Walk), c_uint32, c_uint32, c_uint64
    return library


def _space(regions: Array, owner: int, interpreter: native.InterpreterCode | None) -> native.Space:
    code = native.InterpreterCode() if interpreter is None else interpreter
    return native.Space(regions.ctypes.data, len(regions), owner, code)


def copy_at(copies: Array, offset: int) -> tuple[native.Copy, bytes]:
    """Returns the registers and the stack of one copy in a buffer of them."""
    copy = native.Copy.from_buffer_copy(copies.data, offset)
    start = offset + ctypes.sizeof(copy)
    return copy, copies[start : start + copy.size].tobytes()


def live_thread(copy: native.Copy) -> int:
    """Returns the thread whose stack may be read to complete a copy; 0 if the copy is too old."""
    return int(_library().ts_live_thread(ctypes.byref(copy)))


class BatchWalker:
    """The walker that the collector shares with the perf backend's reader threads.

    It takes tables and hints as BPF does (`UnwindTables`). An `owner` is the number of a process's
    first thread, and `regions` are arrays of native.REGION. With an `interpreter`, each walk logs
    the calls of its evaluation loop (loops.h).
    """

    def __init__(self) -> None:
        self.handle = c_void_p(_library().ts_batch_walker_new())
        if not self.handle:
            raise MemoryError
        weakref.finalize(self, _library().ts_batch_walker_free, self.handle).atexit = False
        self.loop_log = c_void_p(_library().ts_loop_log_of(self.handle))
        self._table_ids = itertools.count(1)
        self._kept: dict[int, object] = {}  # by pid, what its published regions point into

    def load(self, rows: Array, rules: Array) -> LoadedTable:
        """Gives a table its id. Walks read the table where it is."""
        return LoadedTable(first_row=next(self._table_ids), row_count=len(rows))

    def hint(self, table: LoadedTable, address: int, is_for_stretch: bool, rule: bytes) -> None:
        _library().ts_add_hint(self.handle, table.first_row, address, is_for_stretch, rule)

    def publish(
        self,
        pid: int,
        *,
        owner: int,
        regions: Array,
        tables: object,
        as_of: int,
        interpreter: native.InterpreterCode | None = None,
    ) -> None:
        """Lets the reader threads walk a process's samples, until its mappings change.

        `tables` holds all that the regions point into.
        """
        _library().ts_publish(self.handle, pid, _space(regions, owner, interpreter), as_of)
        self._kept[pid] = tables

    def withdraw(self, pid: int, *, as_of: int) -> None:
        """Forgets a process that had ended by that time."""
        _library().ts_withdraw(self.handle, pid, as_of)
        self._kept.pop(pid, None)

    def walk(
        self,
        copies: Array,
        offsets: Array,
        *,
        owner: int,
        regions: Array,
        walked: Array,
        interpreter: native.InterpreterCode | None = None,
    ) -> int:
        """Fills `walked` for the copies at these offsets, and returns how many it has done.

        It stops at one that needs a table or a heuristic rule, and gives that as its end.
        """
        done: int = _library().ts_walk_copies(
            self.handle,
            _space(regions, owner, interpreter),
            copies.ctypes.data,
            offsets.ctypes.data,
            len(offsets),
            walked.ctypes.data,
        )
        return done

    def log_loops(self, walk: native.Walk, end: int, copy: native.Copy) -> None:
        """Logs the loops of the walk that this thread has just made of a copy, with a Walker."""
        _library().ts_log_loops(self.loop_log, walk, end, copy.tid, copy.time)

    def take_chains(self) -> Iterator[tuple[int, Chain]]:
        """Yields the chains that walks have found since the last call, each after its hash."""
        buffer = native.Buffer()
        _library().ts_take_chains(self.handle, ctypes.byref(buffer))
        data, offset = buffer.as_array(np.uint8).data, 0
        while offset < len(data):
            name, owner, depth = _CHAIN.unpack_from(data, offset)
            start = offset + _CHAIN.size
            offset = start + 8 * depth
            yield name, Chain(owner, data[start:offset].cast("Q").tolist())
