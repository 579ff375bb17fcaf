"""Works out, once for each file, the timers that patterns select and the instructions to probe."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tausample.bpf.layouts import SiteFlag
from tausample.bpf.x86_64 import SAVED_REGISTERS
from tausample.runtime import apis
from tausample.sampler import libraries
from tausample.sampler.patterns import is_fortran
from tausample.symbolize import demangle, plt, x86_64
from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.elf import ElfError
from tausample.symbolize.exits import Boundaries, find_boundaries
from tausample.symbolize.symbols import Symbol, preference
from tausample.symbolize.x86_64 import Flow, UndecodableError

_MPI_CALL = re.compile(r"P?(MPI_[A-Z][a-z0-9_]*|MPI_T_[a-z_]+)")
_LEAVING = SiteFlag.LEAVES | SiteFlag.IF_TAKEN | SiteFlag.IF_TARGET_OUTSIDE
_LONGEST_JUMP = 15


@dataclass
class Site:
    timer: int
    flags: int = 0
    operand: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    function: bytes = b""


@dataclass
class Plan:
    sites: dict[int, Site] = field(default_factory=dict)  # by file offset
    functions: list[int] = field(default_factory=list)  # addresses
    # For each timer, whether its entry and its dearest exit are stepped over.
    hits: dict[int, list[bool]] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)


def distinct_functions(symbols: Sequence[Symbol]) -> list[Symbol]:
    """Aliases share an address, and are probed once."""
    best = {symbol.address: symbol for symbol in sorted(symbols, key=preference, reverse=True)}
    return sorted(best.values(), key=lambda symbol: (len(symbol.name), symbol.address))


def name_and_group(symbol: str) -> tuple[str, str]:
    if entry := apis.entry_for(symbol):
        return entry.function.name, entry.function.api
    mpi_call = _MPI_CALL.fullmatch(symbol)
    return (mpi_call[1], "mpi") if mpi_call else (demangle.readable(symbol), "function")


def _hits_of_a_call(binary: Binary, sites: dict[int, Site]) -> list[bool]:
    stepped = {at: x86_64.is_stepped(binary.elf.bytes_at(at, 2)) for at in sites}
    exits = [stepped[at] for at, site in sites.items() if not site.flags & SiteFlag.ENTERS]
    entries = [stepped[at] for at, site in sites.items() if site.flags & SiteFlag.ENTERS]
    return entries + sorted(exits)[-1:]


def make_plan(
    binary: Binary, functions: Sequence[Symbol], new_timer: Callable[[str, str, Symbol], int]
) -> Plan:
    """`new_timer` takes a name, a group and the function, and returns an id."""
    plan = Plan()
    timers: dict[str, int] = {}
    for symbol in functions:
        name, group = name_and_group(symbol.name)
        try:
            sites = _sites_of(binary, symbol)
            if symbol.address in libraries.functions_of(binary):
                sites = _as_library_sites(binary, symbol, sites)
        except (UndecodableError, ElfError) as error:
            plan.refusals.append(f"{name} is not timed in {os.path.basename(binary.path)}: {error}")
            continue
        # The compiler's copies of a function share a timer; static functions of one name do not.
        key = name if name != symbol.name or name not in timers else f"{name} {symbol.address}"
        if key not in timers:
            timers[key] = new_timer(name, group, symbol)
        plan.functions.append(symbol.address)
        plan.hits[timers[key]] = _hits_of_a_call(binary, sites)
        for address, site in sites.items():
            site.timer = timers[key]
            shared = plan.sites.setdefault(binary.elf.offset_of(address) or 0, site)
            if shared is not site and site.flags & SiteFlag.ENTERS:
                shared.timer, shared.flags = site.timer, shared.flags | site.flags
    return plan


def _jump_target(binary: Binary, address: int) -> Function | None:
    """The function of the same file that an instruction jumps to, perhaps by way of the PLT."""
    jump = next(x86_64.decode(binary.elf.bytes_at(address, _LONGEST_JUMP), address))
    target = binary.function_at(jump.target) if jump.flow == Flow.JUMP and jump.target else None
    if target and target.symbol and target.symbol.endswith(plt.SUFFIX):
        name = target.symbol.removesuffix(plt.SUFFIX)
        found = [symbol for symbol in binary.symbols.containing(name) if symbol.name == name]
        return binary.extent_of(found[0]) if found else None
    return target if target and target.start == jump.target else None


def _as_library_sites(binary: Binary, symbol: Symbol, sites: dict[int, Site]) -> dict[int, Site]:
    """A function that only hands over to another, as MPI_Finalize may, lasts until that ends."""
    exits = [at for at, site in sites.items() if site.flags & _LEAVING]
    never_returns = all(sites[at].flags & SiteFlag.JUMPS for at in exits)
    # Fortran's bindings end by jumping to `free` and the like, which must not be probed.
    for at in exits if never_returns and not is_fortran(symbol.name) else ():
        target = _jump_target(binary, at)
        if target and target.start not in libraries.functions_of(binary):
            sites[at].flags &= ~(_LEAVING | SiteFlag.JUMPS)
            sites |= _exit_sites(find_boundaries(binary, target))
    sites = {at: site for at, site in sites.items() if site.flags}
    for at, site in sites.items():
        site.flags |= SiteFlag.OF_LIBRARY
        if site.flags & SiteFlag.ENTERS:
            site.function = libraries.description(binary, symbol, at)
    return sites


def _exit_sites(boundaries: Boundaries) -> dict[int, Site]:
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
        site.flags |= SiteFlag.JUMPS * (instruction.flow != Flow.RETURN)
    return sites


def _sites_of(binary: Binary, symbol: Symbol) -> dict[int, Site]:
    if symbol.is_ifunc:
        raise UndecodableError(
            "it is an IFUNC, which only chooses an implementation when the program is loaded. "
            "A sampled run shows which; probe that one"
        )
    if symbol.address == binary.elf.entry:
        raise UndecodableError("it is the program's entry point, which is not called")
    function: Function | None = binary.extent_of(symbol)
    if function is None:
        raise UndecodableError("its symbol has no size")
    boundaries = find_boundaries(binary, function)
    sites = _exit_sites(boundaries)
    entry = sites.setdefault(boundaries.entry, Site(0))
    entry.flags |= SiteFlag.ENTERS | (SiteFlag.LOOPS_TO_ENTRY if boundaries.loops_to_entry else 0)
    return sites
