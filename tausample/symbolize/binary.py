"""One executable or library with its debug file. Each part is read when first asked for."""

import functools
import os
from typing import NamedTuple

from tausample.catalog.notes import Note
from tausample.symbolize.debug_files import lookup
from tausample.symbolize.elf import plt
from tausample.symbolize.elf.file import ElfFile
from tausample.symbolize.elf.symbols import Symbol, SymbolTable
from tausample.symbolize.unwind.native import RuleKind
from tausample.symbolize.unwind.table import UnwindTable, build_table

_SIGNAL_FRAME = "[signal frame]"
# A goroutine's stack begins in this function, although its unwind entry gives it a caller.
_GO_ROOTS = ("runtime.goexit", "runtime.goexit.abi0")


class Function(NamedTuple):
    """A contiguous range of code. A function's cold part is a range too, with the same name."""

    symbol: str | None
    start: int
    end: int


class Binary:
    """An executable or library, with its debug file, symbols and unwind table.

    The caller keeps `fd` open, and closes it. Raises ElfError if the headers cannot be read.
    """

    def __init__(self, fd: int, path: str, search: lookup.DebugSearch) -> None:
        self.elf = ElfFile(fd)
        self.path = path
        self.search = search

    @functools.cached_property
    def debug_file(self) -> ElfFile | None:
        """The separate debug file or embedded symbols; None if the binary has DWARF itself."""
        if self.elf.section(".debug_info"):
            return None
        return lookup.find(self.elf, self.path, self.search) or lookup.embedded_symbols(self.elf)

    def close(self) -> None:
        """Closes the debug file, if one was opened."""
        if debug_file := vars(self).get("debug_file"):
            os.close(debug_file.fd)

    @property
    def files(self) -> list[ElfFile]:
        return [self.elf, self.debug_file] if self.debug_file else [self.elf]

    @functools.cached_property
    def symbols(self) -> SymbolTable:
        return SymbolTable(self.files)

    @functools.cached_property
    def unwind_table(self) -> UnwindTable:
        table = build_table(self.files, self.symbols.addresses)
        if self.elf.section(".go.buildinfo"):
            for symbol in self.symbols.containing(_GO_ROOTS[0]):
                if symbol.name in _GO_ROOTS:
                    table = table.with_root(symbol.address, symbol.address + symbol.size)
        return table

    @functools.cached_property
    def _stubs(self) -> plt.Stubs:
        return plt.Stubs(self.elf, self.symbols)

    @property
    def problems(self) -> list[Note]:
        """What has been found wrong with the binary and its debug file so far."""
        return list(dict.fromkeys(problem for file in self.files for problem in file.problems))

    def function_at(self, address: int) -> Function | None:
        """Returns the function that holds an address, by its symbol or else by its unwind entry.

        An address in a gap gives None, and never a neighbouring function.
        """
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
        """Returns a symbol's range of code.

        A symbol with no size has the range of its unwind entry, or else runs up to whatever comes
        next.
        """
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
