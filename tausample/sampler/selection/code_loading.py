"""Tells whether a program could ever run code from a file that it does not map at its start.

If not, a pattern that matches nothing in it is a mistake, and can be refused before it starts.
"""

import os
import re
from collections.abc import Iterable, Sequence

from tausample import runtime
from tausample.sampler.processes.files import MappedFile
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf import symbols
from tausample.symbolize.elf.file import PT_INTERP, SHT_DYNSYM, SHT_SYMTAB, ElfError

_LOADERS = re.compile(rb"\0(dlm?open|f?exec[lv]p?e?|execveat|posix_spawnp?|system|popen)[\0@]")
_C_LIBRARY = re.compile(r"(libc|ld-linux-x86-64|ld-musl-x86_64|libdl|libpthread)[.-]")


def is_static(file: MappedFile) -> bool:
    """Returns whether a file is a binary that names no dynamic loader."""
    return file.binary is not None and all(s.type != PT_INTERP for s in file.binary.elf.segments)


def is_program(binary: Binary) -> bool:
    """Returns whether a binary has a `main`. An entry point is no sign: a library may have one."""
    return any(symbol.name == "main" for symbol in binary.symbols.containing("main"))


def refers_to(binary: Binary, names: re.Pattern[bytes], if_unknown: bool = False) -> bool:
    """Returns whether a pattern matches in the string tables of a binary's symbols.

    Returns `if_unknown` for a binary whose symbols are missing or damaged.
    """
    elf = binary.elf
    tables = [section for section in elf.sections if section.type in (SHT_DYNSYM, SHT_SYMTAB)]
    try:
        found = any(names.search(symbols.read_table(elf, table)[1]) for table in tables)
    except ElfError:
        return if_unknown
    return found if tables else if_unknown


def mentions(binary: Binary, texts: Sequence[bytes]) -> bool:
    """Returns whether some symbol's name contains one of `texts`.

    On a large file this is faster than `refers_to`.
    """
    elf = binary.elf
    tables = [section for section in elf.sections if section.type in (SHT_DYNSYM, SHT_SYMTAB)]
    try:
        names = [symbols.read_table(elf, table)[1] for table in tables]
    except ElfError:
        return False
    return any(text in strings for strings in names for text in texts)


def _may_load_more(file: MappedFile) -> bool:
    is_known = _C_LIBRARY.match(os.path.basename(file.path)) or runtime.is_ours(file.path)
    if file.kind != "file" or is_known:
        return False
    return file.binary is None or refers_to(file.binary, _LOADERS, if_unknown=True)


def can_load_code(files: Iterable[MappedFile]) -> bool:
    """Returns whether a program that consists of these files may call dlopen or exec."""
    return any(map(_may_load_more, files))
