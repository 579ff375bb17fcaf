"""Chooses the functions of a file that get uprobes, by --probe and by the select file."""

import functools
import os
import re
from collections.abc import Sequence

from tausample.catalog.notes import Note
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.selection import code_loading, libraries, openmp_entries
from tausample.sampler.selection.probe_plan import name_and_group
from tausample.sampler.settings.patterns import Pattern, is_fortran, symbols_like
from tausample.sampler.settings.select_file import Candidate, Routine, SelectFile
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf.symbols import Symbol
from tausample.symbolize.names import definitions

_SYSTEM_FOLDERS = ("/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/", "/usr/bin/", "/usr/sbin/")
_LANGUAGE_RUNTIME = re.compile(r"(ld-|lib(c|m|mvec|pthread|dl|stdc\+\+|gcc_s|gfortran)[.-])")
_COMPILER_HOOK = re.compile(rb"\0__cyg_profile_func_enter[\0@]")
_MANUAL_API = re.compile(rb"\0(Tau_\w*start\w*|tau_\w*start_|ps_timer_start_)[\0@]")


def _is_users(binary: Binary) -> bool:
    """Whether a binary is the user's own, as opposed to the system's.

    Having source lines is no sign of that: the system's files have them too, where their debug
    packages are installed.
    """
    return not binary.path.startswith(_SYSTEM_FOLDERS) or bool(binary.elf.section(".debug_info"))


class Chooser:
    """Applies the --probe patterns and the select file, and remembers which patterns matched."""

    def __init__(self, patterns: Sequence[Pattern], select_file: SelectFile | None) -> None:
        self.patterns, self.select_file = patterns, select_file
        self._matched: set[Pattern] = set()
        self._sources = functools.cache(definitions.source_files)

    def _source_of(self, binary: Binary, symbol: Symbol) -> str | None:
        return self._sources(binary).get(symbol.address) if _is_users(binary) else None

    def candidate(self, file: MappedFile, symbol: Symbol) -> Candidate:
        """Returns a function as the select file sees it."""
        needs_source = self.select_file and self.select_file.names_files
        source = self._source_of(file.binary, symbol) if needs_source and file.binary else None
        return Candidate(name_and_group(symbol.name)[0], source, is_fortran=is_fortran(symbol.name))

    def by_pattern(self, pattern: Pattern, binary: Binary) -> list[Symbol]:
        """Returns the functions of a binary that one --probe pattern matches."""
        if pattern.source is None:
            found = pattern.select(binary) if pattern.covers(binary.path) else []
        else:
            named = pattern.select(binary) if _is_users(binary) else []
            found = [s for s in named if pattern.source.matches(self._source_of(binary, s))]
        if found:
            self._matched.add(pattern)
        return found

    def _by_entry(self, routine: Routine, binary: Binary) -> list[Symbol]:
        if not re.search(r"\w", routine.name):
            return self._with_sources(binary)
        is_wild = bool(set(routine.name) & set("#?"))
        if is_wild and _LANGUAGE_RUNTIME.match(os.path.basename(binary.path)):
            return []
        return symbols_like(binary, routine.name.replace("#", "*"))

    def _with_sources(self, binary: Binary) -> list[Symbol]:
        symbols = symbols_like(binary, "*") if _is_users(binary) else []
        return [s for s in symbols if self._source_of(binary, s) and s.address != binary.elf.entry]

    def _by_select_file(self, chosen: SelectFile, file: MappedFile, binary: Binary) -> list[Symbol]:
        if code_loading.refers_to(binary, _COMPILER_HOOK) and _is_users(binary):
            return []  # the compiler's timers are cheaper, and see inlined calls too
        found = [s for entry in chosen.included for s in self._by_entry(entry, binary)]
        times_the_rest = (
            not (self.patterns or chosen.included or chosen.loops)
            and code_loading.is_program(binary)
            and not code_loading.refers_to(binary, _MANUAL_API)
        )
        if times_the_rest or (chosen.included_files and not chosen.included):
            found = self._with_sources(binary)
        found = [s for s in found if chosen.admits(self.candidate(file, s))]
        looped = (s for entry, _ in chosen.loops for s in self._by_entry(entry, binary))
        return found + [s for s in looped if chosen.shows_loops(self.candidate(file, s))]

    def _admitted(self, file: MappedFile, found: list[Symbol]) -> list[Symbol]:
        if not (chosen := self.select_file):
            return found
        excluded = {s.address for s in found if chosen.excludes(self.candidate(file, s))}
        return [symbol for symbol in found if symbol.address not in excluded]

    def functions(self, file: MappedFile) -> tuple[list[Symbol], list[Symbol]]:
        """Returns the functions that were asked for: ordinary ones, and MPI's or OpenSHMEM's."""
        if (binary := file.binary) is None:
            return [], []
        found = [s for pattern in self.patterns for s in self.by_pattern(pattern, binary)]
        if chosen := self.select_file:
            found += self._by_select_file(chosen, file, binary)
        if not (own := libraries.functions_of(binary) if found else {}):
            return self._admitted(file, found), []
        # Fortran's bindings convert handles in every call.
        others = [s for s in found if s.address not in own and not s.name.endswith(("c2f", "f2c"))]
        # Under whichever alias a library's function was asked for, it is timed once.
        asked = {symbol.address for symbol in found}
        of_library = [each for each in self.library_functions(file) if each.address in asked]
        return self._admitted(file, others), of_library

    def library_functions(self, file: MappedFile) -> list[Symbol]:
        """Returns all MPI and OpenSHMEM functions, unless `tausample wrap` has linked timers in."""
        if (binary := file.binary) is None or libraries.has_linked_wrappers(binary):
            return []
        return self._admitted(file, list(libraries.functions_of(binary).values()))

    def openmp_functions(self, file: MappedFile) -> dict[Symbol, str]:
        """Returns the OpenMP runtime's entry functions, each with its timer's name."""
        found = openmp_entries.functions_of(file.binary) if file.binary else {}
        chosen = self.select_file
        return {s: n for s, n in found.items() if not (chosen and chosen.excludes(Candidate(n)))}

    def shows_loops(self, file: MappedFile, symbol: Symbol) -> bool:
        """Returns whether the select file asks for a function's loops."""
        return bool(self.select_file and self.select_file.shows_loops(self.candidate(file, symbol)))

    def unmatched(self, binaries: Sequence[Binary]) -> list[Note]:
        """Returns a note for each pattern that has matched nothing so far."""
        return [
            pattern.no_match(binaries, list(filter(_is_users, binaries)))
            for pattern in self.patterns
            if pattern not in self._matched
        ]
