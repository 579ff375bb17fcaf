"""Finds the loop statements around a line in the text of C, C++ or Fortran.

DWARF does not describe loops, and often no instruction has the line of the `for`: gcc gives that
of the body's last statement to the closing jump of an OpenMP loop, as do vectorisers.
"""

import bisect
import functools
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

_LARGEST_FILE = 4 << 20
_MOST_CANDIDATES = 200  # of the statements before a line, which may be around it
_FORTRAN_SUFFIX = re.compile(r"\.(f|for|ftn|fpp|f77|f90|f95|f03|f08|f18)\Z", re.IGNORECASE)
_C_SUFFIX = re.compile(r"\.(c|cc|cpp|cxx|c\+\+|cu|hip|h|hh|hpp|hxx|inl|ipp|tcc|tpp)\Z", re.I)
_OPENMP_DIRECTIVE = re.compile(r"\s*(#\s*pragma\s+omp|[!c*]\$omp)(?!\s*end)", re.IGNORECASE)

_NO_CODE = re.compile(
    r"""//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|#(?:\\\n|.)*"""
)
_LOOP_KEYWORD = re.compile(r"\b(?:for|while|do)\b")
_NEXT_WORD = re.compile(r"\s*(\w+|\S)")
_BRACKETS = {"(": re.compile(r"[()]"), "{": re.compile(r"[{}]")}
_STATEMENT_END = re.compile(r"[;({}]")
_FORTRAN_STATEMENT = re.compile(
    r"\s*(?P<label>\d+)?\s*(?:(?P<end>end\s*do\b)"
    r"|(?:\w+\s*:\s*)?(?P<do>do)\b(?!\s*[=(%])\s*(?P<until>\d+)?)?",
    re.IGNORECASE,
)


class Statement(NamedTuple):
    """The lines of a loop statement."""

    line: int  # of its keyword
    first: int  # which is before that if it has an OpenMP directive
    last: int
    control: range  # those of its condition and step

    @property
    def has_directive(self) -> bool:
        return self.first < self.line

    def holds(self, line: int) -> bool:
        return self.first <= line <= self.last


# Returns the statements around a line, the innermost first.
Around = Callable[[int], list[Statement]]


def _first_line(lines: list[str], line: int) -> int:
    """Returns the line of the OpenMP directive in front of a statement, or else its own."""
    first = line
    for number in range(line - 1, 0, -1):
        if _OPENMP_DIRECTIVE.match(lines[number - 1]):
            first = number
        elif lines[number - 1].strip() and not (number > 1 and lines[number - 2].endswith("\\")):
            break
    return first


