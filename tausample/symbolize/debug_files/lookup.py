"""Finds a binary's separate debug file, where gdb would, and checks that it belongs."""

import os
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tausample.catalog import binaries
from tausample.catalog.notes import Note
from tausample.symbolize.debug_files import debuginfod
from tausample.symbolize.elf.file import MAX_SECTION_BYTES, ElfError, ElfFile, memory_file
from tausample.text.printable import printable

SYSTEM_DEBUG_DIRECTORY = "/usr/lib/debug"


@dataclass(frozen=True)
class DebugSearch:
    """Where to look for debug files, besides the system's own directory."""

    directories: Sequence[str] = ()
    root: str = ""  # of the container or chroot that the binary was seen in
    may_download: bool = False  # never while samples are waiting
    by_build_id: Mapping[str, Sequence[str]] = field(default_factory=dict)


def open_elf(path: str) -> ElfFile | None:
    """Opens an ELF file, or returns None for anything else. The caller closes its descriptor."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (OSError, ValueError):
        return None
    try:
        if stat.S_ISREG(os.fstat(fd).st_mode):
            return ElfFile(fd)
    except (OSError, ElfError):
        pass
    os.close(fd)
    return None


def search_in(directories: Sequence[str]) -> DebugSearch:
    """Returns a search that knows the ELF files in these directories by their build ids,
    whatever the files are called and however deep they lie."""
    paths: dict[str, list[str]] = {}
    for folder, _, names in (entry for top in directories for entry in os.walk(top)):
        for path in (os.path.join(folder, name) for name in sorted(names)):
            if elf := open_elf(path):
                paths.setdefault(elf.build_id or "", []).append(path)
                os.close(elf.fd)
    return DebugSearch(directories, may_download=True, by_build_id=paths)


def _log(problem: Note) -> None:
    """Logs a problem that has no open binary to go with. By default it reaches standard error."""
    import logging

    logging.getLogger("tausample").warning("tausample: warning: %s.", printable(problem.text))


def candidates(
    build_id: str | None,
    path: str,
    link: str,
    search: DebugSearch,
    warn: Callable[[Note], None] = _log,
) -> Iterator[str]:
    """Yields the paths at which a binary's debug file may lie. The last may be a download.

    `link` is the name in the binary's .gnu_debuglink section, or empty.
    """
    folder = os.path.dirname(path)
    roots = list(dict.fromkeys([search.root, ""]))
    trees = [*search.directories, *(root + SYSTEM_DEBUG_DIRECTORY for root in roots)]
    if build_id:
        yield from (f"{tree}/.build-id/{build_id[:2]}/{build_id[2:]}.debug" for tree in trees)
        yield from search.by_build_id.get(build_id, ())
    if link:
        yield from (f"{directory}/{link}" for directory in search.directories)
        for root in roots:
            yield f"{root}{folder}/{link}"
            yield f"{root}{folder}/.debug/{link}"
        yield from (f"{tree}{folder}/{link}" for tree in trees)
    if build_id and search.may_download and (downloaded := debuginfod.fetch(build_id, warn)):
        yield downloaded


def _checksum(elf: ElfFile) -> bytes:
    checksum, block = 0, 1 << 20
    for offset in range(0, elf.size, block):
        checksum = zlib.crc32(os.pread(elf.fd, block, offset), checksum)
    return checksum.to_bytes(4, "little")


def embedded_symbols(elf: ElfFile) -> ElfFile | None:
    """Returns the compressed ELF file in which Fedora and RHEL keep a stripped file's symbols."""
    if not (packed := elf.named_contents(".gnu_debugdata")):
        return None
    import lzma

    try:
        unpacker = lzma.LZMADecompressor(memlimit=MAX_SECTION_BYTES)
        return ElfFile(memory_file(unpacker.decompress(packed, MAX_SECTION_BYTES)))
    except (lzma.LZMAError, ElfError):
        elf.problems.append(binaries.SECTION_DAMAGED(section=".gnu_debugdata"))
        return None


def find(elf: ElfFile, path: str, search: DebugSearch) -> ElfFile | None:
    """Returns a binary's debug file: one with DWARF if there is any, or else one with symbols."""
    link = elf.named_contents(".gnu_debuglink")
    link_name = os.fsdecode(link.partition(b"\0")[0])
    symbols_only = None
    paths = candidates(elf.build_id, path, link_name, search, warn=elf.problems.append)
    for found in filter(None, map(open_elf, paths)):
        # A debug file from another build would give wrong names.
        belongs = found.build_id == elf.build_id if elf.build_id else _checksum(found) == link[-4:]
        if belongs and found.section(".debug_info"):
            return found
        if belongs and found.section(".symtab") and symbols_only is None:
            symbols_only = found
        else:
            os.close(found.fd)
    return symbols_only
