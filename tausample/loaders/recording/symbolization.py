"""Symbolizes a recording's addresses after the run, from binaries that are provably the same."""

import contextlib
import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tausample.catalog import binaries
from tausample.catalog.notes import Note
from tausample.loaders.recording import openmp, thread_names
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.scopes import Scope

# A finished recording has all its names, so `symbolize` is imported only where a binary is read.
if TYPE_CHECKING:
    from tausample.symbolize.debug_files.lookup import DebugSearch
    from tausample.symbolize.elf.file import ElfFile


def _is_same(elf: "ElfFile", module: schema.Module) -> bool:
    if module.build_id:
        return elf.build_id == module.build_id
    found = os.fstat(elf.fd)
    return (found.st_size, found.st_mtime_ns) == (module.size, module.modified)


def _open(module: schema.Module, search: "DebugSearch") -> int | None:
    """Opens the module's binary, or else a copy or debug file with its build id, if any."""
    from tausample.symbolize.debug_files import lookup
    from tausample.symbolize.elf import vdso
    from tausample.symbolize.elf.file import ElfFile

    if module.kind == schema.ModuleKind.VDSO:
        fd = vdso.open_own()
        found: Iterable[ElfFile | None] = [] if fd is None else [ElfFile(fd)]
    else:
        others = lookup.candidates(module.build_id, module.path, "", search)
        found = map(lookup.open_elf, itertools.chain([module.path], others))
    for elf in filter(None, found):
        if _is_same(elf, module):
            return elf.fd
        os.close(elf.fd)
    return None


def _identity(module: schema.Module | None) -> Hashable | None:
    """Returns a key that is equal for one binary on every node.

    That is None if no file could be proved to be that binary.
    """
    if module is None or module.kind == schema.ModuleKind.PYTHON:
        return None
    if not (module.build_id or module.size):
        return None
    return module.build_id or (module.path, module.size, module.modified)


@dataclass
class Wanted:
    """The addresses to symbolize, and the modules that have them, by their binary's identity."""

    addresses: dict[Hashable, set[int]] = field(default_factory=dict)
    modules: dict[Hashable, dict[str, schema.Module]] = field(default_factory=dict)

    @classmethod
    def of(cls, file: CollectorFile, frames: Iterable[int]) -> "Wanted":
        """Returns the addresses of these frames of a file."""
        wanted = cls()
        for frame in frames:
            module_id, address, *_ = file.frames[frame]
            if identity := _identity(file.modules.get(module_id)):
                module = file.modules[module_id]
                wanted.addresses.setdefault(identity, set()).add(address)
                wanted.modules.setdefault(identity, {})[module.path] = module
        return wanted

    def add(self, other: "Wanted") -> None:
        for identity, addresses in other.addresses.items():
            self.addresses.setdefault(identity, set()).update(addresses)
            self.modules.setdefault(identity, {}).update(other.modules[identity])


@dataclass
class Answers:
    """The scopes of addresses, and the problems in finding them, by their binary's identity."""

    scopes: dict[Hashable, dict[int, list[Scope]]] = field(default_factory=dict)
    problems: dict[Hashable, list[Note]] = field(default_factory=dict)

    def for_file(
        self, file: CollectorFile, frames: Iterable[int]
    ) -> tuple[dict[int, list[Scope]], dict[int, list[Note]]]:
        """Returns the scopes of these frames of a file, and the problems of their modules."""
        names, problems = {}, {}
        for frame in frames:
            module, address, *_ = file.frames[frame]
            identity = _identity(file.modules.get(module))
            if address in self.scopes.get(identity, ()):
                names[frame] = self.scopes[identity][address]
            if identity in self.problems:
                problems[module] = list(self.problems[identity])
        return names, problems


def resolve(
    wanted: Wanted,
    directories: Sequence[str] = (),
    show_progress: Callable[[str, float], None] | None = None,
) -> Answers:
    """Symbolizes the wanted addresses, reading each binary once for all its modules."""
    if not wanted.addresses:
        return Answers()
    from tausample.symbolize.debug_files import lookup
    from tausample.symbolize.names.batch import Batch, Request

    search, requests, answers = lookup.search_in(directories), [], Answers()
    identities = list(wanted.addresses)
    with contextlib.ExitStack() as cleanup:
        for number, identity in enumerate(identities):
            modules = wanted.modules[identity].values()
            for module in modules:
                if (fd := _open(module, search)) is not None:
                    cleanup.callback(os.close, fd)
                    addresses = sorted(wanted.addresses[identity])
                    requests.append(Request(number, module.path, fd, addresses, search))
                    break
            else:
                is_there = any(
                    each.kind == schema.ModuleKind.VDSO or os.path.exists(each.path)
                    for each in modules
                )
                answers.problems[identity] = [
                    binaries.OTHER_BUILD() if is_there else binaries.ABSENT()
                ]
        for result in Batch(requests).finish(show_progress):
            identity = identities[result.module]
            answers.scopes[identity] = {
                a: result.scopes.get(a, []) for a in wanted.addresses[identity]
            }
            answers.problems[identity] = result.problems
    return answers


def unnamed(file: CollectorFile) -> set[int]:
    """Returns the frames that have no stored names, as when their collector runs or was killed."""
    return file.frames.keys() - file.names.keys()


def _take(file: CollectorFile, answers: Answers) -> None:
    names, problems = answers.for_file(file, unnamed(file))
    file.names |= names
    file.problems |= problems


def fill_in(file: CollectorFile, answers: Answers | None = None) -> None:
    """Symbolizes the frames that have no stored names, and then runs the passes that need names.

    A binary is read only for the addresses that `answers` does not cover.
    """
    if answers:
        _take(file, answers)
    wanted = Wanted.of(file, unnamed(file))
    for absent in answers.problems.keys() - answers.scopes.keys() if answers else ():
        wanted.addresses.pop(absent, None)
    _take(file, resolve(wanted))
    thread_names.name_by_start_routine(file)
    openmp.attach_workers_to_regions(file)


def detail(scopes: Sequence[Scope]) -> tuple[bool, bool, bool, int]:
    """Returns a key that sorts the answers for one address from worse to better.

    Its first element says whether the function has a name.
    """
    has_extent = any(scope.address is not None for scope in scopes)
    is_named = bool(scopes and scopes[0].function)
    return is_named, any(scope.line for scope in scopes), is_named or has_extent, len(scopes)
