"""TAU's selective instrumentation files."""

import difflib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tausample.cpp_names import spellings, without_parameters
from tausample.errors import TausampleError
from tausample.sampler.text_files import numbered_lines

_LISTS = ("INCLUDE_LIST", "EXCLUDE_LIST", "FILE_INCLUDE_LIST", "FILE_EXCLUDE_LIST")
_INSTRUMENT = "INSTRUMENT_SECTION"
_MARKERS = [f"{edge}_{name}" for name in (*_LISTS, _INSTRUMENT) for edge in ("BEGIN", "END")]
_KEY = re.compile(r'\s*(\w+)\s*=\s*(?:"([^"]*)"|([^\s"]+))')
_VERB = re.compile(r"(?:(?:static|dynamic)\s+)?\w*")


class _Wildcards:
    """Matches in linear time, which a regular expression with several `.*` does not."""

    def __init__(self, pattern: str, any_run: str) -> None:
        first, *rest = (re.escape(part).replace(r"\?", ".") for part in pattern.split(any_run))
        middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
        self.matches = re.compile(first + middle + "".join(f".*{p}" for p in rest[-1:])).fullmatch


def _squeezed(name: str) -> str:
    """Compilers differ on spaces, and on `const T &` or `T const &`."""
    name = re.sub(r"([(,]\s*)const\s+([^*&,()]+)", r"\1\2 const", name)
    return name.replace(" ", "").replace("(void)", "()")


class Routine:
    """An entry may be a name, or a whole declaration as TAU prints it: `int f(int) C`."""

    def __init__(self, text: str) -> None:
        self.text, self.is_used = text, False
        declaration = re.sub(r"\s*\[\{.*|\s+C$", "", text)
        self._has_parameters = "(" in declaration
        name = without_parameters(f"{declaration.partition('(')[0]}()").lstrip("*&")
        if not re.search(r"\w", name) or "operator" in declaration:
            name = declaration.partition("(")[0]
        self.name = name
        self._as_written = _Wildcards(" ".join(text.split()), "#")
        self._bare, self._any_case = _Wildcards(name, "#"), _Wildcards(name.lower(), "#")
        self._typed = _Wildcards(_squeezed(declaration[declaration.rfind(name) :]), "#")

    def matches_timer(self, name: str) -> bool:
        """A timer that the program names itself. Its position and [TAG] are no part of that."""
        name = " ".join(name.split())
        bare = re.sub(r"^\[\w+] | \[.*", "", name)
        forms = {name, bare, name.partition(" [{")[0]}
        return self._note(any(map(self._as_written.matches, forms)))

    def matches_function(self, name: str, is_fortran: bool) -> bool:
        if is_fortran:
            name = name.lower().removesuffix("_")
            return self._note(any(map(self._any_case.matches, (name, name.rpartition("::")[2]))))
        if "(" not in name:  # C, whose symbols say nothing of types
            return self._note(bool(self._bare.matches(name)))
        typed = name[max(name.find(without_parameters(name)), 0) :]
        if self._typed.matches(_squeezed(typed)):
            return self._note(True)
        return self._note(
            not self._has_parameters and any(map(self._bare.matches, spellings(name)))
        )

    def _note(self, is_match: bool) -> bool:
        self.is_used |= is_match
        return is_match


class SourceFile:
    def __init__(self, text: str) -> None:
        self.text = text
        self._pattern = _Wildcards(text.removeprefix("./"), "*")

    def matches(self, path: str | None) -> bool:
        """Without a `/` by the file's name; otherwise by its whole path or an end of that."""
        if path is None or "/" not in self.text:
            return bool(path and self._pattern.matches(os.path.basename(path)))
        ends = [path[at + 1 :] for at, character in enumerate(path) if character == "/"]
        return any(map(self._pattern.matches, [path, *ends]))


