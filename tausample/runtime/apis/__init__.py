"""The libraries that are timed with no option. Wrappers and uprobes are both made from this.

A line of a description is a pattern of names, and then what a call means, if more than time:

    MPI_I{,s}send{,_c}   send count=2 type=3 peer=4 comm=6 request=7

Braces hold alternatives, and `<set>` stands for each `name:bytes` of the lines `set = ...`.
The first word is an Action or a collective's Report. The rest are Flags, and fields of `struct
ts_shape` with the position of their argument among those that are integers or pointers.

The build runs this file too, so it needs only the standard library.
"""

import enum
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

Action = enum.IntEnum(
    "Action",
    "NONE SEND RECEIVE EXCHANGE START COMPLETE FORGET COLLECTIVE PUT GET READ WRITE ALLOCATE "
    "CONTROL CARTESIAN FREE_RANKS INQUIRE MAKE_COMM MEET",
    start=0,
)
Report = enum.IntEnum(
    "Report",
    "SENT FETCHED RECEIVED RECEIVED_IN_WAIT WAITED BROADCAST REDUCE ALL_REDUCE SCAN REDUCE_SCATTER "
    "GATHER GATHERV SCATTER SCATTERV ALL_GATHER ALL_TO_ALL FILE_READ FILE_WRITTEN READ_RATE "
    "WRITE_RATE ALLOCATED FREED HEAP_USED COORDINATE PAUSED SIZE_UNKNOWN SIZE_ESTIMATED "
    "NOT_FOLLOWED CUT_SHORT",
    start=0,
)
Flag = enum.IntFlag(
    "Flag",
    "BLOCKS PERSISTENT WIDE WINDOW OWN_COUNT OWN_OTHER_COUNT FOR_EACH_PEER COUNTS_BY_PEER "
    "TYPES_BY_PEER OPERATION FORMERLY_WIDE ALL_ENTER",
)
Abi = enum.IntEnum("Abi", "UNKNOWN OPEN_MPI MPICH SHMEM STANDARD", start=0)
POSITIONS = (
    "buffer",
    "count",
    "factor",
    "type",
    "peer",
    "comm",
    "request",
    "status",
    "done",
    "index",
    "other_count",
    "other_type",
    "other_peer",
    "tag",
    "other_tag",
)
SHAPE_BYTES = 20
NO_SHAPE = bytes(SHAPE_BYTES)
RATE_BITS = 20
COORDINATE_BITS = 24
_INNERMOST_BRACES = re.compile(r"\{([^{}]*)\}")


class Function(NamedTuple):
    """A function of MPI or OpenSHMEM, with the description of its arguments."""

    name: str
    api: str  # "mpi" or "shmem"
    shape: bytes  # a struct ts_shape


class Entry(NamedTuple):
    """A symbol through which a program calls a function."""

    function: Function
    is_fortran: bool  # its arguments are not those of the shape


def _expanded(pattern: str) -> Iterator[str]:
    """Yields each name that a pattern with alternatives in braces stands for."""
    if match := _INNERMOST_BRACES.search(pattern):
        for choice in match[1].split(","):
            yield from _expanded(pattern[: match.start()] + choice + pattern[match.end() :])
    else:
        yield pattern


def _shape(name: str, words: list[str], unit: int) -> bytes:
    """Returns the struct ts_shape for a line's words. `unit` is an element's size, or 0."""
    if not words:
        return NO_SHAPE
    verb = words[0].upper()
    action, report = (
        (Action[verb], 0) if verb in Action.__members__ else (Action.COLLECTIVE, Report[verb])
    )
    flags: int = sum(Flag[word.upper()] for word in words[1:] if "=" not in word)
    if name.endswith("_c"):
        flags |= Flag.WIDE
    # These take a context before the arguments that the description numbers.
    shift = 1 if name.startswith("shmem_ctx_") else 0
    positions = dict.fromkeys(POSITIONS, 0)
    for field, _, position in (word.partition("=") for word in words if "=" in word):
        positions[field] += int(position) + shift
    fields = bytes([action, report, unit, *positions.values()])
    return (flags.to_bytes(2, "little") + fields).ljust(SHAPE_BYTES, b"\0")


