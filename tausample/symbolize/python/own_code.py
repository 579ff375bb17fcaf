"""Tells an interpreter's own machine code, and its evaluation loop, from the rest of its binary."""

import bisect
import collections
import functools
import os
import re

from tausample.symbolize.binary import Binary
from tausample.symbolize.elf.file import ElfError
from tausample.symbolize.elf.symbols import Symbol
from tausample.symbolize.python import x86_64
from tausample.symbolize.python.interleaving import Part
from tausample.symbolize.python.symbols import LOOP, Definition

_PLAIN_NAME = re.compile(r"(lib|platform-)?python[\d.]*[dmt]*(-dbg)?(\.so[\d.]*)?")
# A program's own modules are named like the standard library's, so `PyInit_` proves nothing.
_API_NAME = re.compile(r"_?Py(?!Init_)[A-Z_]")
_UNDECIDED_PREFIXES = ("PyInit_", "_Py", "_py", "Py")
# Bytes that only look like a jump lead anywhere, and so hardly ever to one place this often.
_FEWEST_JUMPS_TO_A_COLD_PART = 4

_Range = tuple[int, int]


def is_plain_python(path: str) -> bool:
    """Whether a file is `python` or libpython, as opposed to a program that embeds Python."""
    return bool(_PLAIN_NAME.fullmatch(os.path.basename(path)))


class OwnCode:
    """The ranges of an interpreter's code, in its file's own addresses."""

    def __init__(self, binary: Binary, loop: Definition) -> None:
        self._binary, self._loop = binary, loop
        if is_plain_python(binary.path):
            code = [segment for segment in binary.elf.loads if segment.is_code]
            self.ranges = sorted((each.address, each.address + each.size) for each in code)
        else:
            self.ranges = _linked_in_ranges(binary)
        self._bounds = [bound for each in self.ranges for bound in each]

    @functools.cached_property
    def loop_ranges(self) -> list[_Range]:
        """The evaluation loop's parts. Finding them takes longer, and a walk can begin without."""
        loop = self._loop
        return [(loop.address, loop.address + loop.size), *_cold_parts(self._binary, loop)]

    def part_at(self, address: int) -> Part:
        for start, end in self.loop_ranges:
            if start <= address < end:
                return Part.LOOP
        return Part.INTERPRETER if bisect.bisect_right(self._bounds, address) % 2 else Part.OTHER


def _cold_parts(binary: Binary, loop: Definition) -> list[_Range]:
    """Returns the parts of the loop that the compiler has moved away, such as its `.cold`.

    Without symbols, they are the unwind entries that the loop jumps to and that begin with a frame.
    """
    if binary.symbols.has_locals:
        parts = (each for each in binary.symbols.containing(f"{LOOP}.") if each.size)
        return [(p.address, p.address + p.size) for p in parts if p.name.startswith(f"{LOOP}.")]
    try:
        targets = x86_64.jump_targets(binary.elf.bytes_at(loop.address, loop.size), loop.address)
    except ElfError:
        return []
    table = binary.unwind_table
    outside = targets[(targets < loop.address) | (targets >= loop.address + loop.size)]
    jumps = collections.Counter(filter(None, map(table.entry_at, outside.tolist())))
    return [
        entry
        for entry, count in jumps.most_common(1)
        if count >= _FEWEST_JUMPS_TO_A_COLD_PART and table.has_frame_at(entry[0])
    ]


def _is_foreign(symbol: Symbol) -> bool:
    """libpython is C, and gives its prefix to every name that it shares between files."""
    if symbol.name.startswith("_Z"):
        return True
    return not symbol.is_local and not symbol.name.startswith(_UNDECIDED_PREFIXES)


def _linked_in_ranges(binary: Binary) -> list[_Range]:
    """Returns the ranges of libpython's code in a program that has it linked in.

    The linker keeps an archive's code together, within each of the hot, cold and plain parts. So a
    range runs from one function of Python's API to another, with nothing foreign between. What lies
    at its edges counts as the program's, so that none of the program's frames is hidden.
    """
    ranges: list[_Range] = []
    is_open = False
    symbols = binary.symbols.containing("")
    api_addresses = {each.address for each in symbols if _API_NAME.match(each.name)}
    for symbol in symbols:
        if symbol.address not in api_addresses:
            is_open = is_open and not _is_foreign(symbol)
        elif is_open:
            ranges[-1] = ranges[-1][0], max(ranges[-1][1], symbol.address + symbol.size)
        else:
            ranges.append((symbol.address, symbol.address + symbol.size))
            is_open = True
    return ranges
