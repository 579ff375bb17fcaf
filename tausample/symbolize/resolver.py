"""Names the addresses that were hit in one binary."""

from collections.abc import Iterable

from tausample.scopes import Scope
from tausample.symbolize import demangle
from tausample.symbolize.binary import Binary
from tausample.symbolize.lines import LineTable, SourceFrame


def _scopes(binary: Binary, lines: LineTable, address: int) -> list[Scope]:
    function = binary.function_at(address)
    outermost, *inlined = lines.frames_at(address) or [SourceFrame(None, None, 0)]
    if function is None:
        return []
    # The symbol table has the name that callers use; DWARF's can be an internal alias.
    symbol = function.symbol or outermost.function
    name = demangle.readable(symbol, outermost.file) if symbol else None
    start = None if name else function.start
    return [
        Scope("function", name, outermost.file, outermost.line, start),
        *(
            Scope("inlined", demangle.readable(name, file) if name else None, file, line)
            for name, file, line in inlined
        ),
    ]


def resolve(
    binary: Binary, addresses: Iterable[int], with_lines: bool = True
) -> dict[int, list[Scope]]:
    """Scopes from the outermost in. None at all for an address outside every function."""
    lines = LineTable(binary if with_lines else None)
    return {address: _scopes(binary, lines, address) for address in addresses}
