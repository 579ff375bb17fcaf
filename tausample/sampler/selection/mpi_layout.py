"""Finds, in an MPI library's file, what bpf/programs/mpi_objects.h needs to read its objects."""

from collections.abc import Set
from typing import NamedTuple

import numpy as np

from tausample.runtime.apis import Abi
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf import dynamic, symbols
from tausample.symbolize.elf.file import SHT_DYNSYM, SHT_SYMTAB, ElfError, ElfFile

# MPICH's numbers for the kinds of object: datatypes, communicators and windows.
_POOL_KINDS = (3, 1, 8)
_OBJECT_BYTES = range(128, 4096, 8)
_MOST_IN_FIRST_BLOCK = 4096
_KNOWN_SIZES = {b"ompi_mpi_short": 2, b"ompi_mpi_int": 4, b"ompi_mpi_double": 8}
# Symbols that tell libraries apart.
_OF_MPICH = frozenset({b"MPIR_Dup_fn", b"MPIR_Comm_mem"})
_OF_ALL_MPICH = b"MPII_Comm_get_attr"  # also in a stripped libmpi_abi
_OF_MPICH_WITH_STANDARD_ABI = b"abi_datatype_builtins"  # also in a program that has it linked in
_ABI_VERSION = b"PMPI_Abi_get_version"
_LARGE_PARTITIONS = b"PMPI_Psend_init_c"


class Layout(NamedTuple):
    """Which MPI a library is, and where BPF finds the sizes of its objects."""

    abi: Abi
    # For MPICH the addresses of three pools. For Open MPI the first is where a type has its size.
    words: tuple[int, ...] = (0, 0, 0)
    has_wide_partitions: bool = True  # MPI_Psend_init takes an MPI_Count, and has no _c form


def _addresses(elf: ElfFile, names: list[bytes]) -> dict[bytes, int]:
    """Returns the addresses of variables, which a Binary's symbols leave out."""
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
    """Returns where Open MPI's datatypes have their size, found from three predefined ones."""
    words = {name: np.frombuffer(elf.bytes_at(types[name], 128), "u8") for name in _KNOWN_SIZES}
    is_size = np.all([words[name] == size for name, size in _KNOWN_SIZES.items()], axis=0)
    return 8 * int(is_size.argmax())


def _pools(elf: ElfFile) -> tuple[int, ...]:
    """Returns the addresses of MPICH's object pools, with 0 for one that is not found.

    In the file, a pool is some zeros, its kind, its objects' size, and then in the next whole word
    its first block, and that block's length. Before MPICH 4.3 the size is followed by padding.
    Since 5.0.2 the pool of types has no first block.
    """
    if (section := elf.section(".data")) is None:
        return 0, 0, 0
    words = np.frombuffer(elf.contents(section), "u4", section.size // 4)
    sizes = np.arange(8, len(words) - 5)
    for before in range(2, 9):
        sizes = sizes[words[sizes - before] == 0]
    is_padded = (section.address // 4 + sizes) % 2 == 0
    lengths = words[np.where(is_padded, sizes + 4, sizes + 3)]
    is_pool = np.isin(words[sizes], _OBJECT_BYTES) & (~is_padded | (words[sizes + 1] == 0))
    is_pool &= lengths <= _MOST_IN_FIRST_BLOCK
    addresses = []
    for kind in _POOL_KINDS:
        is_it = is_pool & (words[sizes - 1] == kind)
        matches = sizes[is_it & (lengths > 0)].tolist() or sizes[is_it].tolist()
        addresses.append(section.address + 4 * matches[0] if len(matches) == 1 else 0)
    return tuple(addresses)


def _abi_of(elf: ElfFile, found: Set[bytes]) -> Abi:
    """Returns a library's ABI, or UNKNOWN if BPF cannot read its objects."""
    if dynamic.soname(elf).startswith("libmpi_abi") or _OF_MPICH_WITH_STANDARD_ABI in found:
        # Only the implementation knows what the handles point to. A draft has no version to give.
        return Abi.STANDARD if {_OF_ALL_MPICH, _ABI_VERSION} <= found else Abi.UNKNOWN
    if _KNOWN_SIZES.keys() <= found:
        return Abi.OPEN_MPI
    return Abi.MPICH if found & _OF_MPICH else Abi.UNKNOWN


def layout_of(binary: Binary) -> Layout:
    """Returns the layout of an MPI library. That of a damaged file is unknown."""
    signs = [*_OF_MPICH, _OF_ALL_MPICH, _OF_MPICH_WITH_STANDARD_ABI, _ABI_VERSION]
    try:
        found = _addresses(binary.elf, [*_KNOWN_SIZES, *signs, _LARGE_PARTITIONS])
        if (abi := _abi_of(binary.elf, found.keys())) == Abi.UNKNOWN:
            return Layout(abi)
        is_open_mpi = abi == Abi.OPEN_MPI
        words = (_size_offset(binary.elf, found), 0, 0) if is_open_mpi else _pools(binary.elf)
        return Layout(abi, words, has_wide_partitions=_LARGE_PARTITIONS not in found)
    except (ElfError, ValueError):
        return Layout(Abi.UNKNOWN)
