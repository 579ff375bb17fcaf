"""Tells whether a program could ever run code from a file that it does not map at its start.

If not, a pattern that matches nothing in it is a mistake, and can be refused before it starts.
"""

import os
import re
from collections.abc import Iterable

from tausample.sampler.files import MappedFile
from tausample.symbolize import symbols
from tausample.symbolize.elf import PT_INTERP, SHT_DYNSYM, SHT_SYMTAB, ElfError

_LOADERS = re.compile(rb"\0(dlm?open|f?exec[lv]p?e?|execveat|posix_spawnp?|system|popen)[\0@]")
_C_LIBRARY = re.compile(r"(libc|ld-linux-x86-64|ld-musl-x86_64|libdl|libpthread)[.-]")


def is_static(file: MappedFile) -> bool:
    return file.binary is not None and all(s.type != PT_INTERP for s in file.binary.elf.segments)


def _may_load_more(file: MappedFile) -> bool:
    if file.kind != "file" or _C_LIBRARY.match(os.path.basename(file.path)):
        return False
    if file.binary is None:
        return True
    elf = file.binary.elf
    tables = [section for section in elf.sections if section.type in (SHT_DYNSYM, SHT_SYMTAB)]
    try:
        return not tables or any(_LOADERS.search(symbols.read_table(elf, t)[1]) for t in tables)
    except ElfError:
        return True


def is_closed(files: Iterable[MappedFile]) -> bool:
    return not any(map(_may_load_more, files))
