"""The unwinder's C library and its structures (rule.h, cfi.h, walk.h). A test compares them."""

import ctypes
import enum
import functools
from ctypes import c_char_p, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np

MAX_FRAMES = 512
MAX_HINTS = 16
GUESSED = 1 << 63
NEED_TABLE = 254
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
    NONE = 0
    OFFSET = 1
    LOAD = 2
    PLT = 3
    SIGNAL = 4
    ROOT = 5


class Saved(enum.IntEnum):
    SAME = 0
    UNDEFINED = 1
    AT_CFA = 2
    AT_REGISTER = 3
    IN_REGISTER = 4
    IS_CFA = 5
    AT_ALIGNED_CFA = 6


class RegionState(enum.IntEnum):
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
        *(("row_count", "u4"), ("fd", "i4"), ("state", "u4"), ("padding", "u4")),
    ]
)


class CfiSection(ctypes.Structure):
    _fields_ = (
        ("data", c_char_p),
        *((name, c_uint64) for name in ("size", "address", "code_start", "code_end")),
        *((name, c_uint32) for name in ("is_debug_frame", "ends_at_terminator")),
    )


class Cfi(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("rows", "entries", "rules")),
        *((name, c_uint64) for name in ("row_count", "entry_count", "rule_count", "damaged")),
    )


class Cursor(ctypes.Structure):
    _fields_ = (
        ("pc", c_uint64),
        ("registers", c_uint64 * REGISTERS),
        *((name, c_uint16) for name in ("known", "in_memory", "exact", "guessed")),
    )


class Hint(ctypes.Structure):
    _fields_ = (
        ("address", c_uint64),
        ("rule", c_uint8 * RULE.itemsize),
    )


DeriveRule = ctypes.CFUNCTYPE(ctypes.c_int, c_uint32, c_uint64, c_void_p)


class Walk(ctypes.Structure):
    _fields_ = (
        ("cursor", Cursor),
        ("stack", c_char_p),
        ("stack_size", c_uint64),
        ("regions", c_void_p),
        ("derive_rule", DeriveRule),
        *((name, c_uint32) for name in ("region_count", "stack_is_cut", "depth")),
        *((name, c_uint32) for name in ("wanted_region", "hint_count", "padding")),
        ("hints", Hint * MAX_HINTS),
        ("frames", c_uint64 * MAX_FRAMES),
    )


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(__file__).with_name("libtausample_unwind.so")))