class _CText:
    """C or C++, which is parsed only around the lines that are asked for."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self._code = _NO_CODE.sub(lambda found: " " + "\n" * found[0].count("\n"), text)
        lengths = (len(line) + 1 for line in self._code.split("\n"))
        self._line_ends = list(itertools.accumulate(lengths))
        self._keywords = [found.start() for found in _LOOP_KEYWORD.finditer(self._code)]
        self._statement = functools.cache(self._parse)

    def _line(self, offset: int) -> int:
        return bisect.bisect_right(self._line_ends, offset) + 1

    def _word(self, offset: int) -> tuple[str, int]:
        """Returns the next word or sign, and where it ends."""
        found = _NEXT_WORD.match(self._code, offset)
        return (found[1], found.end()) if found else ("", len(self._code))

    def _after_brackets(self, offset: int, opening: str) -> int:
        depth = 0
        for found in _BRACKETS[opening].finditer(self._code, offset):
            depth += 1 if found[0] == opening else -1
            if depth <= 0:
                return found.end()
        return len(self._code)

    def _after_statement(self, offset: int) -> int:
        word, after = self._word(offset)
        if word == "{":
            return self._after_brackets(offset, "{")
        if word == "do":
            return self._after_brackets(self._after_statement(after), "(")
        if word in ("for", "while", "if", "switch"):
            end = self._after_statement(self._after_brackets(after, "("))
            following, after = self._word(end)
            return self._after_statement(after) if (word, following) == ("if", "else") else end
        while (found := _STATEMENT_END.search(self._code, offset)) and found[0] in _BRACKETS:
            offset = self._after_brackets(found.start(), found[0])
        return found.end() if found else len(self._code)

    def _parse(self, offset: int) -> Statement | None:
        (word, after), line = self._word(offset), self._line(offset)
        try:
            end = self._after_statement(offset)
            control_start = self._word(self._after_statement(after))[1] if word == "do" else offset
        except RecursionError:
            return None
        control_end = self._after_brackets(control_start, "(")
        is_empty = word == "while" and self._word(control_end)[0] == ";"
        if is_empty and self._code[max(offset - 80, 0) : offset].rstrip().endswith("}"):
            return None  # it is the end of a `do`
        first = _first_line(self._lines, line)
        control_line = self._line(control_start) if word == "do" else first
        control = range(control_line, self._line(control_end - 1) + 1)
        return Statement(line, first, self._line(end - 1), control)

    def around(self, line: int) -> list[Statement]:
        if not 0 < line <= len(self._line_ends):
            return []
        # A directive is a few lines above its statement.
        reach = self._line_ends[min(line + 3, len(self._line_ends) - 1)]
        count = bisect.bisect_left(self._keywords, reach)
        # No loop is open where a line begins with a closing brace, as at the end of a function.
        start = self._code.rfind("\n}\n\n", 0, self._line_ends[max(line - 2, 0)])
        first = max(bisect.bisect_left(self._keywords, start), count - _MOST_CANDIDATES)
        found = map(self._statement, reversed(self._keywords[first:count]))
        return [each for each in found if each and each.holds(line)]


def _fortran_statements(text: str) -> Iterator[Statement]:
    """Yields the `do` statements, each after those inside it."""
    lines = text.split("\n")
    open_loops: list[tuple[int, str | None]] = []  # the line, and the label that ends it
    for number, line in enumerate(lines, 1):
        lowered = line.lower()
        if "do" not in lowered and not (open_loops and open_loops[-1][1]):
            continue
        for part in lowered.partition("!")[0].split(";"):
            found, ended = _FORTRAN_STATEMENT.match(part), []
            assert found  # all of it is optional
            while found["label"] and open_loops and open_loops[-1][1] == found["label"]:
                ended.append(open_loops.pop()[0])
            if found["end"] and open_loops and not ended:
                ended.append(open_loops.pop()[0])
            if found["do"]:
                open_loops.append((number, found["until"]))
            for start in ended:
                first = _first_line(lines, start)
                yield Statement(start, first, number, range(first, start + 1))


def in_text(name: str, text: str) -> Around:
    """Returns the finder of loop statements for the text of a file of this name."""
    if _FORTRAN_SUFFIX.search(name):
        statements = list(_fortran_statements(text))
        return functools.cache(lambda line: [each for each in statements if each.holds(line)])
    return functools.cache(_CText(text).around)


def in_file(path: str, binary: os.stat_result) -> Around | None:
    """Returns the finder for a source file; None if that is absent, or newer than its binary.

    The collector may have more rights than the binary's owner, whose DWARF gives the path.
    """
    if not os.path.isabs(path) or not (_FORTRAN_SUFFIX.search(path) or _C_SUFFIX.search(path)):
        return None
    try:
        found = os.stat(path)
        may_read = found.st_uid == binary.st_uid or found.st_mode & stat.S_IROTH or os.geteuid()
        is_source = stat.S_ISREG(found.st_mode) and found.st_size <= _LARGEST_FILE
        if not (may_read and is_source and found.st_mtime_ns <= binary.st_mtime_ns):
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            text = (file.read(_LARGEST_FILE) or b"").decode("latin-1")
    except (OSError, ValueError):
        return None
    return in_text(path, text.replace("\r\n", "\n"))
