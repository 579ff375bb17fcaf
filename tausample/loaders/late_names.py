"""Names a recording's addresses after the fact, from files that are provably the same."""

import contextlib
import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from tausample.loaders import openmp, thread_names
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.scopes import Scope
from tausample.symbolize import debug_files, vdso
from tausample.symbolize.batch import Batch, Request
from tausample.symbolize.debug_files import DebugSearch
from tausample.symbolize.elf import ElfFile


def _is_same(elf: ElfFile, module: schema.Module) -> bool:
    if module.build_id:
        return elf.build_id == module.build_id
    found = os.fstat(elf.fd)
    return (found.st_size, found.st_mtime_ns) == (module.size, module.modified)


def _open(module: schema.Module, search: DebugSearch) -> int | None:
    """The binary itself, or failing that a copy or debug file with its build id."""
    if module.kind == "vdso":
        fd = vdso.open_own()
        found: Iterable[ElfFile | None] = [] if fd is None else [ElfFile(fd)]
    else:
        others = debug_files.candidates(module.build_id, module.path, "", search)
        found = map(debug_files.open_elf, itertools.chain([module.path], others))
    for elf in filter(None, found):
        if _is_same(elf, module):
            return elf.fd
        os.close(elf.fd)
    return None


def _identity(module: schema.Module | None) -> Hashable | None:
    """The same for one binary on every node. None if no file could be shown to be it."""
    if module is None or not (module.build_id or module.size):
        return None
    return module.build_id or (module.path, module.size, module.modified)


@dataclass
class Wanted:
    """Addresses to name, by the identity of their binary, and the places where that was seen."""

    addresses: dict[Hashable, set[int]] = field(default_factory=dict)
    modules: dict[Hashable, dict[str, schema.Module]] = field(default_factory=dict)

    @classmethod
    def of(cls, file: CollectorFile, frames: Iterable[int]) -> "Wanted":
        wanted = cls()
        for frame in frames:
            module_id, address, _ = file.frames[frame]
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
    """By the identity of a binary."""

    scopes: dict[Hashable, dict[int, list[Scope]]] = field(default_factory=dict)
    problems: dict[Hashable, list[str]] = field(default_factory=dict)

    def for_file(
        self, file: CollectorFile, frames: Iterable[int]
    ) -> tuple[dict[int, list[Scope]], dict[int, list[str]]]:
        """Names by frame, and problems by module."""
        names, problems = {}, {}
        for frame in frames:
            module, address, _ = file.frames[frame]
            identity = _identity(file.modules.get(module))
            if address in self.scopes.get(identity, ()):
                names[frame] = self.scopes[identity][address]
            if identity in self.problems:
                problems[module] = self.problems[identity]
        return names, problems


def resolve(
    wanted: Wanted,
    directories: Sequence[str] = (),
    show_progress: Callable[[str, float], None] | None = None,
) -> Answers:
    """Reads each binary once, however many files and modules refer to it."""
    search, requests, answers = debug_files.search_in(directories), [], Answers()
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
                is_there = any(each.kind == "vdso" or os.path.exists(each.path) for each in modules)
                state = "a mismatch: not the build that ran" if is_there else "not on this machine"
                answers.problems[identity] = [f"it is {state}"]
        for result in Batch(requests).finish(show_progress):
            identity = identities[result.module]
            answers.scopes[identity] = {
                a: result.scopes.get(a, []) for a in wanted.addresses[identity]
            }
            answers.problems[identity] = result.problems
    return answers


def unnamed(file: CollectorFile) -> set[int]:
    """The frames that a running or killed collector has not named."""
    return file.frames.keys() - file.names.keys()


def _take(file: CollectorFile, answers: Answers) -> None:
    names, problems = answers.for_file(file, unnamed(file))
    file.names |= names
    file.problems |= problems


def fill_in(file: CollectorFile, answers: Answers | None = None) -> None:
    """Adds the names that are not stored, then what needs names. `answers` spare the binaries."""
    if answers:
        _take(file, answers)
    wanted = Wanted.of(file, unnamed(file))
    for absent in answers.problems.keys() - answers.scopes.keys() if answers else ():
        wanted.addresses.pop(absent, None)
    _take(file, resolve(wanted))
    thread_names.name_by_start_routine(file)
    openmp.place_workers(file)


def detail(scopes: Sequence[Scope]) -> tuple[bool, bool, bool, int]:
    """Orders the answers for one address from worse to better."""
    has_extent = any(scope.address is not None for scope in scopes)
    is_named = bool(scopes and scopes[0].function)
    return is_named, any(scope.line for scope in scopes), is_named or has_extent, len(scopes)