@dataclass
class SelectFile:
    path: Path
    included: list[Routine] = field(default_factory=list)
    excluded: list[Routine] = field(default_factory=list)
    included_files: list[SourceFile] = field(default_factory=list)
    excluded_files: list[SourceFile] = field(default_factory=list)
    loops: list[tuple[Routine, SourceFile | None]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def names_files(self) -> bool:
        return bool(self.included_files or self.excluded_files or any(f for _, f in self.loops))

    def shows_loops(self, function: "Candidate") -> bool:
        return any(
            function.is_in([routine]) and (not file or file.matches(function.source))
            for routine, file in self.loops
        )

    def excludes(self, function: "Candidate") -> bool:
        return function.is_in(self.excluded) or any(
            file.matches(function.source) for file in self.excluded_files
        )

    def admits(self, function: "Candidate") -> bool:
        """Exclusion wins, and an include list shuts out all that it does not name."""
        is_named = function.is_in(self.included) or not self.included
        # File lists say nothing of a timer that is started by hand and has no position.
        is_in_files = (
            not self.included_files
            or (function.is_by_hand and function.source is None)
            or any(file.matches(function.source) for file in self.included_files)
        )
        is_wanted = self.shows_loops(function) or (is_named and is_in_files)
        return is_wanted and not self.excludes(function)

    def unused_entries(self) -> list[str]:
        return [r.text for r in (*self.included, *(r for r, _ in self.loops)) if not r.is_used]


@dataclass(frozen=True)
class Candidate:
    """A function or timer, as a select file sees it."""

    name: str
    source: str | None = None
    is_by_hand: bool = False
    is_fortran: bool = False

    def is_in(self, routines: Sequence[Routine]) -> bool:
        # Every entry is tried, so that none that matches is reported as unused.
        if self.is_by_hand:
            return sum(routine.matches_timer(self.name) for routine in routines) > 0
        return sum(routine.matches_function(self.name, self.is_fortran) for routine in routines) > 0


def _unquoted(entry: str) -> str:
    if entry.startswith('"') and (len(entry) < 3 or not entry.endswith('"')):
        raise TausampleError("this entry is empty or lacks its closing quote.", 'Write "#name#".')
    return entry[1:-1].strip() if entry.startswith('"') else entry


def _instrument(chosen: SelectFile, line: str, place: str) -> None:
    verb = " ".join((_VERB.match(line) or [""])[0].split())
    if verb.lower() != "loops":
        chosen.warnings.append(
            f"{place}: `{verb or line}` needs the source rewritten, and is ignored. Of "
            f"{_INSTRUMENT}, only `loops` works."
        )
        return
    keys = {key.lower(): quoted or bare for key, quoted, bare in _KEY.findall(line[len(verb) :])}
    if _KEY.sub("", line[len(verb) :]).strip() or not (keys.get("routine") or keys.get("file")):
        raise TausampleError("cannot read this `loops` line.", 'Write: loops routine="NAME"')
    if unknown := keys.keys() - {"routine", "file"}:
        chosen.warnings.append(f"{place}: {min(unknown)}= is ignored; all the loops are shown.")
    file = SourceFile(keys["file"]) if keys.get("file") else None
    chosen.loops.append((Routine(keys.get("routine") or "#"), file))


def _take_line(chosen: SelectFile, section: str | None, line: str, place: str) -> str | None:
    """Returns the section that the next line is in."""
    marker = line.partition("#")[0].strip().upper()
    if section is None and marker in _MARKERS[::2]:
        return marker.removeprefix("BEGIN_")
    if section is None:
        near = difflib.get_close_matches(marker[:40], _MARKERS[::2], 1)
        cure = (
            f"Did you mean {near[0]}?" if near else "Put it after BEGIN_INCLUDE_LIST or the like."
        )
        raise TausampleError(f"`{line[:60]}` is in no section.", cure)
    if marker == f"END_{section}":
        return None
    if marker in _MARKERS:
        raise TausampleError(f"{marker} is inside BEGIN_{section}.", f"Write END_{section} first.")
    if section == _INSTRUMENT:
        _instrument(chosen, line, place)
    elif section.startswith("FILE_"):
        files = chosen.included_files if "INCLUDE" in section else chosen.excluded_files
        files.append(SourceFile(_unquoted(line)))
    else:
        (chosen.included if "INCLUDE" in section else chosen.excluded).append(
            Routine(_unquoted(line))
        )
    return section


def read(path: Path) -> SelectFile:
    chosen, section, opened_at = SelectFile(path), None, 0
    for number, line in numbered_lines(path, "select file"):
        opened_at = opened_at if section else number
        try:
            section = _take_line(chosen, section, line, f"{path}:{number}")
        except TausampleError as error:
            raise TausampleError(f"{path}:{number}: {error.cause}", error.cure) from error
    if section:
        raise TausampleError(
            f"{path}:{opened_at}: BEGIN_{section} is never ended.", f"Add END_{section}."
        )
    return chosen
