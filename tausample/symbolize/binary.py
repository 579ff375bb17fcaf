"""One executable or library with its debug file. Each part is read when first asked for."""

import functools
from typing import NamedTuple

from tausample.symbolize import debug_files, plt
from tausample.symbolize.elf import ElfFile
from tausample.symbolize.symbols import Symbol, SymbolTable
from tausample.symbolize.unwind.native import RuleKind
from tausample.symbolize.unwind.table import UnwindTable, build_table

_SIGNAL_FRAME = "[signal frame]"


class Function(NamedTuple):
    """A stretch of code. A cold part is one of its own, with its function's name."""

    symbol: str | None
    start: int
    end: int


class Binary:
    """Borrows a descriptor. Raises ElfError if the file's headers cannot be read."""

    def __init__(self, fd: int, path: str, search: debug_files.DebugSearch) -> None:
        self.elf = ElfFile(fd)
        self.path = path
        self.search = search

    @functools.cached_property
    def debug_file(self) -> ElfFile | None:
        if self.elf.section(".debug_info"):
            return None
        return debug_files.find(self.elf, self.path, self.search) or debug_files.embedded_symbols(
            self.elf
        )

    @property
    def files(self) -> list[ElfFile]:
        return [self.elf, self.debug_file] if self.debug_file else [self.elf]

    @functools.cached_property
    def symbols(self) -> SymbolTable:
        return SymbolTable(self.files)

    @functools.cached_property
    def unwind_table(self) -> UnwindTable:
        return build_table(self.files, self.symbols.addresses)

    @functools.cached_property
    def _stubs(self) -> plt.Stubs:
        return plt.Stubs(self.elf, self.symbols)

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem for file in self.files for problem in file.problems))

    def function_at(self, address: int) -> Function | None:
        """By symbol, or else by unwind entry. Never a neighbour's."""
        if symbol := self.symbols.covering(address):
            return Function(symbol.name, symbol.address, symbol.address + symbol.size)
        if stub := self._stubs.at(address):
            return Function(*stub)
        symbol = self.symbols.last_before(address)
        if symbol and not symbol.size and (sized := self.extent_of(symbol)) and address < sized.end:
            return sized
        entry = self.unwind_table.entry_at(address)
        if entry and self.unwind_table.rule_at(address)["kind"] == RuleKind.SIGNAL:
            return Function(_SIGNAL_FRAME, *entry)
        return Function(None, *entry) if entry else None

    def extent_of(self, symbol: Symbol) -> Function | None:
        """A symbol with no size has its unwind entry's, or runs up to whatever comes next."""
        start = symbol.address
        if symbol.size:
            return Function(symbol.name, start, start + symbol.size)
        if entry := self.unwind_table.entry_at(start):
            return Function(symbol.name, *entry) if entry[0] == start else None
        if not self.symbols.has_locals:
            return None
        ends = [s.address + s.size for s in self.elf.sections if 0 <= start - s.address < s.size]
        for starts in (self.symbols.addresses, self.unwind_table.entry_starts):
            ends += starts[starts.searchsorted(start, "right") :][:1].tolist()
        return Function(symbol.name, start, min(ends)) if ends else None
