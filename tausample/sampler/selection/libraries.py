"""Finds the files that hold MPI, OpenSHMEM or OpenMP, and describes their functions to uprobes."""

import contextlib
import enum
import functools
import os
import re
import shutil
import struct
from collections.abc import Sequence
from typing import NamedTuple

from tausample import runtime
from tausample.recording import schema
from tausample.runtime import apis
from tausample.sampler.processes.files import Files, MappedFile
from tausample.sampler.selection import code_loading, mpi_layout, openmp_entries
from tausample.sampler.system import loader
from tausample.sampler.system.user import as_calling_user
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf.symbols import Symbol

# Symbols that mark a real implementation: other tools' wrappers and serial stubs have no PMPI.
_SIGNS_AS_TEXT = (b"PMPI_Init", b"pmpi_init_", b"shmem_barrier_all")
_SIGNS = {"PMPI_Init", "PMPI_Init_thread", "pmpi_init_", "pmpi_init_f08_", "shmem_barrier_all"}
_LINKED_WRAPPERS = re.compile(rb"__wrap_(MPI|shmem)_")
_MOST_PROGRAMS, _MOST_WORDS = 8, 256
# Only a hint at which files to read. What a file is, its symbols decide.
_LIKELY_NAME = re.compile(r"mpi|shmem|sma|omp")
# Parts of a command that may keep the preloaded runtime from the program.
_EVASION = re.compile(
    r"LD_PRELOAD=(?!\S*(\$\{?LD_PRELOAD|" + runtime.LIBRARY.stem + r"))|(-u|unset)[ =]?LD_PRELOAD"
    r"|\benv (-i?|--ignore-environment) |\bunshare( -\S+)* (-[a-zA-Z]*n|--net)"
)


class Family(enum.Enum):
    """The kinds of library whose calls are timed without being asked for.

    OpenSHMEM counts as MPI, because a call of one inside the other is not timed by itself.
    """

    MPI = enum.auto()
    OPENMP = enum.auto()


# What a program's symbols mention if it starts such a library.
STARTERS = {
    Family.MPI: (b"MPI_Init", b"mpi_init", b"shmem_init", b"start_pes"),
    Family.OPENMP: openmp_entries.SIGNS,
}


class Library(NamedTuple):
    """An implementation of MPI, OpenSHMEM or OpenMP, and the file that holds it."""

    file: MappedFile
    family: Family
    is_linked_in: bool  # into a program, where the preloaded runtime cannot come between

    def is_entry(self, address: int) -> bool:
        """Whether an address of the file lies in a function that would have a timer."""
        binary = self.file.binary
        if not (binary and (symbol := binary.symbols.covering(address))):
            return False
        if self.family == Family.MPI:
            return symbol.address in functions_of(binary)
        return any(each.address == symbol.address for each in openmp_entries.functions_of(binary))


def family_of(timer: schema.Timer) -> Family | None:
    """Returns the family of library that a timer belongs to, or None."""
    if timer.group == "openmp":
        return Family.OPENMP
    return Family.MPI if timer.is_of_library and timer.group in ("mpi", "shmem") else None


def subject_of(found: Sequence[Library]) -> str:
    """Returns what a note calls the timed parts of one family's libraries."""
    if found[0].family == Family.OPENMP:
        return "OpenMP constructs"
    binaries = filter(None, (library.file.binary for library in found))
    names = {symbol.name for binary in binaries for symbol in functions_of(binary).values()}
    return "OpenSHMEM calls" if "shmem_barrier_all" in names else "MPI calls"


def may_be_one(path: str) -> bool:
    """Returns whether a file's name suggests that it holds such a library."""
    return bool(_LIKELY_NAME.search(os.path.basename(path)))


