"""Parses `--probe [MODULE:]GLOB`, and finds the functions that it matches."""

import difflib
import fnmatch
import re
from collections.abc import Sequence

from tausample.catalog import selection as notes
from tausample.catalog.notes import Note
from tausample.errors import TausampleError
from tausample.sampler.settings.select_file import SourceFile
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf import demangle
from tausample.symbolize.elf.symbols import Symbol
from tausample.symbolize.names import definitions
from tausample.text.cpp_names import spellings
from tausample.text.module_names import names_module

# A module ends at a lone colon; `::` and `[abi:cxx11]` belong to C++ names.
_WITH_MODULE = re.compile(r"([^:<]*/[^:<]*|[^:(\[<]+):(?!:)(.*)", re.DOTALL)
# Words of a readable C++ name that its mangled form abbreviates.
_ABBREVIATED = (
    "std operator new delete allocator char_traits basic_string basic_istream basic_ostream "
    "basic_iostream anonymous namespace lambda abi void bool wchar_t short int long float double "
    "unsigned const non-virtual thunk to"
)
_SOURCE = re.compile(
    r".*\.(c|cc|cpp|cxx|c\+\+|cu|h|hh|hpp|hxx|f|for|ftn|f\d\d|rs|s)", re.IGNORECASE
)
_SUGGESTIONS = 4


def is_fortran(symbol: str) -> bool:
    return symbol.endswith("_") or "_MOD_" in symbol


def _search_word(glob: str) -> str:
    """Returns the longest word of a glob that appears unchanged in a mangled name.

    Demangling every symbol is slow, so symbols are first filtered by this word.
    """
    name = re.split(r"[(<]|operator", re.sub(r"\[.*?]", "*", glob))[0]
    words = (word for word in re.findall(r"\w+", name) if word not in _ABBREVIATED)
    return max(words, key=len, default="")


def symbols_like(binary: Binary, glob: str) -> list[Symbol]:
    """Returns every function that may match a glob, along with some that do not."""
    word = _search_word(glob)
    symbols = (s for each in {word, word.lower()} for s in binary.symbols.containing(each))
    return [symbol for symbol in symbols if not demangle.is_fragment(symbol.name)]


class Pattern:
    """One --probe pattern: a glob for functions, perhaps limited to a module or a source file."""

    def __init__(self, text: str) -> None:
        self.text = text
        parts = _WITH_MODULE.fullmatch(text)
        self.module: str | None = parts[1] if parts and not _SOURCE.fullmatch(parts[1]) else None
        self.source = SourceFile(parts[1]) if parts and _SOURCE.fullmatch(parts[1]) else None
        self._glob: str = (parts[2] if parts else text).strip()
        if not self._glob:
            raise TausampleError(
                f"--probe '{text}' names no function.", "Write GLOB or MODULE:GLOB, as in 'MPI_*'."
            )
        self._regex = re.compile(fnmatch.translate(self._glob))
        self._word = _search_word(self._glob)

    @property
    def module_path(self) -> str | None:
        """The module, if it is given as a path with no wildcard."""
        is_path = self.module and "/" in self.module and not set(self.module) & set("*?")
        return self.module if is_path else None

    def covers(self, path: str) -> bool:
        """Whether the pattern applies to the binary at `path`."""
        return self.module is None or names_module(self.module, path)

    def _matches(self, symbol: str) -> bool:
        names = [symbol, *spellings(demangle.readable(symbol))]
        if is_fortran(symbol):  # Fortran ignores case, and ends external names in an underscore
            names.append(names[1].removesuffix("_"))
            # MPI's Fortran entry points lead to the C ones, and would count each call twice.
            if self._glob.lower() == names[-1] and not symbol.startswith("mpi_"):
                return True
        return any(name == self._glob or self._regex.match(name) for name in names)

    def select(self, binary: Binary) -> list[Symbol]:
        """Returns the functions whose names match, whatever their module or source file."""
        return [s for s in symbols_like(binary, self._glob) if self._matches(s.name)]

    def no_match(self, binaries: Sequence[Binary], users: Sequence[Binary]) -> Note:
        """Returns a note on why the pattern matches nothing in `binaries`.

        `users` are those of the binaries that are not the system's.
        """
        searched = [binary for binary in binaries if self.covers(binary.path)]
        if not searched:
            return notes.NO_SUCH_MODULE(pattern=self.text, module=self.module)
        if self.source and any(map(self.select, users)):
            return notes.NOT_FROM_SOURCE(pattern=self.text, source=self.source.text)
        for binary in (each for each in users if each in searched and self._word):
            if callers := definitions.inlined_into(binary, self._word, self._matches):
                return notes.ONLY_INLINED(pattern=self.text, callers=list(callers))
        return notes.NO_SUCH_FUNCTION(pattern=self.text, similar=self._similar_names(searched))

    def _similar_names(self, binaries: list[Binary]) -> list[str]:
        word = self._word
        # One typing mistake leaves the first or the last third of the word as it should be.
        third = max(len(word) // 3, 2)
        pieces = {word[:third], word[-third:], word.lower(), word[:third].upper()} - {""}
        symbols = {
            s.name for b in binaries for piece in pieces for s in b.symbols.containing(piece)
        }
        matcher = difflib.SequenceMatcher(b=self._glob.strip("*").lower())
        similarity: dict[str, float] = {}
        for symbol in symbols:
            name = spellings(demangle.readable(symbol))[-1]
            for form in {name, name.rpartition("::")[2]}:
                matcher.set_seq1(form.lower())
                if matcher.real_quick_ratio() >= 0.7 and (ratio := matcher.ratio()) >= 0.7:
                    similarity[name] = max(ratio, similarity.get(name, 0))
        return sorted(similarity, key=lambda name: (-similarity[name], name))[:_SUGGESTIONS]
