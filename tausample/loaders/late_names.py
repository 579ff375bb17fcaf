"""Names a recording's addresses after the fact, from files that are provably the same."""

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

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


def find_names(
    file: CollectorFile,
    frames: Iterable[int],
    directories: Sequence[str] = (),
    show_progress: Callable[[str, float], None] | None = None,
) -> tuple[dict[int, list[Scope]], dict[int, list[str]]]:
    """Names by frame, and problems by module."""
    by_module: dict[int, dict[int, int]] = defaultdict(dict)
    for frame in frames:
        module_id, address, _ = file.frames[frame]
        module = file.modules.get(module_id)
        if module and (module.build_id or module.size):
            by_module[module_id][frame] = address
    search, requests, problems = debug_files.search_in(directories), [], {}
    with contextlib.ExitStack() as cleanup:
        for module_id, addresses in by_module.items():
            module = file.modules[module_id]
            if (fd := _open(module, search)) is None:
                is_there = module.kind == "vdso" or os.path.exists(module.path)
                state = "a mismatch: not the build that ran" if is_there else "not on this machine"
                problems[module_id] = [f"it is {state}"]
                continue
            cleanup.callback(os.close, fd)
            requests.append(Request(module_id, module.path, fd, list(addresses.values()), search))
        results = Batch(requests).finish(show_progress)
    names = {
        frame: result.scopes.get(address, [])
        for result in results
        for frame, address in by_module[result.module].items()
    }
    return names, problems | {result.module: result.problems for result in results}


def fill_in(file: CollectorFile) -> None:
    """Adds the names that a running or killed collector has not stored, then what needs names."""
    names, problems = find_names(file, file.frames.keys() - file.names.keys())
    file.names |= names
    file.problems |= problems
    thread_names.name_by_start_routine(file)
    openmp.place_workers(file)


def detail(scopes: Sequence[Scope]) -> tuple[bool, bool, bool, int]:
    """Orders the answers for one address from worse to better."""
    has_extent = any(scope.address is not None for scope in scopes)
    is_named = bool(scopes and scopes[0].function)
    return is_named, any(scope.line for scope in scopes), is_named or has_extent, len(scopes)
