"""Finds the programs whose allocations pass libtausample_memory.so by."""

import functools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from tausample import runtime
from tausample.sampler import closed_world
from tausample.sampler.files import MappedFile
from tausample.symbolize import symbols
from tausample.symbolize.elf import SHT_DYNSYM, ElfError

_MALLOC, _NEW, _SANITIZER = "malloc", "_Znwm", "__sanitizer_install_malloc_and_free_hooks"


@functools.cache
def _exported(file: MappedFile) -> set[str]:
    """Those of the three names above that it defines."""
    found: set[str] = set()
    if file.binary is None:
        return found
    for section in file.binary.elf.sections:
        try:
            if section.type != SHT_DYNSYM:
                continue
            entries, strings = symbols.read_table(file.binary.elf, section)
        except ElfError:
            continue
        defined = entries["name"][entries["section"] != 0]
        for name in (_MALLOC, _NEW, _SANITIZER):
            end, at = name.encode() + b"\0", -1
            # Linkers let a name be the tail of another.
            while (at := strings.find(end, at + 1)) >= 0:
                found |= {name} if np.any(defined == at) else set()
    return found


def what_is_missed(executable: str, files: Sequence[MappedFile]) -> Iterator[str]:
    """`files` are those that one process has mapped."""
    program = next((file for file in files if file.path == executable and file.binary), None)
    name, paths = os.path.basename(executable), {os.path.basename(file.path) for file in files}
    if program is None or any(_SANITIZER in _exported(file) for file in files):
        return
    if closed_world.is_static(program):
        yield f"--memory sees nothing of {name}, which is static. Link it dynamically."
    elif runtime.MEMORY_LIBRARY.name not in paths:
        if any(path.startswith("libc.") for path in paths):  # or it ended while it was loaded
            yield (
                f"--memory sees nothing of {name}, which was started without tausample's "
                "LD_PRELOAD. Pass that variable on to it."
            )
    elif _MALLOC in _exported(program):
        yield (
            f"--memory sees nothing of {name}, which has a malloc of its own. Link that allocator "
            "as a shared library."
        )
    else:
        for file in files:
            if _exported(file) >= {_MALLOC, _NEW}:
                yield (
                    f"--memory misses C++'s new and delete in {name}: "
                    f"{os.path.basename(file.path)} serves them without malloc. Run it with the "
                    "C library's allocator to see them."
                )
