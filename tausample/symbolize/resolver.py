"""Names the addresses that were hit in one binary."""

import functools
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from tausample.scopes import Scope
from tausample.symbolize import demangle, exits, x86_64
from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.elf import ElfError
from tausample.symbolize.lines import LineTable, SourceFrame, open_line_table
from tausample.symbolize.loops import Loop, LoopNests, may_loop_around

# Machine code searched for loops in one binary, hottest functions first: about a second's work.
_LOOP_BUDGET_BYTES, _LARGEST_WITH_LOOPS = 1 << 20, 1 << 17
_NAMELESS_INLINE = "[inlined function]"


def _shared_levels(first: Sequence[SourceFrame], second: Sequence[SourceFrame]) -> int:
    """How many inlined calls two addresses are both inside."""
    level = 0
    while (
        level + 1 < min(len(first), len(second))
        and first[level] == second[level]
        and first[level + 1].function == second[level + 1].function
    ):
        level += 1
    return level


def _place(
    loop: Loop, lines: LineTable, taken: Container[tuple[str | None, int]]
) -> tuple[list[SourceFrame], Scope]:
    """The frames down to the function that a loop is written in, and its line there.

    `taken` are lines that compilers also put on a loop's jumps: the function's first, and those
    of inner loops, whose entry tests lie in the outer one.
    """
    chains = [chain for address in loop.block_ends if (chain := lines.frames_at(address))]
    deciders = [chain for address in loop.deciders if (chain := lines.frames_at(address))]
    if not (deciders := deciders or chains):
        return [], Scope("loop", None, None, 0, loop.head)
    # Vectorised copies and hoisted code stray outside the function; the deciding branches do not.
    level = min(_shared_levels(deciders[0], chain) for chain in deciders)
    level = min(level, max(len(chain) - 1 for chain in chains))
    while level and 2 * sum(_shared_levels(deciders[0], c) >= level for c in chains) <= len(chains):
        level -= 1
    places = (chain[level][1:] for chain in deciders)
    file, line = min(places, key=lambda place: (not place[1], place in taken, place[1]))
    return deciders[0][: level + 1], Scope("loop", None, file, line, None if line else loop.head)


class _Resolver:
    def __init__(self, binary: Binary, lines: LineTable) -> None:
        self._binary, self._lines = binary, lines
        self._budget = _LOOP_BUDGET_BYTES
        self._readable = functools.cache(demangle.readable)
        self._never_returns = functools.cache(functools.partial(exits.never_returns, binary))
        self._place = functools.cache(self._place_loop)

    def _place_loop(self, function: Function, loop: Loop) -> tuple[list[SourceFrame], Scope]:
        inner = (self._place(function, each)[1] for each in loop.inner)
        taken = {(scope.file, scope.line) for scope in inner}
        return _place(loop, self._lines, taken | self._first_line(function))

    def _first_line(self, function: Function) -> set[tuple[str | None, int]]:
        return {(frame.file, frame.line) for frame in self._lines.frames_at(function.start)[:1]}

    def loops_in(self, function: Function, addresses: Sequence[int]) -> LoopNests | None:
        size = function.end - function.start
        if not 0 < size <= min(self._budget, _LARGEST_WITH_LOOPS):
            return None
        self._budget -= size
        try:
            code = self._binary.elf.bytes_at(function.start, size)
            instructions = x86_64.decode_control_flow(code, function.start)
            if not may_loop_around(instructions, addresses):
                return None
            return LoopNests(instructions, self._never_returns)
        except (ElfError, x86_64.UndecodableError):
            return None

    def scopes(self, function: Function, loops: Sequence[Loop], address: int) -> list[Scope]:
        frames = self._lines.frames_at(address) or [SourceFrame(None, None, 0)]
        loops_at: dict[int, list[Scope]] = defaultdict(list)
        level, first_line = 0, self._first_line(function)
        for home, scope in (self._place(function, loop) for loop in loops):
            level = max(level, _shared_levels(home, frames))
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


def resolve(
    binary: Binary, addresses: Iterable[int], with_lines: bool = True
) -> dict[int, list[Scope]]:
    """Scopes from the outermost in. An address outside every function is left out."""
    by_function: dict[Function, list[int]] = defaultdict(list)
    for address in addresses:
        if function := binary.function_at(address):
            by_function[function].append(address)
    resolved = {}
    with open_line_table(binary if with_lines else None) as lines:
        resolver = _Resolver(binary, lines)
        for function, inside in sorted(by_function.items(), key=lambda item: -len(item[1])):
            nests = resolver.loops_in(function, inside)
            for address in inside:
                loops = nests.around(address) if nests else []
                resolved[address] = resolver.scopes(function, loops, address)
    return resolved
