"""The unwinder's C library and its structures (rule.h, cfi.h, walk.h, batch.h)."""

import ctypes
import enum
import functools
import weakref
from ctypes import c_char_p, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from tausample.columns.tables import Array

MAX_FRAMES = 512
MAX_HINTS = 16
GUESSED = 1 << 63
NEED_RULE, NEED_TABLE = 253, 254
REGISTERS = 16
FRAME_POINTER, STACK_POINTER = 6, 7
REGISTER_NAMES = (
    "rax",
    "rdx",
    "rcx",
    "rbx",
    "rsi",
    "rdi",
    "rbp",
    "rsp",
    *(f"r{n}" for n in range(8, 16)),
)
COLUMNS = ("rbx", "rbp", "rsp", "r12", "r13", "r14", "r15", "ra")


class RuleKind(enum.IntEnum):
    """How a rule finds a frame's canonical frame address: enum ts_rule_kind."""

    NONE = 0
    OFFSET = 1
    LOAD = 2
    PLT = 3
    SIGNAL = 4
    ROOT = 5


class Saved(enum.IntEnum):
    """Where a rule finds a caller's register: enum ts_saved."""

    SAME = 0
    UNDEFINED = 1
    AT_CFA = 2
    AT_REGISTER = 3
    IN_REGISTER = 4
    IS_CFA = 5
    AT_ALIGNED_CFA = 6


class RegionState(enum.IntEnum):
    """Whether a mapping's unwind table has been read: enum ts_region_state."""

    UNREAD = 0
    READ = 1
    ANONYMOUS = 2


RULE = np.dtype(
    [
        *((name, "i4") for name in ("cfa_offset", "cfa_extra")),
        ("offset", "i4", len(COLUMNS)),
        ("how", "u1", len(COLUMNS)),
        *((name, "u1") for name in ("kind", "cfa_register", "guessed")),
        ("padding", "u1", 5),
    ]
)
ROW = np.dtype([("address", "u4"), ("rule", "u4")])
CFI_ROW = np.dtype([("address", "i8"), ("rule", "u4"), ("entry", "u4")])
CFI_ENTRY = np.dtype([("start", "i8"), ("end", "i8")])
REGION = np.dtype(
    [
        *((name, "u8") for name in ("start", "end", "file_offset", "table_base", "rows", "rules")),
        ("row_count", "u4"),
        ("fd", "i4"),
        ("state", "u4"),
        ("table_id", "u4"),
        *((name, "u8") for name in ("entry_starts", "entry_count", "load_bias")),
    ]
)
WALKED = np.dtype(
    [
        *((name, "u8") for name in ("leaf", "callers")),
        ("stack_need", "u4"),
        *((name, "u2") for name in ("end", "may_run_python")),
    ]
)


class CfiSection(ctypes.Structure):
    """The CFI parser's input: struct ts_cfi_section."""

    _fields_ = (
        ("data", c_char_p),
        *((name, c_uint64) for name in ("size", "address", "code_start", "code_end")),
        *((name, c_uint32) for name in ("is_debug_frame", "ends_at_terminator")),
    )


class Cfi(ctypes.Structure):
    """The CFI parser's output: struct ts_cfi."""

    _fields_ = (
        *((name, c_void_p) for name in ("rows", "entries", "rules")),
        *((name, c_uint64) for name in ("row_count", "entry_count", "rule_count", "damaged")),
    )


class Cursor(ctypes.Structure):
    """The registers of one frame: struct ts_cursor."""

    _fields_ = (
        ("pc", c_uint64),
        ("registers", c_uint64 * REGISTERS),
        *((name, c_uint16) for name in ("known", "in_memory", "exact", "guessed")),
    )


class Hint(ctypes.Structure):
    """A heuristic rule that a walk has confirmed: struct ts_hint."""

    _fields_ = (
        ("address", c_uint64),
        ("rule", c_uint8 * RULE.itemsize),
    )


DeriveRule = ctypes.CFUNCTYPE(ctypes.c_int, c_uint32, c_uint64, c_void_p)


class InterpreterCode(ctypes.Structure):
    """Where a Python interpreter's code is, as starts and ends: struct ts_interpreter_code."""

    _fields_ = (("loops", c_uint64 * 4), ("own", c_uint64 * 2), ("greenlet", c_uint64 * 2))


class Walk(ctypes.Structure):
    """The input and output of one deferred walk: struct ts_walk."""

    _fields_ = (
        ("cursor", Cursor),
        ("stack", c_char_p),
        ("stack_size", c_uint64),
        ("regions", c_void_p),
        ("derive_rule", DeriveRule),
        ("known_hints", c_void_p),
        ("interpreter", ctypes.POINTER(InterpreterCode)),
        ("region_count", c_uint32),
        ("live_tid", ctypes.c_int32),
        *((name, c_uint32) for name in ("asked_size", "stack_is_cut", "depth")),
        *((name, c_uint32) for name in ("wanted_region", "hint_count", "stack_need")),
        ("hints", Hint * MAX_HINTS),
        ("frames", c_uint64 * MAX_FRAMES),
    )


class Copy(ctypes.Structure):
    """A sample's registers, before the bytes of its stack: struct ts_copy."""

    _fields_ = (
        ("cursor", Cursor),
        ("time", c_uint64),
        *((name, c_uint32) for name in ("pid", "tid", "size", "asked_size")),
    )


class Space(ctypes.Structure):
    """A process's mappings: struct ts_space."""

    _fields_ = (
        ("regions", c_void_p),
        *((name, c_uint32) for name in ("region_count", "owner")),
        ("interpreter", InterpreterCode),
    )


class Buffer(ctypes.Structure):
    """Memory that C has filled and handed over: struct ts_buffer."""

    _fields_ = (("data", c_void_p), ("size", c_uint64), ("capacity", c_uint64))

    def as_array(self, dtype: DTypeLike) -> Array:
        """Returns an array that owns the memory. Call it once."""
        if not self.data:
            return np.zeros(0, dtype)
        # A ctypes array would make a new class for each size.
        memory = _Memory(self.data, self.size)
        return np.asarray(memory).view(dtype)


class _Memory:
    """A block from C's allocator, which is released with the last array that refers to it."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, False),
        }
        weakref.finalize(self, library().ts_release, c_void_p(address)).atexit = False


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(__file__).with_name("libtausample_unwind.so")))
