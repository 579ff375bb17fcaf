"""Works out, once for each file, the timers that patterns select and the instructions to probe."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tausample.bpf.layouts import SiteFlag
from tausample.bpf.x86_64 import SAVED_REGISTERS
from tausample.symbolize import demangle
from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.elf import ElfError
from tausample.symbolize.exits import find_boundaries
from tausample.symbolize.symbols import Symbol, preference
from tausample.symbolize.x86_64 import Flow, UndecodableError

_MPI_CALL = re.compile(r"P?(MPI_[A-Z][a-z0-9_]*|MPI_T_[a-z_]+)")


@dataclass
class Site:
    timer: int
    flags: int = 0
    operand: int = 0
    bytes_before: int = 0
    bytes_after: int = 0


@dataclass
class Plan:
    sites: dict[int, Site] = field(default_factory=dict)  # by file offset
    refusals: list[str] = field(default_factory=list)


def distinct_functions(symbols: Sequence[Symbol]) -> list[Symbol]:
    """Aliases share an address, and are probed once."""
    best = {symbol.address: symbol for symbol in sorted(symbols, key=preference, reverse=True)}
    return sorted(best.values(), key=lambda symbol: (len(symbol.name), symbol.address))


def make_plan(
    binary: Binary, functions: Sequence[Symbol], new_timer: Callable[[str, str, int], int]
) -> Plan:
    """`new_timer` takes a name, a group and the function's address, and returns an id."""
    plan = Plan()
    timers: dict[str, int] = {}
    for symbol in functions:
        mpi_call = _MPI_CALL.fullmatch(symbol.name)
        name = mpi_call[1] if mpi_call else demangle.readable(symbol.name)
        try:
            sites = _sites_of(binary, symbol)
        except (UndecodableError, ElfError) as error:
            plan.refusals.append(f"{name} is not timed: {error}")
            continue
        # The compiler's copies of a function share a timer; static functions of one name do not.
        key = name if name != symbol.name or name not in timers else f"{name} {symbol.address}"
        if key not in timers:
            timers[key] = new_timer(name, "mpi" if mpi_call else "function", symbol.address)
        for address, site in sites.items():
            site.timer = timers[key]
            shared = plan.sites.setdefault(binary.elf.offset_of(address) or 0, site)
            if shared is not site and site.flags & SiteFlag.ENTERS:
                shared.timer, shared.flags = site.timer, shared.flags | site.flags
    return plan


def _sites_of(binary: Binary, symbol: Symbol) -> dict[int, Site]:
    if symbol.is_ifunc:
        raise UndecodableError(
            "it is an IFUNC, which only chooses an implementation; probe the chosen one"
        )
    if symbol.address == binary.elf.entry:
        raise UndecodableError("it is the program's entry point, which is not called")
    function: Function | None = binary.extent_of(symbol)
    if function is None:
        raise UndecodableError("its symbol has no size")
    boundaries = find_boundaries(binary, function)
    sites = {}
    for instruction, part in boundaries.exits:
        site = sites[instruction.address] = Site(0, SiteFlag.LEAVES)
        if instruction.condition is not None:
            site.flags, site.operand = SiteFlag.IF_TAKEN, instruction.condition
        elif instruction.flow == Flow.JUMP_TO_REGISTER and instruction.register in SAVED_REGISTERS:
            site.flags = SiteFlag.IF_TARGET_OUTSIDE
            site.operand = SAVED_REGISTERS.index(instruction.register)
            site.bytes_before = instruction.address - part.start
            site.bytes_after = part.end - instruction.address
    entry = sites.setdefault(boundaries.entry, Site(0))
    entry.flags |= SiteFlag.ENTERS | (SiteFlag.LOOPS_TO_ENTRY if boundaries.loops_to_entry else 0)
    return sites
