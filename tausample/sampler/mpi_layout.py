"""Finds, in an MPI library's file, what bpf/programs/mpi_objects.h needs to read its objects."""

from typing import NamedTuple

import numpy as np

from tausample.runtime.apis import Abi
from tausample.symbolize import symbols
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf import SHT_DYNSYM, SHT_SYMTAB, ElfError, ElfFile

# MPICH's numbers for the kinds of object: datatypes, communicators and windows.
_POOL_KINDS = (3, 1, 8)
_OBJECT_BYTES = range(128, 4096, 8)
_MOST_IN_FIRST_BLOCK = 4096
_KNOWN_SIZES = {b"ompi_mpi_short": 2, b"ompi_mpi_int": 4, b"ompi_mpi_double": 8}


class Layout(NamedTuple):
    abi: Abi
    # For MPICH the addresses of three pools. For Open MPI the first is where a type has its size.
    words: tuple[int, ...] = (0, 0, 0)


def _addresses(elf: ElfFile, names: list[bytes]) -> dict[bytes, int]:
    """Of variables, which a Binary's symbols leave out."""
    found: dict[bytes, int] = {}
    for section in (each for each in elf.sections if each.type in (SHT_DYNSYM, SHT_SYMTAB)):
        entries, strings = symbols.read_table(elf, section)
        entries = entries[entries["section"] != 0]
        for name in names:
            at = -1
            while (at := strings.find(name + b"\0", at + 1)) >= 0:
                for address in entries["address"][entries["name"] == at].tolist():
                    found[name] = address
    return found


def _size_offset(elf: ElfFile, types: dict[bytes, int]) -> int:
    """The first word that holds the size in each of these predefined types."""
    words = {name: np.frombuffer(elf.bytes_at(types[name], 128), "u8") for name in _KNOWN_SIZES}
    is_size = np.all([words[name] == size for name, size in _KNOWN_SIZES.items()], axis=0)
    return 8 * int(is_size.argmax())


def _pools(elf: ElfFile) -> tuple[int, ...]:
    """A pool begins as zeros, its kind, its objects' size, and its first block and length."""
    if (section := elf.section(".data")) is None:
        return 0, 0, 0
    words = np.frombuffer(elf.contents(section), "u4", section.size // 4)
    places = np.arange(8 + section.address // 4 % 2, len(words) - 5, 2)
    for before in range(2, 9):
        places = places[words[places - before] == 0]
    places = places[np.isin(words[places], _OBJECT_BYTES) & (words[places + 1] == 0)]
    places = places[(words[places + 4] > 0) & (words[places + 4] <= _MOST_IN_FIRST_BLOCK)]
    matches = (places[words[places - 1] == kind].tolist() for kind in _POOL_KINDS)
    return tuple(section.address + 4 * each[0] if len(each) == 1 else 0 for each in matches)


def layout_of(binary: Binary) -> Layout:
    try:
        found = _addresses(binary.elf, [*_KNOWN_SIZES, b"MPIR_Dup_fn", b"MPIR_Comm_mem"])
        if _KNOWN_SIZES.keys() <= found.keys():
            return Layout(Abi.OPEN_MPI, (_size_offset(binary.elf, found), 0, 0))
        return Layout(Abi.MPICH, _pools(binary.elf)) if found else Layout(Abi.UNKNOWN)
    except (ElfError, ValueError):
        return Layout(Abi.UNKNOWN)
