"""A binary's function symbols, from all its symbol tables, read with numpy."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tausample.catalog import binaries
from tausample.columns.tables import Array
from tausample.symbolize.elf.file import (
    SHN_LORESERVE,
    SHN_XINDEX,
    SHT_DYNSYM,
    SHT_SYMTAB,
    SHT_SYMTAB_SHNDX,
    ElfError,
    ElfFile,
    Section,
    decode,
)

ELF_SYMBOL = np.dtype(
    [
        ("name", "u4"),
        ("info", "u1"),
        ("other", "u1"),
        ("section", "u2"),
        ("address", "u8"),
        ("size", "u8"),
    ]
)
_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC = 0, 2, 10
_LARGEST_FUNCTION = 1 << 32
# How many earlier symbols may lie inside the one that covers an address.
_NESTING = 64


class Symbol(NamedTuple):
    """A function's symbol. Its name is as the linker has it, without a version."""

    name: str
    address: int
    size: int  # 0 where hand-written code gives none
    is_local: bool
    is_ifunc: bool


def preference(symbol: Symbol) -> tuple[bool, bool, int, int, str]:
    """A sort key that puts first, of several aliases, the one that a programmer calls: `read`
    before `__read`, and `MPI_` before `PMPI_`."""
    name = symbol.name
    return not symbol.size, symbol.is_local, len(name) - len(name.lstrip("_")), len(name), name


def read_table(elf: ElfFile, section: Section) -> tuple[Array, bytes]:
    """A symbol table's entries and their strings."""
    if section.link >= len(elf.sections):
        raise ElfError(binaries.SYMBOLS_DAMAGED())
    data = elf.contents(section)
    entries = np.frombuffer(data, ELF_SYMBOL, len(data) // ELF_SYMBOL.itemsize)
    return entries, elf.contents(elf.sections[section.link]) + b"\0"


def string_at(strings: bytes, offset: int) -> str:
    """Returns a symbol's name from a string table, without a version such as `@GLIBC_2.2.5`."""
    return decode(strings[offset : strings.find(b"\0", offset)].partition(b"@")[0])


def _section_indices(elf: ElfFile, table: int, entries: Array) -> Array:
    """Returns the index of each symbol's section, or 0 for a symbol that is in none."""
    numbers = entries["section"].astype(np.uint32)
    indices = np.where(numbers < SHN_LORESERVE, numbers, 0)
    large = next((s for s in elf.sections if (s.type, s.link) == (SHT_SYMTAB_SHNDX, table)), None)
    if large is None:
        return indices
    if len(data := elf.contents(large)) != 4 * len(entries):
        raise ElfError(binaries.SYMBOLS_DAMAGED())
    return np.where(numbers == SHN_XINDEX, np.frombuffer(data, "u4"), indices)


def _functions(elf: ElfFile, entries: Array, strings: bytes, sections: Array) -> Array:
    kind, is_local = entries["info"] & 15, entries["info"] >> 4 == 0
    code = [index for index, section in enumerate(elf.sections) if section.is_code]
    is_function = (kind == _STT_FUNC) | (kind == _STT_GNU_IFUNC) | (kind == _STT_NOTYPE) & ~is_local
    is_sound = (entries["name"] < len(strings)) & (entries["size"] < _LARGEST_FUNCTION)
    is_named = (entries["name"] > 0) & (entries["address"] < 1 << 62)
    functions: Array = entries[is_function & is_sound & is_named & np.isin(sections, code)]
    return functions


class SymbolTable:
    """The function symbols of a binary and its debug file, sorted by address."""

    def __init__(self, files: Iterable[ElfFile]) -> None:
        parts, self._strings = [np.zeros(0, ELF_SYMBOL)], b""
        self.has_locals = False  # so that no function is missing between two symbols
        for elf in files:
            for index, section in enumerate(elf.sections):
                if section.type not in (SHT_SYMTAB, SHT_DYNSYM):
                    continue
                try:
                    entries, strings = read_table(elf, section)
                    sections = _section_indices(elf, index, entries)
                except ElfError:
                    elf.problems.append(binaries.SYMBOLS_DAMAGED())
                    continue
                parts.append(_functions(elf, entries, strings, sections))
                parts[-1]["name"] += len(self._strings)
                self._strings += strings
                self.has_locals |= section.type == SHT_SYMTAB
        entries = np.concatenate(parts)
        self._entries = entries[np.argsort(entries["address"], kind="stable")]
        self.addresses = self._entries["address"].astype(np.int64)
        self._ends = self.addresses + self._entries["size"].astype(np.int64)

    def _symbols(self, entries: Array) -> list[Symbol]:
        return [
            Symbol(
                name=string_at(self._strings, name),
                address=address,
                size=size,
                is_local=info >> 4 == 0,
                is_ifunc=info & 15 == _STT_GNU_IFUNC,
            )
            for name, info, _, _, address, size in entries.tolist()
        ]

    def starting_at(self, address: int) -> Symbol | None:
        """Returns the preferred one of the symbols that start at an address."""
        first, last = self.addresses.searchsorted([address, address + 1])
        return min(self._symbols(self._entries[first:last]), key=preference, default=None)

    def covering(self, address: int) -> Symbol | None:
        """Returns the innermost symbol whose size covers an address."""
        last = int(self.addresses.searchsorted(address, "right"))
        first = max(last - _NESTING, 0)
        inside = self._entries[first:last][self._ends[first:last] > address]
        innermost = inside[inside["address"] == inside["address"].max(initial=0)]
        return min(self._symbols(innermost), key=preference, default=None)

    def last_before(self, address: int) -> Symbol | None:
        """Returns the nearest symbol that starts at or before an address."""
        index = int(self.addresses.searchsorted(address, "right")) - 1
        return self.starting_at(int(self.addresses[index])) if index >= 0 else None

    def containing(self, text: str) -> list[Symbol]:
        """The symbols whose raw names contain `text`, and perhaps a few more."""
        if not text:
            return self._symbols(self._entries)
        needle = re.compile(re.escape(text.encode(errors="surrogateescape")))
        hits = np.array([match.start() for match in needle.finditer(self._strings)], np.int64)
        if not len(hits):
            return []
        # Linkers let a name be the tail of another, so compare where the strings end.
        ends = np.flatnonzero(np.frombuffer(self._strings, np.uint8) == 0)
        same_string = np.isin(ends.searchsorted(self._entries["name"]), ends.searchsorted(hits))
        return self._symbols(self._entries[same_string])
