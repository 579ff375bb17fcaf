"""Decides how a file's MPI and OpenSHMEM functions are timed: by wrappers, by uprobes, or not."""

import contextlib
import functools
import os
import re
import shutil
import struct
import subprocess
from collections.abc import Iterable, Sequence

from tausample.runtime import apis
from tausample.sampler import closed_world, mpi_layout
from tausample.sampler.files import Files, MappedFile
from tausample.sampler.user import as_calling_user, calling_user
from tausample.symbolize.binary import Binary
from tausample.symbolize.symbols import Symbol

# Other tools' wrappers and serial stubs have no profiling interface.
_SIGN_OF_ONE = re.compile(rb"(PMPI_Init|pmpi_init_|pmpi_init_f08_|shmem_barrier_all)[\0@]")
_SIGNS = {"PMPI_Init", "PMPI_Init_thread", "pmpi_init_", "pmpi_init_f08_", "shmem_barrier_all"}
_LINKED_WRAPPERS = re.compile(rb"__wrap_(MPI|shmem)_")
UNKNOWN_MPI = "{} is neither Open MPI nor of the MPICH family: its messages have no sizes."
_LOADER = "/lib64/ld-linux-x86-64.so.2"
_MOST_PROGRAMS = 8


@functools.cache
def functions_of(binary: Binary) -> dict[int, Symbol]:
    """By address. Empty unless the file holds an implementation, or its Fortran bindings."""
    if not closed_world.refers_to(binary, _SIGN_OF_ONE):
        return {}
    named = [
        s for text in ("MPI_", "mpi_", "sh", "start_pes") for s in binary.symbols.containing(text)
    ]
    if not _SIGNS & {symbol.name for symbol in named}:
        return {}
    known = sorted((s for s in named if apis.entry_for(s.name)), key=lambda s: -len(s.name))
    return {symbol.address: symbol for symbol in known}


def is_beyond_preloading(binary: Binary) -> bool:
    """Whether the file is a program with such a library linked into it."""
    return bool(functions_of(binary)) and closed_world.is_program(binary)


def has_linked_wrappers(binary: Binary) -> bool:
    return closed_world.refers_to(binary, _LINKED_WRAPPERS)


_layout_of = functools.cache(mpi_layout.layout_of)


def description(binary: Binary, symbol: Symbol, probed_address: int) -> bytes:
    """A struct ts_function."""
    entry = apis.entry_for(symbol.name)
    assert entry
    abi, words = _layout_of(binary)
    if entry.function.api == "shmem":
        abi = apis.Abi.SHMEM
    elif abi == apis.Abi.MPICH:
        words = tuple(address - probed_address for address in words)
    shape = apis.NO_SHAPE if entry.is_fortran or abi == apis.Abi.UNKNOWN else entry.function.shape
    return shape + struct.pack("=I3q", abi, *words)


def is_unknown_mpi(binary: Binary) -> bool:
    names = {symbol.name for symbol in functions_of(binary).values()}
    return "MPI_Send" in names and _layout_of(binary).abi == apis.Abi.UNKNOWN


def _loaded_with(program: str) -> list[str]:
    """The system's loader lists them, and runs none of their code."""
    user = calling_user()
    try:
        listing = subprocess.run(
            [_LOADER, "--list", program],
            capture_output=True,
            timeout=10,
            preexec_fn=user.become if user else None,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return list(map(os.fsdecode, re.findall(rb"=> (/.*(?:mpi|shmem|sma).*) \(0x", listing)))


def expected_in(command: Sequence[str], is_preloaded: bool) -> list[str]:
    """The files that will need uprobes, as far as the words of a command show."""
    with as_calling_user():
        # Launchers look in the working directory too.
        places = os.pathsep.join([*os.get_exec_path(), os.curdir])
        programs = [p for word in dict.fromkeys(command) if (p := shutil.which(word, path=places))]
    with contextlib.closing(Files()) as files:
        found = [f for path in programs[:_MOST_PROGRAMS] if (f := files.at_path(path)) and f.binary]
        dynamic = [file for file in found if not (is_preloaded or closed_world.is_static(file))]
        found += filter(
            None, (files.at_path(path) for f in dynamic for path in _loaded_with(f.path))
        )
        return [file.path for file in dict.fromkeys(found) if _needs_uprobes(file, is_preloaded)]


def _needs_uprobes(file: MappedFile, is_preloaded: bool) -> bool:
    binary = file.binary
    if not binary or not functions_of(binary) or has_linked_wrappers(binary):
        return False
    return not is_preloaded or is_beyond_preloading(binary)


def first_untimed(files: Iterable[MappedFile], is_preloaded: bool) -> MappedFile | None:
    """For a run that had no uprobes for them."""
    return next((file for file in files if _needs_uprobes(file, is_preloaded)), None)
