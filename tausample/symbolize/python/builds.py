"""Recognises a build of Python in a binary, and chooses its layout."""

import functools
import re
from dataclasses import dataclass

from tausample.catalog import python as notes
from tausample.catalog.notes import Note
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf.file import SHT_DYNSYM, SHT_SYMTAB, ElfError, ElfFile
from tausample.symbolize.python import debug_offsets, layouts
from tausample.symbolize.python.layouts import LAYOUTS, Layout
from tausample.symbolize.python.own_code import OwnCode
from tausample.symbolize.python.symbols import CODE_TYPE, LOOP, RUNTIME, Definition, definitions

_VERSION, _FRAME_TYPE = "Py_Version", "PyFrame_Type"
# Before 3.11 there is no Py_Version. Each of these functions came with that minor version.
_NEWCOMERS = {10: "PyIter_Send", 9: "PyCMethod_New", 8: "Py_BytesMain"}
_OLD_LOOP, _PYPY = "PyEval_EvalFrameEx", "pypy_main_startup"
_NAMES = (LOOP, RUNTIME, CODE_TYPE, _VERSION, _FRAME_TYPE, _OLD_LOOP, _PYPY, *_NEWCOMERS.values())
_LEVELS = {0xA: "a", 0xB: "b", 0xC: "rc"}
# The size of a frame object with no variables, by minor version.
_FRAME_OBJECT_BYTES = {9: 368, 10: 360}
_TYPE_SIZE_AFTER_LENGTH = 16  # tp_basicsize follows ob_size and tp_name

_Symbols = dict[str, Definition]


@dataclass(eq=False)
class Build:
    """An interpreter whose frames can be read. Addresses are its file's own."""

    binary: Binary
    version: str  # as in 3.13.1, with a `t` if it is free-threaded
    layout: Layout
    runtime: Definition
    code_type: int
    loop: Definition

    @functools.cached_property
    def own_code(self) -> OwnCode:
        return OwnCode(self.binary, self.loop)


def recognise(binary: Binary) -> Build | Note | None:
    """Returns the interpreter in a binary, or a note on why it cannot be read; None without one."""
    try:
        symbols = definitions(binary.elf, SHT_DYNSYM, _NAMES)
        if not {LOOP, RUNTIME, CODE_TYPE} <= symbols.keys():
            symbols |= definitions(binary.elf, SHT_SYMTAB, _NAMES)
        if _PYPY in symbols:
            return notes.UNKNOWN_VERSION(version="PyPy", path=binary.path)
        if {LOOP, RUNTIME, CODE_TYPE} <= symbols.keys():
            return _build(binary, symbols)
        if {_OLD_LOOP, CODE_TYPE} <= symbols.keys():
            return notes.UNKNOWN_VERSION(version="Python 3.6 or older", path=binary.path)
        if binary.elf.section(".PyRuntime"):
            return notes.STRIPPED(path=binary.path)
    except ElfError:
        pass  # the binary's own problems are reported when its frames are named
    return None


def _build(binary: Binary, symbols: _Symbols) -> Build | Note:
    elf = binary.elf
    minor, version = _version(elf, symbols)
    if (minor, False) not in LAYOUTS or re.search(r"\d[ab]", version):
        return notes.UNKNOWN_VERSION(version=f"Python {version}", path=binary.path)
    layout: Layout | None = LAYOUTS[minor, False]
    if minor in debug_offsets.INDICES:
        table = _contents(elf, symbols[RUNTIME].address, debug_offsets.SIZE)
        is_free_threaded = debug_offsets.is_free_threaded(table)
        layout = debug_offsets.confirm(LAYOUTS[minor, is_free_threaded], table)
        version += "t" if is_free_threaded else ""
    if layout is None or not _has_the_sizes(elf, symbols, layout):
        return notes.UNKNOWN_BUILD(version=f"Python {version}", path=binary.path)
    return Build(
        binary, version, layout, symbols[RUNTIME], symbols[CODE_TYPE].address, symbols[LOOP]
    )


def _contents(elf: ElfFile, address: int, size: int) -> bytes:
    """Returns the first value of a variable. One that is not in the file is zero."""
    return (elf.bytes_at(address, size) if elf.segment_at(address) else b"").ljust(size, b"\0")


def _word(elf: ElfFile, address: int) -> int:
    return int.from_bytes(_contents(elf, address, 8), "little")


def _version(elf: ElfFile, symbols: _Symbols) -> tuple[int, str]:
    """Returns the minor version of Python 3, or else 0, and the whole version as text."""
    if _VERSION in symbols:
        major, minor, micro, release = _contents(elf, symbols[_VERSION].address, 4)[::-1]
        level = _LEVELS.get(release >> 4)
        text = f"{major}.{minor}.{micro}" + (f"{level}{release & 15}" if level else "")
        return minor if major == 3 else 0, text
    minor = next((each for each, name in _NEWCOMERS.items() if name in symbols), 7)
    # Py_GetVersion's text is among the constants.
    pattern = rb"3\.%d\.\d{1,2}(?:(?:a|b|rc)\d)?(?=\+?\0)" % minor
    found = re.search(pattern, elf.named_contents(".rodata"))
    return minor, found[0].decode() if found else f"3.{minor}"


def _has_the_sizes(elf: ElfFile, symbols: _Symbols, layout: Layout) -> bool:
    """Whether the types give their objects the layout's sizes, as a fork of CPython would not."""
    expected = {CODE_TYPE: layout.code_size}
    if layout.version < layouts.version_number(11) and _FRAME_TYPE in symbols:
        expected[_FRAME_TYPE] = _FRAME_OBJECT_BYTES[layout.version & 0xFF]
    offset = layout.object_length + _TYPE_SIZE_AFTER_LENGTH
    return all(
        _word(elf, symbols[name].address + offset) == size for name, size in expected.items()
    )
