"""Works out, once for each file, the timers that patterns select and the instructions to probe."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tausample.analysis.rules import mpi_names
from tausample.bpf.layouts import SiteFlag
from tausample.catalog import selection as notes
from tausample.catalog.notes import Note, NoteKind
from tausample.linux.x86_64 import SAVED_REGISTERS
from tausample.runtime import apis
from tausample.sampler.selection import libraries, openmp_entries
from tausample.sampler.settings.patterns import is_fortran
from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.elf import demangle, plt
from tausample.symbolize.elf.file import ElfError
from tausample.symbolize.elf.symbols import Symbol, preference
from tausample.symbolize.machine_code import x86_64
from tausample.symbolize.machine_code.exits import Boundaries, find_boundaries
from tausample.symbolize.machine_code.x86_64 import Flow, UndecodableError

_LEAVING = SiteFlag.LEAVES | SiteFlag.IF_TAKEN | SiteFlag.IF_TARGET_OUTSIDE
_LONGEST_JUMP = 15
_MOST_TAIL_CALLS = 4


@dataclass
class Site:
    """One probe point: an instruction at which a timer starts or stops.

    The fields are those of `layouts.SITE`, and `flags` holds SiteFlags.
    """

    timer: int
    flags: int = 0
    operand: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    function: bytes = b""


@dataclass
class Plan:
    """The probe points of one file, and notes on the functions that cannot be probed."""

    sites: dict[int, Site] = field(default_factory=dict)  # by file offset
    functions: list[int] = field(default_factory=list)  # addresses
    # For each timer, whether its entry and its costliest exit are stepped over.
    hits: dict[int, list[bool]] = field(default_factory=dict)
    refusals: list[Note] = field(default_factory=list)


class _UnfitError(Exception):
    """A symbol is no function that can be probed. `kind` says why."""

    def __init__(self, kind: NoteKind) -> None:
        self.kind = kind


def _refusal(error: Exception, name: str, binary: Binary) -> Note:
    module = os.path.basename(binary.path)
    if isinstance(error, _UnfitError):
        return error.kind(name=name, module=module)
    return notes.UNDECODABLE(name=name, module=module, error=str(error))


def distinct_functions(symbols: Sequence[Symbol]) -> list[Symbol]:
    """Returns one symbol for each address, since aliases must be probed only once."""
    best = {symbol.address: symbol for symbol in sorted(symbols, key=preference, reverse=True)}
    return sorted(best.values(), key=lambda symbol: (len(symbol.name), symbol.address))


def name_and_group(symbol: str) -> tuple[str, str]:
    """Returns the name and the group of the timer for a symbol."""
    if entry := apis.entry_for(symbol):
        return entry.function.name, entry.function.api
    if api := mpi_names.api_of_function(symbol):
        return mpi_names.public_name(symbol), api.value
    return demangle.readable(symbol), "function"


def _hits_of_a_call(binary: Binary, sites: dict[int, Site]) -> list[bool]:
    """Returns, for each probe that one call hits, whether the kernel must single-step it."""
    stepped = {at: x86_64.is_stepped(binary.elf.bytes_at(at, 2)) for at in sites}
    exits = [stepped[at] for at, site in sites.items() if not site.flags & SiteFlag.ENTERS]
    entries = [stepped[at] for at, site in sites.items() if site.flags & SiteFlag.ENTERS]
    return entries + sorted(exits)[-1:]


def make_plan(
    binary: Binary, functions: Sequence[Symbol], new_timer: Callable[[str, str, Symbol], int]
) -> Plan:
    """Returns the probe points for `functions`.

    `new_timer` takes a name, a group and the function, and returns the timer's id.
    """
    plan = Plan()
    timers: dict[str, int] = {}
    for symbol in functions:
        name, group = name_and_group(symbol.name)
        try:
            sites = _sites_of(binary, symbol)
            if symbol.address in libraries.functions_of(binary):
                sites = _as_library_sites(binary, symbol, sites)
        except (_UnfitError, UndecodableError, ElfError) as error:
            plan.refusals.append(_refusal(error, name, binary))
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


def make_openmp_plan(binary: Binary, timers: dict[Symbol, int]) -> Plan:
    """Returns the probe points for an OpenMP runtime's entry functions.

    `timers` has the id of each function's timer. Functions of one timer may share their exits.
    """
    plan = Plan()
    for symbol, timer in timers.items():
        try:
            sites = _past_tail_calls(binary, _sites_of(binary, symbol), _MOST_TAIL_CALLS)
        except (_UnfitError, UndecodableError, ElfError) as error:
            plan.refusals.append(_refusal(error, symbol.name, binary))
            continue
        plan.hits[timer] = _hits_of_a_call(binary, sites)
        takes_body = openmp_entries.takes_body_first(symbol)
        for address, site in sites.items():
            site.timer = timer
            site.flags |= SiteFlag.SITE_IS_BODY if takes_body else SiteFlag.BY_CALL_SITE
            plan.sites.setdefault(binary.elf.offset_of(address) or 0, site)
    return plan


def _past_tail_calls(binary: Binary, sites: dict[int, Site], depth: int) -> dict[int, Site]:
    """Moves exits into the inner functions that libgomp's entries jump to, which do the waiting."""
    for at in [at for at, site in sites.items() if depth and site.flags & SiteFlag.JUMPS]:
        target = _jump_target(binary, at)
        if target and openmp_entries.is_inner_function(target.symbol):
            sites[at].flags &= ~(_LEAVING | SiteFlag.JUMPS)
            inner = _exit_sites(find_boundaries(binary, target))
            sites = _past_tail_calls(binary, inner, depth - 1) | sites
    return {at: site for at, site in sites.items() if site.flags}


def _jump_target(binary: Binary, address: int) -> Function | None:
    """Returns the function of the same file that an instruction jumps to, directly or by PLT."""
    jump = next(x86_64.decode(binary.elf.bytes_at(address, _LONGEST_JUMP), address))
    target = binary.function_at(jump.target) if jump.flow == Flow.JUMP and jump.target else None
    if target and target.symbol and target.symbol.endswith(plt.SUFFIX):
        name = target.symbol.removesuffix(plt.SUFFIX)
        found = [symbol for symbol in binary.symbols.containing(name) if symbol.name == name]
        return binary.extent_of(found[0]) if found else None
    return target if target and target.start == jump.target else None


def _as_library_sites(binary: Binary, symbol: Symbol, sites: dict[int, Site]) -> dict[int, Site]:
    """Marks the probe points of an MPI or OpenSHMEM function as a library's.

    A function that only hands over to another, as MPI_Finalize may, lasts until that one ends.
    """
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
        if instruction.flow != Flow.RETURN:
            site.flags |= SiteFlag.JUMPS
    return sites


def _sites_of(binary: Binary, symbol: Symbol) -> dict[int, Site]:
    """Returns a function's probe points by address. Raises _UnfitError if it cannot have any."""
    if symbol.is_ifunc:
        raise _UnfitError(notes.IFUNC)
    if symbol.address == binary.elf.entry:
        raise _UnfitError(notes.ENTRY_POINT)
    function: Function | None = binary.extent_of(symbol)
    if function is None:
        raise _UnfitError(notes.NO_SIZE)
    boundaries = find_boundaries(binary, function)
    sites = _exit_sites(boundaries)
    entry = sites.setdefault(boundaries.entry, Site(0))
    entry.flags |= SiteFlag.ENTERS | (SiteFlag.LOOPS_TO_ENTRY if boundaries.loops_to_entry else 0)
    return sites
