"""Finds the symbols by which an interpreter is known."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tausample.symbolize.elf.file import SHT_DYNSYM, SHT_RELA, ElfError, ElfFile
from tausample.symbolize.elf.symbols import read_table

LOOP, RUNTIME, CODE_TYPE = "_PyEval_EvalFrameDefault", "_PyRuntime", "PyCode_Type"
_RELOCATION = np.dtype([("address", "u8"), ("type", "u4"), ("symbol", "u4"), ("addend", "i8")])


class Definition(NamedTuple):
    """Where a file defines a function or a variable."""

    address: int
    size: int


def definitions(elf: ElfFile, table_type: int, names: Iterable[str]) -> dict[str, Definition]:
    """Returns those of the names that a type of symbol table defines. May raise ElfError."""
    found = {}
    for section in (each for each in elf.sections if each.type == table_type):
        entries, strings = read_table(elf, section)
        entries = entries[entries["section"] != 0]
        for name in names:
            for entry in entries[np.isin(entries["name"], _places(strings, name))][:1]:
                found[name] = Definition(int(entry["address"]), int(entry["size"]))
    return found


def exported(elf: ElfFile, names: Iterable[str]) -> dict[str, int]:
    """Returns the addresses of those of the names that a file exports."""
    try:
        return {name: each.address for name, each in definitions(elf, SHT_DYNSYM, names).items()}
    except ElfError:
        return {}


def slot_of(elf: ElfFile, name: str) -> int:
    """Returns where the loader puts the address of a function that a file imports, or 0."""
    try:
        for section in elf.sections:
            if section.type != SHT_RELA or not 0 < section.link < len(elf.sections):
                continue
            if elf.sections[section.link].type != SHT_DYNSYM:
                continue
            entries, strings = read_table(elf, elf.sections[section.link])
            named = np.flatnonzero(np.isin(entries["name"], _places(strings, name)))
            data = elf.contents(section)
            relocations = np.frombuffer(data, _RELOCATION, len(data) // _RELOCATION.itemsize)
            for relocation in relocations[np.isin(relocations["symbol"], named)]:
                return int(relocation["address"])
    except ElfError:
        pass
    return 0


def _places(strings: bytes, name: str) -> list[int]:
    """Returns where a string table has a name. It may be the tail of a longer one."""
    places, needle = [], name.encode() + b"\0"
    at = strings.find(needle)
    while at >= 0:
        places.append(at)
        at = strings.find(needle, at + 1)
    return places
