"""Symbolizes addresses of one binary: gives each its function, inlined calls, loops and lines."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tausample.scopes import Scope
from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.elf import demangle
from tausample.symbolize.machine_code.loops import Loop, LoopNests
from tausample.symbolize.names import loop_statements
from tausample.symbolize.names.lines import LineTable, SourceFrame, open_line_table
from tausample.symbolize.names.loop_cache import LoopCache
from tausample.symbolize.names.loop_places import LoopPlaces, shared_levels

# Machine code searched for loops in one binary, hottest functions first: about a second's work.
_LOOP_BUDGET_BYTES, _LARGEST_WITH_LOOPS = 1 << 20, 1 << 17
_NAMELESS_INLINE = "[inlined function]"


class Resolver:
    """Names the addresses and the loops of one binary."""

    def __init__(self, binary: Binary, lines: LineTable, loops: LoopCache) -> None:
        self._binary, self._lines, self._loops = binary, lines, loops
        self.loops_in = functools.cache(self._find_loops)
        self._budget = _LOOP_BUDGET_BYTES
        self._readable = functools.cache(demangle.readable)
        built = os.fstat(binary.elf.fd)
        self._statements = functools.cache(lambda path: loop_statements.in_file(path, built))
        self._places = functools.cache(self._open_places)

    def _open_places(self, function: Function) -> LoopPlaces:
        nests = self.loops_in(function) or LoopNests([], [])
        return LoopPlaces(function, nests, self._lines, self._statements)

    def _first_line(self, function: Function) -> set[tuple[str | None, int]]:
        return {(frame.file, frame.line) for frame in self._lines.frames_at(function.start)[:1]}

    def source_file(self, function: Function) -> str | None:
        return next((frame.file for frame in self._lines.frames_at(function.start)), None)

    def loop_scope(self, function: Function, loop: Loop) -> Scope:
        return self._places(function).of(loop).scope

    def _find_loops(self, function: Function) -> LoopNests | None:
        size = function.end - function.start
        if not 0 < size <= min(self._budget, _LARGEST_WITH_LOOPS):
            return None
        self._budget -= size  # even if it is cached, so that the cache changes no result
        return self._loops.of(function)

    def _scopes(self, function: Function, loops: Sequence[Loop], address: int) -> list[Scope]:
        frames = self._lines.frames_at(address) or [SourceFrame(None, None, 0)]
        loops_at: dict[int, list[Scope]] = defaultdict(list)
        level, first_line = 0, self._first_line(function)
        for home, scope in (self._places(function).of(loop) for loop in loops):
            level = max(level, shared_levels(home, frames))
            # The compiler may split one loop into a nest, and give the parts no line of their own.
            is_made_up = loops_at[level] and scope.line and (scope.file, scope.line) in first_line
            if scope not in loops_at[level] and not is_made_up:
                loops_at[level].append(scope)
        scopes = []
        for level, (symbol, file, line) in enumerate(frames):
            # The symbol table has the name that callers use; DWARF's can be an internal alias.
            raw = symbol if level else function.symbol or symbol
            name = self._readable(raw, file) if raw else _NAMELESS_INLINE if level else None
            start = None if name else function.start
            scopes.append(Scope("inlined" if level else "function", name, file, line, start))
            scopes += loops_at[level]
        return scopes

    def resolve(self, addresses: Iterable[int]) -> dict[int, list[Scope]]:
        """Returns each address's scopes, outermost first. One in no function is left out."""
        by_function: dict[Function, list[int]] = defaultdict(list)
        for address in addresses:
            if function := self._binary.function_at(address):
                by_function[function].append(address)
        resolved = {}
        for function, inside in sorted(by_function.items(), key=lambda item: -len(item[1])):
            nests = self.loops_in(function)
            for address in inside:
                loops = nests.around(address) if nests else []
                resolved[address] = self._scopes(function, loops, address)
        return resolved


@contextlib.contextmanager
def opened(binary: Binary, with_lines: bool = True) -> Iterator[Resolver]:
    with (
        open_line_table(binary if with_lines else None) as lines,
        contextlib.closing(LoopCache(binary)) as loop_cache,
    ):
        yield Resolver(binary, lines, loop_cache)


def resolve(
    binary: Binary, addresses: Iterable[int], with_lines: bool = True
) -> dict[int, list[Scope]]:
    """Opens a binary's resolver for these addresses alone."""
    with opened(binary, with_lines) as resolver:
        return resolver.resolve(addresses)
