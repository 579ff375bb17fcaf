"""Names the linker's call stubs, which have no symbols, after the functions that they lead to."""

import functools

import numpy as np

from tausample.symbolize.elf import symbols
from tausample.symbolize.elf.file import SHT_RELA, ElfError, ElfFile

SUFFIX = "@plt"
_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")
_RELOCATION = np.dtype([("place", "u8"), ("type", "u4"), ("symbol", "u4"), ("addend", "i8")])
_JUMP_THROUGH_SLOT = b"\xff\x25"


class Stubs:
    """The PLT stubs of one file. It caches the sections, since a large library's are megabytes."""

    def __init__(self, elf: ElfFile, table: symbols.SymbolTable) -> None:
        self._elf, self._table = elf, table
        self._contents = functools.cache(elf.contents)
        self._symbols = functools.cache(functools.partial(symbols.read_table, elf))

    def _target(self, slot: int) -> str | None:
        for section in self._elf.sections:
            if section.type != SHT_RELA:
                continue
            data = self._contents(section)
            relocations = np.frombuffer(data, _RELOCATION, len(data) // _RELOCATION.itemsize)
            for _, _, index, addend in relocations[relocations["place"] == slot].tolist():
                if not index:  # an IFUNC, known by its resolver's address
                    return symbol.name if (symbol := self._table.starting_at(addend)) else None
                entries, strings = self._symbols(self._elf.sections[section.link])
                return symbols.string_at(strings, int(entries["name"][index]))
        return None

    def at(self, address: int) -> tuple[str, int, int] | None:
        """Returns the name, start and end of the stub that holds an address, if one does."""
        of_stubs = (each for each in self._elf.sections if each.name in _SECTIONS)
        section = next((each for each in of_stubs if 0 <= address - each.address < each.size), None)
        if section is None:
            return None
        try:
            code = self._contents(section)
            size = 8 if code[:2] == code[8:10] == _JUMP_THROUGH_SLOT or len(code) == 8 else 16
            start = (address - section.address) // size * size
            stub = code[start : start + size]
            start += section.address
            if (jump := stub.find(_JUMP_THROUGH_SLOT)) < 0:
                return None
            distance = int.from_bytes(stub[jump + 2 : jump + 6], "little", signed=True)
            name = self._target(slot) if (slot := start + jump + 6 + distance) >= 0 else None
        except (ElfError, IndexError):
            return None
        return (name + SUFFIX, start, start + size) if name else None
