"""Source lines and inlined frames from DWARF."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tausample.catalog import binaries
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf.file import ElfFile, decode
from tausample.symbolize.names import cache

_POSITION = re.compile(r"(.*?):(\d+|\?)(?::\d+)?(?: \(discriminator \d+\))?")
_UNKNOWN = "??"
# Less DWARF than this converts in a few milliseconds.
_LEAST_CACHED_BYTES = 128 << 10


class SourceFrame(NamedTuple):
    """A source position in a function, or in a call that is inlined into one."""

    function: str | None  # as the compiler wrote it, perhaps mangled
    file: str | None
    line: int


Reader = Callable[[int], list[SourceFrame]]


class LineTable:
    """One binary's map from addresses to source positions and inlined calls."""

    def __init__(self, read: Reader) -> None:
        self._read = functools.cache(read)

    def frames_at(self, address: int) -> list[SourceFrame]:
        """Returns an address's frames, outermost first; none where DWARF says nothing."""
        frames = self._read(address)
        # With no file it is only the nearest symbol, which we look up more carefully ourselves.
        return frames if any(frame.file for frame in frames) else []


def _frame(function: str | None, file: str | None, line: int) -> SourceFrame:
    return SourceFrame(
        function if function not in ("", "?", _UNKNOWN) else None,
        os.path.normpath(file) if file and file != _UNKNOWN else None,
        line,
    )


def _cache_key(elf: ElfFile) -> str | None:
    """Returns the key of a file's converted DWARF, or None if that is not worth caching.

    The build id alone would not tell a debug file from a damaged or thinned copy of it.
    """
    import symbolic

    dwarf_bytes = sum(each.size for each in elf.sections if "debug_" in each.name)
    if not elf.build_id or dwarf_bytes < _LEAST_CACHED_BYTES:
        return None
    found, converter = os.fstat(elf.fd), os.stat(symbolic.__file__)
    identity = found.st_ino, found.st_size, found.st_ctime_ns, converter.st_mtime_ns
    return cache.key_of(elf.build_id, identity)


def _converted(elf: ElfFile) -> Any:
    from symbolic.debuginfo import Archive
    from symbolic.exceptions import SymbolicError
    from symbolic.symcache import SymCache

    key = _cache_key(elf)
    if key and (contents := cache.load(key)):
        with contextlib.suppress(SymbolicError):
            return SymCache.from_bytes(contents)
    table = next(Archive.open(f"/proc/self/fd/{elf.fd}").iter_objects()).make_symcache()
    if key:
        cache.store(key, table.open_stream().read())
    return table


def _read_with_symbolic(elf: ElfFile) -> Reader:
    from symbolic.exceptions import SymbolicError

    try:
        table = _converted(elf)
    except (SymbolicError, StopIteration):
        elf.problems.append(binaries.DWARF_DAMAGED())
        return lambda address: []
    # symbolic counts addresses from the first segment, which is not 0 outside PIE.
    base = elf.loads[0].address if elf.loads else 0

    def read(address: int) -> list[SourceFrame]:
        found = table.lookup(address - base) if address >= base else []
        return [_frame(each.symbol, each.full_path, each.line) for each in reversed(found)]

    return read


@contextlib.contextmanager
def _read_with_tool(tool: str, elf: ElfFile) -> Iterator[Reader]:
    """Talks to the addr2line of elfutils or LLVM; binutils' misnames dwz's inlined calls."""
    held = f"/proc/self/fd/{elf.fd}"
    # The tools look for further files beside this one, so they get its real path if it has one.
    path = os.path.realpath(held)
    path = path if os.path.exists(path) and os.path.samefile(path, held) else held
    with subprocess.Popen(
        [tool, "-a", "-f", "-i", "-e", path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=[elf.fd],
    ) as process:
        questions, answers = process.stdin, process.stdout
        assert questions and answers

        def answer() -> str:
            if not (line := answers.readline()):
                raise EOFError(f"{tool} ended early")
            return decode(line.rstrip(b"\n"))

        def read(address: int) -> list[SourceFrame]:
            # An answer has no end mark, so the echo of a second question serves as one.
            questions.write(b"%#x\n0xffffffffffff\n" % address)
            questions.flush()
            while not (answer().startswith("0x")):
                pass
            frames = []
            while not (function := answer()).startswith("0x"):
                position = _POSITION.fullmatch(answer())
                file, line = position.groups() if position else (None, "?")
                frames.append(
                    _frame(
                        function.partition(" inlined at ")[0], file, 0 if line == "?" else int(line)
                    )
                )
            return frames[::-1]

        yield read


def _note_missing_dwo_files(elf: ElfFile) -> None:
    path = os.path.realpath(f"/proc/self/fd/{elf.fd}")
    texts = elf.named_contents(".debug_str") + elf.named_contents(".debug_line_str")
    strings = [os.fsdecode(text) for text in texts.split(b"\0")]
    folders = {os.path.dirname(path), *(text for text in strings if text.startswith("/"))}
    for name in () if os.path.exists(f"{path}.dwp") else strings:
        if name.endswith(".dwo") and not any(
            os.path.exists(os.path.join(f, name)) for f in folders
        ):
            elf.problems.append(binaries.DWO_MISSING(file=name))
            return


def _sees_discarded_code(elf: ElfFile, read: Reader) -> bool:
    """Returns whether a tool finds lines below the first code.

    Linkers move discarded functions to address 0, and the tools let those cover real code.
    """
    first = min((section.address for section in elf.sections if section.is_code), default=0)
    return first > 0 and any(frame.line for frame in read(first - 1))


def _tool_for(elf: ElfFile) -> str | None:
    """Returns the addr2line program that a file needs, or None to read it with symbolic.

    symbolic reads one file only, but split DWARF and dwz keep inlined calls in others.
    """
    if elf.section(".gnu_debugaltlink"):
        name, kind, package = "eu-addr2line", "shared by dwz", "elfutils"
    elif elf.section(".debug_addr") and b".dwo\0" in elf.named_contents(".debug_str"):
        _note_missing_dwo_files(elf)
        name, kind, package = "llvm-addr2line", "split", "LLVM"
    else:
        return None
    if (tool := shutil.which(name)) is None:
        elf.problems.append(binaries.TOOL_MISSING(form=kind, tool=name, package=package))
    return tool


@contextlib.contextmanager
def open_line_table(binary: Binary | None) -> Iterator[LineTable]:
    """Opens a binary's line table, which is empty if there is no binary or no DWARF."""
    files = binary.files if binary else []
    elf = next((file for file in files if file.section(".debug_info")), None)
    if elf is None:
        yield LineTable(lambda address: [])
    elif tool := _tool_for(elf):
        with _read_with_tool(tool, elf) as read:
            if _sees_discarded_code(elf, read):
                elf.problems.append(binaries.DISCARDED_CODE())
                yield LineTable(lambda address: [])
            else:
                yield LineTable(read)
    else:
        yield LineTable(_read_with_symbolic(elf))
