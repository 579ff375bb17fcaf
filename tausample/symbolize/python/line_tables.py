"""Decodes the three formats in which code objects map instructions to lines.

CPython describes them in Objects/lnotab_notes.txt and InternalDocs/code_objects.md.
"""

import bisect
from array import array
from collections.abc import Iterator

from tausample.symbolize.python.layouts import version_number

NO_LINE = 0
_LAST_LINE = (1 << 31) - 1
_FOR_EVER = 1 << 62
_NO_LINE_IN_3_10 = -128
_ONE_LINE_FORMS, _NO_COLUMNS, _LONG_FORM, _NO_LOCATION = 10, 13, 14, 15
_LONGEST_VARINT = 6

# The end of a range of bytecode, which begins where the last one ended, and its line.
_Ranges = Iterator[tuple[int, int | None]]


def _signed(byte: int) -> int:
    return byte - 256 if byte > 127 else byte


def _ranges_of_3_9(table: bytes, line: int, is_cut: bool) -> _Ranges:
    """Each pair of bytes moves to the next range's start, and then to its line."""
    end = 0
    for length, change in zip(table[::2], table[1::2], strict=False):
        end += length
        yield end, line
        line += _signed(change)
    if not is_cut:
        yield _FOR_EVER, line


def _ranges_of_3_10(table: bytes, line: int) -> _Ranges:
    """Each pair of bytes has a range's length and its change of line."""
    end = 0
    for length, change in zip(table[::2], map(_signed, table[1::2]), strict=False):
        end += length
        if change == _NO_LINE_IN_3_10:
            yield end, None
        else:
            line += change
            yield end, line


def _signed_varint(data: bytes) -> int | None:
    """Returns the number that `data` begins with: six bits a byte, the lowest being the sign."""
    value = 0
    for index, byte in enumerate(data):
        value |= (byte & 63) << 6 * index
        if not byte & 64:
            return -(value >> 1) if value & 1 else value >> 1
    return None


def _ranges_of_3_11(table: bytes, line: int) -> _Ranges:
    """Only an entry's first byte has the top bit set. It has a form and a length."""
    end = 0
    for at, byte in enumerate(table):
        if byte < 128:
            continue
        form = byte >> 3 & 15
        if form in (_NO_COLUMNS, _LONG_FORM):
            if (change := _signed_varint(table[at + 1 : at + 1 + _LONGEST_VARINT])) is None:
                return
            line += change
        elif _ONE_LINE_FORMS <= form < _NO_COLUMNS:
            line += form - _ONE_LINE_FORMS
        end += 2 * ((byte & 7) + 1)
        yield end, None if form == _NO_LOCATION else line


class LineTable:
    """The lines of one code object. The table is decoded only as far as it has been asked about."""

    def __init__(self, table: bytes, *, version: int, first_line: int, is_cut: bool) -> None:
        if version >= version_number(11):
            self._ranges = _ranges_of_3_11(table, first_line)
        elif version == version_number(10):
            self._ranges = _ranges_of_3_10(table, first_line)
        else:
            self._ranges = _ranges_of_3_9(table, first_line, is_cut)
        self._is_cut = is_cut
        self._ends = array("q", [0])
        self._lines = array("i", [first_line if 0 < first_line <= _LAST_LINE else NO_LINE])

    def line_at(self, instruction: int) -> int:
        """Returns the line of a byte offset in the bytecode; NO_LINE past the end of a cut table.

        An instruction that has no line of its own, as a loop's jump may, has the one before it.
        """
        ends, lines = self._ends, self._lines
        while ends[-1] <= instruction:
            if (found := next(self._ranges, None)) is None:
                return NO_LINE if self._is_cut else lines[-1]
            end, line = found
            if line is None or line == lines[-1] or not 0 < line <= _LAST_LINE:
                ends[-1] = end
            elif end > ends[-1]:
                ends.append(end)
                lines.append(line)
        return lines[bisect.bisect_right(ends, instruction)]