def with_former_width(shape: bytes) -> bytes:
    """Returns a function's shape for a library that has no MPI_Psend_init_c."""
    flags = int.from_bytes(shape[:2], "little")
    if flags & Flag.FORMERLY_WIDE:
        flags |= Flag.WIDE
    return flags.to_bytes(2, "little") + shape[2:]


@functools.cache
def functions(api: str) -> dict[str, Function]:
    """Returns the functions that the description of "mpi" or "shmem" lists, by name."""
    sets: dict[str, list[list[str]]] = {"": [["", "0"]]}
    found = {}
    for line in Path(__file__).with_name(f"{api}.txt").read_text().splitlines():
        pattern, *words = line.partition("#")[0].split() or [""]
        if words[:1] == ["="]:
            sets.setdefault(pattern, []).extend(word.split(":") for word in words[1:])
            continue
        for form in dict.fromkeys(filter(None, _expanded(pattern))):
            front, used, back = re.split("[<>]", form) if "<" in form else (form, "", "")
            for member, unit in sets[used]:
                name = front + member + back
                found[name] = Function(name, api, _shape(name, words, int(unit)))
    return found


def _fortran_symbols(name: str) -> list[str]:
    """Returns the symbols of a function's Fortran bindings, as gfortran and Intel mangle them.

    A binding with another mangling is timed where it reaches the C function.
    """
    stem = name.lower().removesuffix("_c")
    if name.startswith("MPI_T_"):
        return []
    if name.endswith("_c"):
        # The standard's names, and then those of MPICH 4.0.
        return [f"{stem}_{end}_" for end in ("c_f08", "c_f08ts", "f08_large", "f08ts_large")]
    symbols = [f"{stem}_", f"{stem}_f08_", f"{stem}_f08ts_"]
    if re.fullmatch("mpi_(alloc_mem|win_allocate.*|win_shared_query)", stem):
        symbols.append(f"{stem}_cptr_")  # the form that returns a C pointer
    return symbols


@functools.cache
def entries(api: str) -> dict[str, Entry]:
    """Returns an API's entry points, by symbol.

    They include the PMPI_ names, which Fortran's bindings may call in place of the MPI_ ones.
    """
    found = {}
    for name, function in functions(api).items():
        found[name] = Entry(function, False)
        if api == "mpi":
            found[f"P{name}"] = found[name]
            found |= dict.fromkeys(_fortran_symbols(name), Entry(function, True))
    return found


def api_of(symbol: str) -> str:
    """Returns the only API that a symbol can belong to, going by its prefix."""
    return "mpi" if symbol.startswith(("MPI_", "PMPI_", "mpi_")) else "shmem"


def entry_for(symbol: str) -> Entry | None:
    """Returns the entry point that a symbol is, or None if it is not MPI's or OpenSHMEM's."""
    is_possible = symbol.startswith(("MPI_", "PMPI_", "mpi_", "sh", "start_pes"))
    return entries(api_of(symbol)).get(symbol) if is_possible else None


def wrapper_tables() -> str:
    """Assembly for the tables that forwarding.h declares."""
    symbols = dict(sorted((entries("mpi") | entries("shmem")).items()))
    numbers = {entry: number for number, entry in enumerate(dict.fromkeys(symbols.values()))}
    wrappers = [
        f".long .L{function.name} - wrapper_names\n"
        f".byte {','.join(map(str, NO_SHAPE if is_fortran else function.shape))}\n"
        f".long {int(function.api == 'shmem')}"
        for function, is_fortran in numbers
    ]
    tables = {
        "wrapped_symbol_count": [f".long {len(symbols)}"],
        "wrapped_symbols": [
            f".long .L{symbol} - wrapper_names, {numbers[entry]}"
            for symbol, entry in symbols.items()
        ],
        "wrappers": wrappers,
        "wrapper_names": [f'.L{symbol}: .asciz "{symbol}"' for symbol in symbols],
    }
    lines = ['.section .note.GNU-stack,"",@progbits', ".section .rodata", ".p2align 2"]
    for name, rows in tables.items():
        lines += [f".globl {name}", f".hidden {name}", f"{name}:", *rows]
    lines += [".hidden wrapper_timers", f".comm wrapper_timers,{8 * len(numbers)},8", ""]
    return "\n".join(lines)
