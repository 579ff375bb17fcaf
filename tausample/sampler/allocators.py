"""Finds the programs whose allocations pass libtausample_memory.so by."""

import functools
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tausample import runtime
from tausample.sampler import closed_world
from tausample.sampler.files import MappedFile
from tausample.symbolize import symbols
from tausample.symbolize.elf import SHT_DYNSYM, ElfError

_MALLOC, _NEW, _SANITIZER = "malloc", "_Znwm", "__sanitizer_install_malloc_and_free_hooks"


@functools.cache
def _dynamic_symbols(file: MappedFile) -> dict[str, bool]:
    """Those of the three names above that it has, and whether it defines them."""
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
        places = [match.start() for match in re.finditer(name.encode() + b"\0", strings)]
        for index in entries["section"][np.isin(entries["name"], places)].tolist():
            found[name] = index != 0
    return found


def _defines(file: MappedFile, *names: str) -> bool:
    return all(map(_dynamic_symbols(file).get, names))


def what_is_missed(executable: str, files: Sequence[MappedFile]) -> Iterator[str]:
    """`files` are those that one process has mapped."""
    program = next((file for file in files if file.path == executable and file.binary), None)
    name, paths = os.path.basename(executable), {os.path.basename(file.path) for file in files}
    if program is None or any(_defines(file, _SANITIZER) for file in files):
        return
    if closed_world.is_static(program):
        yield f"--memory sees nothing of {name}, which is static. Link it dynamically."
    elif runtime.MEMORY_LIBRARY.name not in paths:
        if any(path.startswith("libc.") for path in paths):  # or it ended while it was loaded
            yield (
                f"--memory sees nothing of {name}, which was started without tausample's "
                "LD_PRELOAD. Pass that variable on to it."
            )
    elif _defines(program, _MALLOC):
        yield (
            f"--memory sees nothing of {name}, which has a malloc of its own. Link that allocator "
            "as a shared library."
        )
    elif any(_dynamic_symbols(file).get(_NEW) is False for file in files):
        for file in files:
            if _defines(file, _MALLOC, _NEW):
                yield (
                    f"--memory misses C++'s new and delete in {name}: "
                    f"{os.path.basename(file.path)} serves them without malloc. Run it with the "
                    "C library's allocator to see them."
                )
