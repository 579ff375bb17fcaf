"""Names the linker's call stubs, which have no symbols, after the functions that they lead to."""

import numpy as np

from tausample.symbolize import symbols
from tausample.symbolize.elf import SHT_RELA, ElfError, ElfFile

SUFFIX = "@plt"
_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")
_RELOCATION = np.dtype([("place", "u8"), ("type", "u4"), ("symbol", "u4"), ("addend", "i8")])
_JUMP_THROUGH_SLOT = b"\xff\x25"


def _target(elf: ElfFile, table: symbols.SymbolTable, slot: int) -> str | None:
    for section in elf.sections:
        if section.type != SHT_RELA:
            continue
        data = elf.contents(section)
        relocations = np.frombuffer(data, _RELOCATION, len(data) // _RELOCATION.itemsize)
        for _, _, index, addend in relocations[relocations["place"] == slot].tolist():
            if not index:  # an IFUNC, known by its resolver's address
                return symbol.name if (symbol := table.starting_at(addend)) else None
            entries, strings = symbols.read_table(elf, elf.sections[section.link])
            return symbols.string_at(strings, int(entries["name"][index]))
    return None


def stub_at(elf: ElfFile, table: symbols.SymbolTable, address: int) -> tuple[str, int, int] | None:
    """The stub's name, start and end."""
    inside = (s for s in elf.sections if s.name in _SECTIONS and 0 <= address - s.address < s.size)
    if (section := next(inside, None)) is None:
        return None
    try:
        code = elf.contents(section)
        size = 8 if code[:2] == code[8:10] == _JUMP_THROUGH_SLOT or len(code) == 8 else 16
        start = (address - section.address) // size * size
        stub = code[start : start + size]
        start += section.address
        if (jump := stub.find(_JUMP_THROUGH_SLOT)) < 0:
            return None
        slot = start + jump + 6 + int.from_bytes(stub[jump + 2 : jump + 6], "little", signed=True)
        name = _target(elf, table, slot) if slot >= 0 else None
    except (ElfError, IndexError):
        return None
    return (name + SUFFIX, start, start + size) if name else None
