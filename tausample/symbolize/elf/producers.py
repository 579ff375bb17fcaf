"""Reads DW_AT_producer: which compiler built the code at an address, and with which flags.

Only the first entry of a compilation unit is read, so the size of the DWARF hardly matters. The
numbers are those of chapter 7 of the DWARF 5 standard.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from tausample.symbolize.elf.file import ElfError, ElfFile, decode

_NAME, _PRODUCER, _STRING_OFFSETS_BASE = 0x03, 0x25, 0x72
_STRING, _STRP, _LINE_STRP, _STRX, _IMPLICIT_CONST = 0x08, 0x0E, 0x1F, 0x1A, 0x21
_INDEXED_STRINGS = (_STRX, 0x25, 0x26, 0x27, 0x28)
_ADDRESS = 0x01
_FIXED_SIZES = {
    **dict.fromkeys((0x19, _IMPLICIT_CONST), 0),
    **dict.fromkeys((0x0B, 0x0C, 0x25, 0x29), 1),
    **dict.fromkeys((0x05, 0x26, 0x2A), 2),
    **dict.fromkeys((0x27, 0x2B), 3),
    **dict.fromkeys((0x06, 0x28, 0x2C), 4),
    **dict.fromkeys((_ADDRESS, 0x07), 8),
}
_OFFSETS = (_STRP, _LINE_STRP, 0x17, 0x1D, 0x1F21)
_VARIABLE_NUMBERS = (0x0D, 0x0F, _STRX, 0x1B, 0x23, 0x1F01, 0x1F02)
_COMPILE_UNIT, _SKELETON_UNIT = 1, 4
_BLOCK_BYTES, _LONGEST_STRING = 4096, 16 << 10
_MOST_PACKED_BYTES = 1 << 20  # a compressed section can only be unpacked whole
_MOST_UNITS = 5000
_LONGEST_COMPILER = 200
# The flags that say how code was optimised. A recorded command line also has paths and macros,
# which are private, and gcc writes -march=native as over a hundred flags.
_FLAG = re.compile(
    r"-(O\w*|g|m(arch|cpu|tune)=[\w.+-]+|mavx(2|512f)?|a?x[A-Z][\w.,-]*|no-vec|[fq]openmp(-simd)?"
    r"|f(no-)?((tree-)?(loop-)?vectorize|fast-math|math-errno|lto))"
)
_UNREADABLE = ElfError, LookupError, ValueError


class _Cursor:
    """A position in a section, from which it reads the file as far as it must."""

    def __init__(self, section: "_Section", offset: int) -> None:
        self._section, self.offset = section, offset
        self._block, self._start = b"", offset

    def take(self, size: int) -> bytes:
        at = self.offset - self._start
        if not 0 <= at <= len(self._block) - size:
            self._block = self._section.read(self.offset, _BLOCK_BYTES)
            self._start, at = self.offset, 0
            if len(self._block) < size:
                raise ValueError("past the section's end")
        self.offset += size
        return self._block[at : at + size]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def leb128(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            value |= ((byte := self.take(1)[0]) & 0x7F) << shift
            if byte < 0x80:
                break
        return value

    def string(self) -> str:
        text, end, _ = self._section.read(self.offset, _LONGEST_STRING).partition(b"\0")
        if not end:  # a part of a producer could lack its -O
            raise ValueError("a string has no end")
        self.offset += len(text) + 1
        return decode(text)

    def extent(self) -> tuple[int, int]:
        """Reads a unit's length. Returns where the unit ends, and the size of its offsets."""
        length, offset_size = self.number(4), 4
        if length == 0xFFFFFFFF:
            length, offset_size = self.number(8), 8
        return self.offset + length, offset_size


class _Section:
    """A section of DWARF. It is empty if it is missing, or too slow to unpack."""

    def __init__(self, elf: ElfFile, name: str) -> None:
        self._elf, self._header = elf, elf.section(name)
        self._unpacked: bytes | None = None
        if self._header and self._header.is_compressed:
            is_small = self._header.size <= _MOST_PACKED_BYTES
            self._unpacked = elf.contents(self._header) if is_small else b""

    def read(self, offset: int, size: int) -> bytes:
        if self._unpacked is not None:
            return self._unpacked[offset : offset + size]
        if not self._header or offset >= self._header.size:
            return b""
        return self._elf.read(self._header.offset + offset, min(size, self._header.size - offset))

    def units(self) -> Iterator[tuple[int, _Cursor, int, int]]:
        """Yields each unit's start, a cursor after its length, its end, and its offsets' size."""
        start = 0
        for _ in range(_MOST_UNITS):
            if not self.read(start, 1):
                return
            cursor = _Cursor(self, start)
            end, offset_size = cursor.extent()
            yield start, cursor, end, offset_size
            start = end
        raise ValueError("too many units")


