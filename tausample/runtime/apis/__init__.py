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
    "CONTROL CARTESIAN FREE_RANKS INQUIRE MAKE_COMM",
    start=0,
)
Report = enum.IntEnum(
    "Report",
    "SENT FETCHED RECEIVED RECEIVED_IN_WAIT WAITED BROADCAST REDUCE ALL_REDUCE SCAN REDUCE_SCATTER "
    "GATHER GATHERV SCATTER SCATTERV ALL_GATHER ALL_TO_ALL FILE_READ FILE_WRITTEN READ_RATE "
    "WRITE_RATE ALLOCATED FREED HEAP_USED COORDINATE PAUSED SIZE_UNKNOWN SIZE_ESTIMATED "
    "NOT_FOLLOWED CUT_SHORT HEAP_AT_ENTRY HEAP_AT_EXIT HEAP_INCREASE HEAP_DECREASE",
    start=0,
)
Flag = enum.IntFlag(
    "Flag",
    "BLOCKS PERSISTENT WIDE WINDOW OWN_COUNT OWN_OTHER_COUNT FOR_EACH_PEER COUNTS_BY_PEER "
    "TYPES_BY_PEER OPERATION",
)
Abi = enum.IntEnum("Abi", "UNKNOWN OPEN_MPI MPICH SHMEM", start=0)
POSITIONS = (
    *("buffer", "count", "factor", "type", "peer", "comm", "request", "status", "done", "index"),
    *("other_count", "other_type", "other_peer", "tag", "other_tag"),
)
SHAPE_BYTES = 20
NO_SHAPE = bytes(SHAPE_BYTES)
RATE_BITS = 20
COORDINATE_BITS = 24
_INNERMOST_BRACES = re.compile(r"\{([^{}]*)\}")


class Function(NamedTuple):
    name: str
    api: str  # "mpi" or "shmem"
    shape: bytes  # a struct ts_shape


class Entry(NamedTuple):
    """A symbol through which a program calls a function."""

    function: Function
    is_fortran: bool  # its arguments are not those of the shape


def _expanded(pattern: str) -> Iterator[str]:
    if match := _INNERMOST_BRACES.search(pattern):
        for choice in match[1].split(","):
            yield from _expanded(pattern[: match.start()] + choice + pattern[match.end() :])
    else:
        yield pattern


def _shape(name: str, words: list[str], unit: int) -> bytes:
    if not words:
        return NO_SHAPE
    verb = words[0].upper()
    action, report = (
        (Action[verb], 0) if verb in Action.__members__ else (Action.COLLECTIVE, Report[verb])
    )
    flags: int = sum(Flag[word.upper()] for word in words[1:] if "=" not in word)
    flags |= Flag.WIDE * name.endswith("_c")
    positions = dict.fromkeys(POSITIONS, 0)
    for field, _, position in (word.partition("=") for word in words if "=" in word):
        positions[field] += int(position) + name.startswith("shmem_ctx_")
    fields = bytes([action, report, unit, *positions.values()])
    return (flags.to_bytes(2, "little") + fields).ljust(SHAPE_BYTES, b"\0")


@functools.cache
def functions(api: str) -> dict[str, Function]:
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
    """With gfortran's and Intel's mangling. Any other is timed where it reaches the C function."""
    stem = name.lower().removesuffix("_c")
    if name.startswith("MPI_T_"):
        return []
    if name.endswith("_c"):
        # The standard's names, and then those of MPICH 4.0.
        return [f"{stem}_{end}_" for end in ("c_f08", "c_f08ts", "f08_large", "f08ts_large")]
    gives_pointer = re.fullmatch("mpi_(alloc_mem|win_allocate.*|win_shared_query)", stem)
    return [f"{stem}_", f"{stem}_f08_", f"{stem}_f08ts_"] + [f"{stem}_cptr_"] * bool(gives_pointer)


@functools.cache
def entries(api: str) -> dict[str, Entry]:
    """By symbol. Fortran's bindings may go on to PMPI_ rather than MPI_."""
    found = {}
    for name, function in functions(api).items():
        found[name] = Entry(function, False)
        if api == "mpi":
            found[f"P{name}"] = found[name]
            found |= dict.fromkeys(_fortran_symbols(name), Entry(function, True))
    return found


def api_of(symbol: str) -> str:
    """The only one that can have it."""
    return "mpi" if symbol.startswith(("MPI_", "PMPI_", "mpi_")) else "shmem"


def entry_for(symbol: str) -> Entry | None:
    is_possible = symbol.startswith(("MPI_", "PMPI_", "mpi_", "sh", "start_pes"))
    return entries(api_of(symbol)).get(symbol) if is_possible else None


def wrappers_assembly() -> str:
    """For each symbol a stub, and its `struct wrapper`. See forwarding.c."""
    symbols = entries("mpi") | entries("shmem")
    stubs, table, strings = [], [], []
    for number, (symbol, (function, is_fortran)) in enumerate(symbols.items()):
        stubs.append(f'STUB {number}, "{symbol}"')
        strings.append(f'.L{symbol}: .asciz "{symbol}"')
        shape = ",".join(map(str, NO_SHAPE if is_fortran else function.shape))
        table.append(
            f".long .L{symbol} - wrapper_names, .L{function.name} - wrapper_names\n"
            f".byte {shape}\n.long {int(function.api == 'shmem')}"
        )
    return "\n".join(
        [
            Path(__file__).with_name("x86_64.s").read_text(),
            *("BEGIN_STUBS", *stubs, f"END_STUBS {len(symbols)}"),
            *("wrappers:", *table, "wrapper_names:", *strings, ""),
        ]
    )
