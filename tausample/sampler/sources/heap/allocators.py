"""Finds the programs whose allocations bypass the runtime's wrappers."""

import functools
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tausample import runtime
from tausample.catalog import heap as notes
from tausample.catalog.notes import Note
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.selection import code_loading
from tausample.symbolize.elf import symbols
from tausample.symbolize.elf.file import SHT_DYNSYM, ElfError

_MALLOC, _NEW, _SANITIZER = "malloc", "_Znwm", "__sanitizer_install_malloc_and_free_hooks"


@functools.cache
def _dynamic_symbols(file: MappedFile) -> dict[str, bool]:
    """Returns those of the three names above that a file has, each with whether it defines it."""
    if file.binary is None:
        return {}
    elf = file.binary.elf
    try:
        entries, strings = symbols.read_table(
            elf, next(s for s in elf.sections if s.type == SHT_DYNSYM)
        )
    except (ElfError, StopIteration):
        return {}
    found = {}
    for name in (_MALLOC, _NEW, _SANITIZER):
        # Linkers let a name be the tail of another.
        offsets = [match.start() for match in re.finditer(name.encode() + b"\0", strings)]
        for index in entries["section"][np.isin(entries["name"], offsets)].tolist():
            found[name] = index != 0
    return found


def _defines(file: MappedFile, *names: str) -> bool:
    return all(map(_dynamic_symbols(file).get, names))


def what_is_missed(executable: str, files: Sequence[MappedFile]) -> Iterator[Note]:
    """Yields notes on the allocations that --memory misses in a process that maps `files`."""
    program = next((file for file in files if file.path == executable and file.binary), None)
    name, paths = os.path.basename(executable), {os.path.basename(file.path) for file in files}
    if program is None or any(_defines(file, _SANITIZER) for file in files):
        return
    if code_loading.is_static(program):
        yield notes.STATIC_PROGRAM(program=name)
    elif runtime.LIBRARY.name not in paths:
        if any(path.startswith("libc.") for path in paths):  # or else it ended while it was loaded
            yield notes.PRELOAD_DROPPED(program=name)
    elif _defines(program, _MALLOC):
        yield notes.OWN_MALLOC(program=name)
    elif any(_dynamic_symbols(file).get(_NEW) is False for file in files):
        for file in files:
            if _defines(file, _MALLOC, _NEW):
                yield notes.OWN_NEW(program=name, library=os.path.basename(file.path))
