""".eh_frame and .debug_frame, through the C parser and into a table."""

import ctypes
import struct
import subprocess
from pathlib import Path

import numpy as np

from tausample.symbolize.elf.file import ElfFile, memory_file
from tausample.symbolize.unwind import native, table

_ADDRESS, _CODE_END = 0x2000, 1 << 30
_NAMES = b"\0.eh_frame\0.debug_frame\0"
_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p


def seeds():
    source, found = Path(__file__).with_name("seeds") / "frames.s", []
    for name in (".eh_frame", ".debug_frame"):
        text = f".cfi_sections {name}\n{source.read_text()}"
        command = ["gcc", "-shared", "-nostdlib", "-x", "assembler", "-", "-o", "frames.so"]
        subprocess.run(command, input=text, text=True, check=True)
        with open("frames.so", "rb") as file:
            found.append(ElfFile(file.fileno()).named_contents(name))
    return found


def _parse(data, is_debug_frame):
    """From a block of the exact size, so that a sanitizer sees the first byte too many."""
    block, library, cfi = _libc.malloc(len(data)), native.library(), native.Cfi()
    ctypes.memmove(block, data, len(data))
    section = native.CfiSection(
        ctypes.c_char_p(block), len(data), _ADDRESS, 0, _CODE_END, is_debug_frame, len(data) % 2
    )
    assert library.ts_parse_cfi(ctypes.byref(section), ctypes.byref(cfi)) == 0
    rows, entries = (
        np.frombuffer(ctypes.string_at(address or 0, count * kind.itemsize), kind)
        for address, count, kind in (
            (cfi.rows, cfi.row_count, native.CFI_ROW),
            (cfi.entries, cfi.entry_count, native.CFI_ENTRY),
        )
    )
    library.ts_free_cfi(ctypes.byref(cfi))
    _libc.free(ctypes.c_void_p(block))
    own = entries[rows["entry"]]
    assert len(rows) <= len(data) and (rows["rule"] < cfi.rule_count).all()
    assert ((own["start"] <= rows["address"]) & (rows["address"] < own["end"])).all()
    assert (entries["end"] <= _CODE_END).all()


def _elf_around(data):
    """It has `data` as both sections."""
    sizes = (64, 56, 1, 64, 3, 2)
    header = struct.pack("<16sHHIQQQI6H", b"\x7fELF\2\1", 3, 62, 1, 0x1000, 64, 120, 0, *sizes)
    code = struct.pack("<IIQQQQQQ", 1, 5, 0, 0, 0, _CODE_END, _CODE_END, 4096)
    names_at = 120 + 3 * 64
    places = [(name, names_at + len(_NAMES), len(data)) for name in (1, 11)]
    sections = (
        struct.pack("<IIQQQQ24x", name, 1, 0, _ADDRESS, offset, size)
        for name, offset, size in (*places, (0, names_at, len(_NAMES)))
    )
    return b"".join([header, code, *sections, _NAMES, data])


def table_of(data):
    with open(memory_file(_elf_around(data)), "rb") as file:
        return table.build_table([ElfFile(file.fileno())], np.array([0x1000, 0x1010]))


def eh_frame(data):
    for is_debug_frame in (False, True):
        _parse(data, is_debug_frame)
    built = table_of(data)
    addresses = built.rows["address"]
    assert addresses[0] == 0 and (addresses[1:] > addresses[:-1]).all()
    assert built.rows["rule"].max() < len(built.rules)
    assert built.rules["cfa_register"][built.rules["kind"] > 0].max() < native.REGISTERS
