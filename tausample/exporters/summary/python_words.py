"""Puts the summary's figures on Python in plain words. Every text is printable."""

from collections.abc import Iterator
from typing import NamedTuple

from tausample.analysis.overview.overview import Overview
from tausample.analysis.python.imports import Import
from tausample.exporters.summary import words
from tausample.profile.tree import Site
from tausample.text.printable import printable
from tausample.text.python_paths import short_path

_LEAST_SHARE, _LEAST_DETAIL = 0.01, 0.005  # of wall time
_MUCH_UNKNOWN = 0.1  # of the time of imports
_MOST_LIBRARIES = _MOST_IMPORTS = 3
_LEAST_IMPORT = 0.2  # of the time of imports, for one with little of wall time to be named


class Detail(NamedTuple):
    """One library or import, with the line to which it leads."""

    text: str
    line: Site | None = None


class PythonPart(NamedTuple):
    """Python's own time, native code's, or that of imports."""

    name: str
    share: float  # of wall time
    seconds: float
    details: list[Detail]

    def remark(self, width: int) -> str:
        """Returns as many details as fit in `width`, and the first in any case."""
        texts = [detail.text for detail in self.details]
        while len(texts) > 1 and len(", ".join(texts)) > width:
            texts.pop()
        return ", ".join(texts)


def _imports(found: list[Import]) -> Iterator[Detail]:
    """A file is not named twice in a row."""
    file = None
    for each in found:
        place = "before the program"
        if line := each.line:
            front = "line " if line.file == file else f"{short_path(line.file or '')}:"
            place = f"{front}{line.line}"
        file = line and line.file
        text = f"{words.seconds(each.seconds)} {each.name or 'searching'} ({place})"
        yield Detail(printable(text), line)


def parts(overview: Overview) -> list[PythonPart]:
    """Returns nothing for a program in which Python has next to no time."""
    python, whole = overview.python, overview.time.total
    if not (python and whole) or python.beneath < _LEAST_SHARE * whole:
        return []
    libraries = [
        Detail(printable(f"{seconds / whole:.1%} {name}"))
        for name, seconds in python.libraries.items()
        if seconds >= _LEAST_DETAIL * whole
    ]
    least = min(_LEAST_DETAIL * whole, _LEAST_IMPORT * python.importing)
    imports = list(_imports([each for each in python.imports if each.seconds >= least]))
    found = [("Python", python.own, []), ("native", python.native, libraries[:_MOST_LIBRARIES])]
    imports = imports[:_MOST_IMPORTS]
    if may_be_more := python.unknown >= max(_LEAST_SHARE * whole, _MUCH_UNKNOWN * python.importing):
        imports.insert(0, Detail(f"a lower bound ({words.seconds(python.unknown)} unknown)"))
    if may_be_more or python.importing >= _LEAST_DETAIL * whole:
        found.append(("imports", python.importing, imports))
    return [PythonPart(name, min(time / whole, 1), time, own) for name, time, own in found]


def title(overview: Overview) -> tuple[str, str]:
    """Returns the heading of the parts, and what follows it."""
    has_imports = len(parts(overview)) > 2
    remark = "imports overlap both" if has_imports else ""
    return "Compute in Python and native code", remark