def in_file(file: MappedFile) -> list[Library]:
    """Returns the libraries that a file holds, judging by its symbols."""
    if file.kind != "file" or runtime.is_ours(file.path) or (binary := file.binary) is None:
        return []
    found = []
    if functions_of(binary):
        is_linked_in = code_loading.is_program(binary) and not has_linked_wrappers(binary)
        found.append(Library(file, Family.MPI, is_linked_in))
    if openmp_entries.functions_of(binary):
        finds_us = openmp_entries.has_tool_interface(binary) and not code_loading.is_static(file)
        found.append(Library(file, Family.OPENMP, code_loading.is_program(binary) and not finds_us))
    return found


@functools.lru_cache(1024)
def functions_of(binary: Binary) -> dict[int, Symbol]:
    """Returns a binary's MPI and OpenSHMEM functions, by address.

    It is empty unless the file holds an implementation, or its Fortran bindings.
    """
    if not code_loading.mentions(binary, _SIGNS_AS_TEXT):
        return {}
    named = [
        s for text in ("MPI_", "mpi_", "sh", "start_pes") for s in binary.symbols.containing(text)
    ]
    if not _SIGNS & {symbol.name for symbol in named}:
        return {}
    known = sorted((s for s in named if apis.entry_for(s.name)), key=lambda s: -len(s.name))
    return {symbol.address: symbol for symbol in known}


def has_linked_wrappers(binary: Binary) -> bool:
    """Returns whether a program was linked with the timers of `tausample wrap`."""
    return code_loading.refers_to(binary, _LINKED_WRAPPERS)


_layout_of = functools.cache(mpi_layout.layout_of)


def description(binary: Binary, symbol: Symbol, probed_address: int) -> bytes:
    """Returns the struct ts_function by which BPF reads a library function's arguments."""
    entry = apis.entry_for(symbol.name)
    assert entry
    abi, words, has_wide_partitions = _layout_of(binary)
    if entry.function.api == "shmem":
        abi = apis.Abi.SHMEM
    elif abi in (apis.Abi.MPICH, apis.Abi.STANDARD):
        words = tuple(address - probed_address for address in words)
    shape = apis.NO_SHAPE if entry.is_fortran or abi == apis.Abi.UNKNOWN else entry.function.shape
    if has_wide_partitions:
        shape = apis.with_former_width(shape)
    return shape + struct.pack("=I3q", abi, *words)


def is_unknown_mpi(binary: Binary) -> bool:
    """Returns whether a binary holds an MPI whose objects BPF cannot read."""
    names = {symbol.name for symbol in functions_of(binary).values()}
    return "MPI_Send" in names and _layout_of(binary).abi == apis.Abi.UNKNOWN


def _loaded_with(program: str) -> list[str]:
    """Returns the likely libraries that a program links."""
    return list(filter(may_be_one, loader.libraries_of(program)))


def expected_in(command: Sequence[str], is_preloaded: bool) -> list[tuple[str, Family]]:
    """Returns the libraries that may need uprobes, by path, as far as a command's words show.

    This only makes their probes early. Which process needs them is decided as it runs.
    """
    line, words = " ".join(command), list(command)
    may_evade = is_preloaded and bool(_EVASION.search(line))
    if may_evade:  # perhaps in the script of `sh -c`
        words += re.split(r"[\s;&|()]+", line)[:_MOST_WORDS]
    with as_calling_user():
        # Launchers look in the working directory too.
        folders = os.pathsep.join([*os.get_exec_path(), os.curdir])
        programs = [p for word in dict.fromkeys(words) if (p := shutil.which(word, path=folders))]

    def may_need_uprobes(library: Library) -> bool:
        if is_preloaded:
            return may_evade or library.is_linked_in
        return library.family == Family.MPI

    with contextlib.closing(Files()) as files:
        found = [f for path in programs[:_MOST_PROGRAMS] if (f := files.at_path(path)) and f.binary]
        if may_evade or not is_preloaded:
            dynamic = [file for file in found if not code_loading.is_static(file)]
            paths = [path for file in dynamic for path in _loaded_with(file.path)]
            found += filter(None, map(files.at_path, paths))
        return [
            (library.file.path, library.family)
            for file in dict.fromkeys(found)
            for library in in_file(file)
            if may_need_uprobes(library)
        ]
