"""Parses TAU's selective instrumentation files, and matches functions and timers against them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tausample.catalog import selection as notes
from tausample.catalog.notes import Note
from tausample.errors import TausampleError
from tausample.sampler.settings.text_files import numbered_lines
from tausample.text.cpp_names import spellings, without_parameters

_LISTS = ("INCLUDE_LIST", "EXCLUDE_LIST", "FILE_INCLUDE_LIST", "FILE_EXCLUDE_LIST")
_INSTRUMENT = "INSTRUMENT_SECTION"
_MARKERS = [f"{edge}_{name}" for name in (*_LISTS, _INSTRUMENT) for edge in ("BEGIN", "END")]
_MOST_LINES = 100_000
_KEY = re.compile(r'\b(\w+)\s*=\s*(?:"([^"]*)"|([^\s"]+))')
_VERB = re.compile(r"(?:(?:static|dynamic)\s+)?\w*")

_DEFAULT_ARGUMENT = re.compile(
    r",\s*std::(?:allocator|char_traits|less|default_delete|hash|equal_to)<(?:[^<>]|<[^<>]*>)*>\s*"
)
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_TYPEDEFS = {
    **{f"int{bits}_t": name for bits, name in _INTEGERS.items()},
    **{f"uint{bits}_t": f"unsigned {name}" for bits, name in _INTEGERS.items()},
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t", "off_t"), "long"),
    **dict.fromkeys(("size_t", "uintptr_t"), "unsigned long"),
    "int8_t": "signed char",
}


class _Wildcards:
    """A pattern in which `any_run` stands for any text, and ? for any one character.

    It matches in linear time, which a regular expression with several `.*` does not.
    """

    def __init__(self, pattern: str, any_run: str) -> None:
        self.matches: Callable[[str], object] = pattern.__eq__
        if any_run not in pattern and "?" not in pattern:  # compiling would be most of the work
            return
        first, *rest = (re.escape(part).replace(r"\?", ".") for part in pattern.split(any_run))
        middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
        self.matches = re.compile(first + middle + "".join(f".*{p}" for p in rest[-1:])).fullmatch


def _normalized(name: str) -> str:
    """Returns a C++ declaration in a normal form, for comparing.

    Compilers differ on spaces, on `const T &` or `T const &`, and on how they spell types.
    """
    name = re.sub(r"\[abi:\w+]|__cxx11::|__1::", "", name)
    name = re.sub(r"(?<![\w:])(?:std::)?(\w+_t)\b", lambda m: _TYPEDEFS.get(m[1], m[0]), name)
    replaced = 1
    while replaced:
        name, replaced = _DEFAULT_ARGUMENT.subn("", name)
    name = re.sub(r"std::basic_string<char\s*>", "std::string", name)
    name = re.sub(r"([(,]\s*)const\s+((?:[^*&,()<]|<[^()&]*>)+)", r"\1\2 const", name)
    return name.replace(" ", "").replace("(void)", "()")


def _before_parameters(declaration: str) -> tuple[str, bool]:
    """Returns the part of a declaration before its parameters, and whether it has any."""
    match = re.match(r"(.*?operator\s*\(\)|[^(]*)(\(?)", declaration)
    assert match
    return match[1], bool(match[2])


class Routine:
    """An entry that names routines: a name, or a declaration as TAU prints it (`int f(int) C`)."""

    def __init__(self, text: str) -> None:
        self.text, self.is_used = text, False
        declaration = re.sub(r"(?<!\s)(\s*\[\{.*|\s+C$)", "", text)
        front, self._has_parameters = _before_parameters(declaration)
        name = without_parameters(f"{front}()").lstrip("*&")
        if not re.search(r"\w", name):
            name = front
        self.name = name
        self._as_written = _Wildcards(" ".join(text.split()), "#")
        self._bare, self._any_case = _Wildcards(name, "#"), _Wildcards(name.lower(), "#")
        self._typed = _Wildcards(_normalized(declaration[declaration.rfind(name) :]), "#")

    def matches_timer(self, name: str) -> bool:
        """Whether it matches a timer that the program names, with or without position and [TAG]."""
        name = " ".join(name.split())
        bare = re.sub(r"^\[\w+] | \[.*", "", name)
        forms = {name, bare, name.partition(" [{")[0]}
        return self._remember(any(map(self._as_written.matches, forms)))

    def matches_function(self, name: str, is_fortran: bool) -> bool:
        """Whether it matches a function's demangled name."""
        if is_fortran:
            name = name.lower().removesuffix("_")
            return self._remember(
                any(map(self._any_case.matches, (name, name.rpartition("::")[2])))
            )
        if "(" not in name:  # C, whose symbols say nothing of types
            return self._remember(bool(self._bare.matches(name)))
        typed = name[max(name.find(without_parameters(name)), 0) :]
        parameters = typed[len(without_parameters(name)) :]
        if any(self._typed.matches(_normalized(each + parameters)) for each in spellings(name)[1:]):
            return self._remember(True)
        return self._remember(
            not self._has_parameters and any(map(self._bare.matches, spellings(name)))
        )

    def _remember(self, is_match: bool) -> bool:
        self.is_used |= is_match
        return is_match


class SourceFile:
    """An entry that names source files, with * as its wildcard."""

    def __init__(self, text: str) -> None:
        self.text, self.is_used = text, False
        self._pattern = _Wildcards(text.removeprefix("./"), "*")

    def matches(self, path: str | None) -> bool:
        """Whether it matches a file's name or, if the entry has a `/`, any tail of its path."""
        if path is None:
            return False
        ends = [path, *(path[at + 1 :] for at, character in enumerate(path) if character == "/")]
        is_match = any(map(self._pattern.matches, ends if "/" in self.text else ends[-1:]))
        self.is_used |= is_match
        return is_match


