"""Reads the Python stack of a thread that is stopped or blocked, with reader.c."""

import ctypes
import enum
from collections.abc import Callable
from typing import NamedTuple

from tausample.symbolize.python import layouts
from tausample.symbolize.python.stacks import FRAME, MAX_FRAMES, PythonStack
from tausample.symbolize.unwind import native

_PAGE_BYTES = 4096
_PageReader = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p)

ReadMemory = Callable[[int, int], bytes]  # takes an address and a size


class Result(enum.IntEnum):
    """How a walk has ended: the last values of enum ts_python_result."""

    WHOLE = 3
    CUT = 4
    UNREADABLE = 5
    BROKEN = 6


class _Reading(ctypes.Structure):
    """struct ts_python_reading."""

    _fields_ = (
        ("interpreter", ctypes.c_uint8 * layouts.INTERPRETER.size),
        ("read_page", _PageReader),
        ("tid", ctypes.c_int32),
        ("own_tid", ctypes.c_uint32),
        ("descriptions", native.Buffer),
        ("depth", ctypes.c_uint64),
        ("frames", ctypes.c_uint8 * (MAX_FRAMES * FRAME.size)),
    )


class Reading(NamedTuple):
    """What a walk has found. `stack` is None if it failed."""

    result: Result
    stack: PythonStack | None
    descriptions: bytes


def read_stack(
    interpreter: bytes, *, tid: int, own_tid: int, read: ReadMemory | None = None
) -> Reading:
    """Reads a thread's frames, with `read` or else with process_vm_readv.

    `interpreter` is a struct ts_python_interpreter, and `own_tid` the thread's id in its own PID
    namespace. An OSError of `read` is passed on.
    """
    errors: list[OSError] = []

    def read_page(address: int, into: int) -> bool:
        try:
            page = read(address, _PAGE_BYTES) if read and not errors else b""
        except OSError as error:
            errors.append(error)
            return True
        ctypes.memmove(into, page, min(len(page), _PAGE_BYTES))
        return len(page) != _PAGE_BYTES

    reading = _Reading(tid=tid, own_tid=own_tid)
    ctypes.memmove(reading.interpreter, interpreter, layouts.INTERPRETER.size)
    if read:
        reading.read_page = _PageReader(read_page)
    library = native.library()
    result = Result(library.ts_python_read_stack(ctypes.byref(reading)))
    descriptions = ctypes.string_at(reading.descriptions.data or 0, reading.descriptions.size)
    library.ts_release(ctypes.c_void_p(reading.descriptions.data))
    if errors:
        raise errors[0]
    if result not in (Result.WHOLE, Result.CUT):
        return Reading(result, None, b"")
    frames = ctypes.string_at(reading.frames, reading.depth * FRAME.size)
    return Reading(result, PythonStack(frames, result == Result.WHOLE), descriptions)