class _Unit(NamedTuple):
    """A compilation unit's source file and producer."""

    name: str | None
    producer: str | None


def _in_brief(producer: str) -> str:
    """Returns the compiler's name, and the last of each of its flags that is worth keeping."""
    compiler, dash, flags = producer.partition(" -")
    name = " ".join(word for word in compiler.split() if not re.search(r"^\.*/|/.*/", word))
    kept = dict.fromkeys(filter(_FLAG.fullmatch, reversed((dash + flags).split())))
    return " ".join([name[:_LONGEST_COMPILER], *reversed(kept)])


class Producers:
    """The producers of one file's compilation units."""

    def __init__(self, elf: ElfFile) -> None:
        self._section = functools.cache(functools.partial(_Section, elf))
        self._unit = functools.cache(self._read_unit)

    def _at(self, name: str, offset: int) -> _Cursor:
        return _Cursor(self._section(name), offset)

    def _forms(self, table: int, code: int) -> list[tuple[int, int]]:
        """Returns the attributes and forms of one abbreviation."""
        cursor = self._at(".debug_abbrev", table)
        while found := cursor.leb128():
            cursor.leb128()  # the tag
            cursor.take(1)  # whether it has children
            forms = []
            while (pair := (cursor.leb128(), cursor.leb128())) != (0, 0):
                forms.append(pair)
                if pair[1] == _IMPLICIT_CONST:
                    cursor.leb128()
            if found == code:
                return forms
        raise KeyError(code)

    def _read_unit(self, offset: int) -> _Unit | None:
        cursor = self._at(".debug_info", offset)
        offset_size = cursor.extent()[1]
        if cursor.number(2) < 5:
            table = cursor.number(offset_size)
            cursor.take(1)  # the size of an address
        else:
            kind, _, table = cursor.number(1), cursor.number(1), cursor.number(offset_size)
            if kind not in (_COMPILE_UNIT, _SKELETON_UNIT):
                return None
            cursor.take(8 if kind == _SKELETON_UNIT else 0)
        texts: dict[int, str] = {}
        numbers: dict[int, tuple[int, int]] = {}
        for attribute, form in self._forms(table, cursor.leb128()):
            if form == _STRING:
                texts[attribute] = cursor.string()
            elif form in _VARIABLE_NUMBERS:
                numbers[attribute] = form, cursor.leb128()
            else:
                size = offset_size if form in _OFFSETS else _FIXED_SIZES[form]
                numbers[attribute] = form, cursor.number(size)
        for attribute in numbers.keys() & {_NAME, _PRODUCER}:
            form, value = numbers[attribute]
            if form in _INDEXED_STRINGS and _STRING_OFFSETS_BASE in numbers:
                place = numbers[_STRING_OFFSETS_BASE][1] + value * offset_size
                form, value = _STRP, self._at(".debug_str_offsets", place).number(offset_size)
            if form in (_STRP, _LINE_STRP):
                strings = ".debug_str" if form == _STRP else ".debug_line_str"
                texts[attribute] = self._at(strings, value).string()
        producer = texts.get(_PRODUCER)
        return _Unit(texts.get(_NAME), producer and _in_brief(producer))

    @functools.cached_property
    def _ranges(self) -> list[tuple[int, int, int]]:
        """The start, size and unit of each range of code in .debug_aranges."""
        found = []
        for start, cursor, end, offset_size in self._section(".debug_aranges").units():
            cursor.take(2)  # the version
            unit = cursor.number(offset_size)
            cursor.take(2)  # the sizes of an address and of a segment
            cursor.take((start - cursor.offset) % 16)
            while cursor.offset < end:
                address, size = cursor.number(8), cursor.number(8)
                if address:  # the linker moves discarded functions to 0
                    found.append((address, size, unit))
        return found

    @functools.cached_property
    def _units_without_ranges(self) -> list[_Unit]:
        listed = {unit for _, _, unit in self._ranges}
        starts = (start for start, *_ in self._section(".debug_info").units())
        return list(filter(None, (self._unit(start) for start in starts if start not in listed)))

    def at(self, address: int, source: str) -> str | None:
        """Returns the producer of the function at `address`, whose lines are in the file `source`.

        clang lists no ranges. Its units are told by their source files, and a function from a
        header has a producer only if they all have the same.
        """
        with contextlib.suppress(*_UNREADABLE):
            for start, size, offset in self._ranges:
                if 0 <= address - start < size:
                    unit = self._unit(offset)
                    return unit.producer if unit else None
            units, name = self._units_without_ranges, os.path.basename(source)
            named = [unit for unit in units if os.path.basename(unit.name or "") == name]
            if len(producers := {unit.producer for unit in named or units}) == 1:
                return producers.pop()
        return None