class SelectFile:
    """The entries of one select file. Each remembers whether anything has matched it.

    It is no dataclass, so that msgspec sends it to other nodes as its path.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.included: list[Routine] = []
        self.excluded: list[Routine] = []
        self.included_files: list[SourceFile] = []
        self.excluded_files: list[SourceFile] = []
        self.loops: list[tuple[Routine, SourceFile | None]] = []
        self.warnings: list[Note] = []

    def __repr__(self) -> str:
        """The same text in every rank, because ranks compare their options by it."""
        return f"SelectFile({self.path.absolute()!r})"

    @property
    def names_files(self) -> bool:
        return bool(self.included_files or self.excluded_files or any(f for _, f in self.loops))

    def shows_loops(self, function: "Candidate") -> bool:
        return any(
            function.is_in([routine]) and (not file or file.matches(function.source))
            for routine, file in self.loops
        )

    def excludes(self, function: "Candidate") -> bool:
        return function.is_in(self.excluded) | function.is_from(self.excluded_files)

    def admits(self, function: "Candidate") -> bool:
        """Whether a function or timer is to be timed.

        Exclusion wins, and an include list shuts out all that it does not name.
        """
        is_named = function.is_in(self.included) or not self.included
        # File lists say nothing of a timer that is started by hand and has no position.
        is_in_files = (
            not self.included_files
            or (function.is_by_hand and function.source is None)
            or function.is_from(self.included_files)
        )
        is_wanted = self.shows_loops(function) or (is_named and is_in_files)
        return not self.excludes(function) and is_wanted

    def on_unused_entries(self) -> Iterator[Note]:
        """Yields notes about the entries that nothing has matched so far."""
        wanted: list[Routine | SourceFile] = [*self.included, *self.included_files]
        wanted += (routine for routine, _ in self.loops)
        unwanted: list[Routine | SourceFile] = [*self.excluded, *self.excluded_files]
        if unused := [entry.text for entry in wanted if not entry.is_used]:
            yield notes.NOTHING_INCLUDED(
                path=self.path, entries=unused[: notes.MOST_ENTRIES], count=len(unused)
            )
        if unused := [entry.text for entry in unwanted if not entry.is_used]:
            yield notes.NOTHING_EXCLUDED(
                path=self.path,
                entries=unused[: notes.MOST_ENTRIES],
                count=len(unused),
                has_star=any("*" in each.text for each in self.excluded if not each.is_used),
            )


@dataclass(frozen=True)
class Candidate:
    """A function or timer, as a select file sees it."""

    name: str
    source: str | None = None
    is_by_hand: bool = False  # a timer that the program starts itself, through TAU's API
    is_fortran: bool = False

    def is_from(self, files: Sequence[SourceFile]) -> bool:
        return sum(file.matches(self.source) for file in files) > 0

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
        chosen.warnings.append(notes.NEEDS_REWRITING(place=place, command=verb or line))
        return
    keys = {key.lower(): quoted or bare for key, quoted, bare in _KEY.findall(line[len(verb) :])}
    if _KEY.sub("", line[len(verb) :]).strip() or not (keys.get("routine") or keys.get("file")):
        raise TausampleError("cannot read this `loops` line.", 'Write: loops routine="NAME"')
    if unknown := keys.keys() - {"routine", "file"}:
        chosen.warnings.append(notes.UNKNOWN_KEY(place=place, key=min(unknown)))
    file = SourceFile(keys["file"]) if keys.get("file") else None
    chosen.loops.append((Routine(keys.get("routine") or "#"), file))


def _take_line(chosen: SelectFile, section: str | None, line: str, place: str) -> str | None:
    """Adds one line to `chosen`, and returns the section that the next line is in."""
    marker = line.partition("#")[0].strip().upper()
    if section is None and marker in _MARKERS[::2]:
        return marker.removeprefix("BEGIN_")
    if section is None:
        import difflib  # every rank imports this module, and seldom needs that

        is_misspelt = difflib.get_close_matches(marker[:40], _MARKERS[::2], 1, 0.85)
        if re.fullmatch(r"BEGIN_\w+", marker) and not is_misspelt:
            chosen.warnings.append(notes.UNKNOWN_SECTION(place=place, section=marker))
            return marker.removeprefix("BEGIN_")
        near = difflib.get_close_matches(marker[:40], _MARKERS[::2], 1)
        hint = (
            f"Did you mean {near[0]}?" if near else "Put it after BEGIN_INCLUDE_LIST or the like."
        )
        raise TausampleError(f"`{line[:60]}` is in no section.", hint)
    if marker == f"END_{section}":
        if section == "INCLUDE_LIST" and not chosen.included:
            chosen.warnings.append(notes.EMPTY_INCLUDE_LIST(place=place))
        return None
    if marker in _MARKERS:
        raise TausampleError(f"{marker} is inside BEGIN_{section}.", f"Write END_{section} first.")
    if section == _INSTRUMENT:
        _instrument(chosen, line, place)
    elif section not in _LISTS:
        pass
    elif section.startswith("FILE_"):
        files = chosen.included_files if "INCLUDE" in section else chosen.excluded_files
        files.append(SourceFile(_unquoted(line)))
    else:
        (chosen.included if "INCLUDE" in section else chosen.excluded).append(
            Routine(_unquoted(line))
        )
    return section


def read(path: Path) -> SelectFile:
    """Parses a select file. Raises TausampleError, with the line's number, for a mistake in it."""
    chosen, section, opened_at = SelectFile(path), None, 0
    for number, line in numbered_lines(path, "select file", _MOST_LINES):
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
