"""Recognizes a file's code after it has been copied to huge or anonymous pages at its own address.

The kernel reports such a copy as it does a JIT's code that lands where a library once was. So the
memory is compared with the file. Where it may not be read, as under Yama, it counts as a copy if
the file's data is still mapped beside it, which it is not once a library has been unloaded.
"""

import bisect
import enum
import mmap
import os
import time
from collections.abc import Iterable, Iterator

import numpy as np

from tausample.backend.events import Mapped
from tausample.sampler.processes.address_space import AddressSpace, Mapping
from tausample.sampler.processes.files import Files, MappedFile
from tausample.sampler.system import procfs
from tausample.symbolize.elf.file import ElfFile
from tausample.symbolize.machine_code import x86_64

_PAGE = mmap.PAGESIZE
_DELETED = b" (deleted)"
_MOST_PAGES_COMPARED = 1024
_MOST_BREAKPOINTS = _PAGE // 16  # in a page
_PRESENT_OR_SWAPPED = 3 << 62  # in an entry of /proc/PID/pagemap

_Maps = list[tuple[Mapped, bytes]]


class _Match(enum.Enum):
    """How memory compares with the file's code that it may be a copy of."""

    SAME = enum.auto()
    UNFILLED = enum.auto()  # the same, but for bytes that are still zero
    DIFFERENT = enum.auto()
    UNREADABLE = enum.auto()


def _page_start(address: int) -> int:
    return address & -_PAGE


def _compare_page(memory: bytes, original: bytes) -> _Match:
    if memory == original:
        return _Match.SAME
    if len(memory) != len(original):
        return _Match.DIFFERENT
    ours = np.frombuffer(memory, np.uint8)
    changed = ours[ours != np.frombuffer(original, np.uint8)]
    zeros, breakpoints = (int((changed == byte).sum()) for byte in (0, x86_64.BREAKPOINT))
    if zeros + breakpoints < len(changed) or breakpoints > _MOST_BREAKPOINTS:
        return _Match.DIFFERENT
    return _Match.UNFILLED if zeros else _Match.SAME


def _pieces_of_code(copy: Mapping, elf: ElfFile) -> Iterator[tuple[int, bytes]]:
    """Yields addresses spread over a copy, each with up to a page of the file's bytes for it."""
    shift = copy.start - copy.offset
    for segment in (each for each in elf.loads if each.is_code):
        start = max(copy.start, shift + segment.offset)
        end = min(copy.end, shift + segment.offset + segment.size)
        pages = range(_page_start(start), end, _PAGE) if start < end else range(0)
        for page in pages[:: len(pages) // _MOST_PAGES_COMPARED + 1]:
            address = max(page, start)
            yield address, os.pread(elf.fd, min(page + _PAGE, end) - address, address - shift)


def _is_touched(pagemap: int, address: int) -> bool:
    entry = os.pread(pagemap, 8, address // _PAGE * 8)
    return bool(int.from_bytes(entry, "little") & _PRESENT_OR_SWAPPED)


def _compare(tid: int, copy: Mapping, elf: ElfFile, is_writable: bool) -> _Match:
    """Compares a copy with its file.

    Pages that are yet to be filled are not read, because that would keep them from becoming huge.
    """
    found = set()
    try:
        with open(f"/proc/{tid}/mem", "rb") as memory, open(f"/proc/{tid}/pagemap", "rb") as pages:
            for address, original in _pieces_of_code(copy, elf):
                if is_writable and not _is_touched(pages.fileno(), address):
                    contents = bytes(len(original))
                else:
                    contents = os.pread(memory.fileno(), len(original), address)
                found.add(_compare_page(contents, original))
                if _Match.DIFFERENT in found:
                    break
    except PermissionError:
        return _Match.UNREADABLE
    except OSError:
        return _Match.DIFFERENT
    if not found or _Match.DIFFERENT in found:
        return _Match.DIFFERENT
    return _Match.UNFILLED if _Match.UNFILLED in found else _Match.SAME


def _is_still_loaded(copy: Mapping, elf: ElfFile, maps: _Maps) -> bool:
    """Whether the file's last segment, its data, is mapped where it belongs beside `copy`."""
    if (bias := elf.load_bias(copy.start, copy.end, copy.offset)) is None:
        return False
    data, path = elf.loads[-1], os.fsencode(copy.file.path)
    return any(
        each.start <= bias + data.address < each.end
        and each.start - each.offset == bias + data.address - data.offset
        and each.path.removesuffix(_DELETED) == path
        for each, _ in maps
    )


def _part(mapping: Mapping, start: int, end: int) -> Mapping:
    start, end = max(start, mapping.start), min(end, mapping.end)
    return Mapping(start, end, mapping.offset + start - mapping.start, mapping.file)


def _judge(copy: Mapping, mapped: Mapped, maps: _Maps) -> _Match:
    """Returns SAME for a copy, UNFILLED for what may become one, and otherwise DIFFERENT."""
    present = [(m, mode) for m, mode in maps if m.start < copy.end and copy.start < m.end]
    binary = copy.file.binary
    # The process may have ended since, or have mapped something else there.
    if not (binary and present) or any(each.inode != mapped.inode for each, _ in present):
        return _Match.DIFFERENT
    is_writable = any(b"w" in mode for _, mode in present)
    match = _compare(present[0][0].tid, copy, binary.elf, is_writable)
    if match in (_Match.SAME, _Match.DIFFERENT):
        return match
    if not _is_still_loaded(copy, binary.elf, maps):
        return _Match.DIFFERENT
    # Without write permission it stays as it is, until the kernel reports it again.
    return match if match == _Match.UNFILLED and is_writable else _Match.SAME


def _split(
    new: Mapping, mapped: Mapped, originals: Iterable[Mapping], maps: _Maps
) -> tuple[list[Mapping], bool]:
    """Gives `originals` the parts of `new` that are copies of them, and says if all are filled."""
    parts: list[Mapping] = []
    reached, is_filled = new.start, True
    for original in originals:
        copy = _part(original, reached, new.end)
        match = _judge(copy, mapped, maps) if copy.start < copy.end else _Match.DIFFERENT
        if match != _Match.DIFFERENT:
            parts += _part(new, reached, copy.start), copy
            reached, is_filled = copy.end, is_filled and match == _Match.SAME
    parts.append(_part(new, reached, new.end))
    return [each for each in parts if each.start < each.end], is_filled


def _as_reported(mapped: Mapped, files: Files) -> Mapping:
    file = files.behind(mapped)
    # Generated code is known by its run-time address.
    offset = mapped.start if file.kind == "generated" else mapped.offset
    return Mapping(mapped.start, mapped.end, offset, file)


def _may_be_a_copy(file: MappedFile) -> bool:
    """Whether it is memory with no file, or a file that is no binary, as on hugetlbfs."""
    return file.kind == "generated" or (file.kind == "file" and not file.binary)


def mappings_of(mapped: Mapped, files: Files, space: AddressSpace) -> tuple[list[Mapping], bool]:
    """Returns the parts of a mapping that is new in `space`, and whether all are filled."""
    new = _as_reported(mapped, files)
    replaced = (old for old in space.overlapping(new) if old.file is not new.file)
    originals = [old for old in replaced if old.file.kind == "file" and old.file.binary]
    if not (originals and _may_be_a_copy(new.file)):
        return [new], True
    tid = procfs.live_thread(mapped.pid) or mapped.tid
    return _split(new, mapped, originals, procfs.mappings(mapped.pid, tid, mapped.time))


def _code_below(data: Mapped, files: Files) -> Iterator[Mapping]:
    """Yields where a file's code is loaded, to judge by the mapping of another of its segments."""
    if not (file := files.behind(data)).binary:
        return
    loads = file.binary.elf.loads
    for known in (each for each in loads if _page_start(each.offset) == data.offset):
        bias = data.start - _page_start(known.address)
        for code in (each for each in loads if each.is_code):
            start, end = bias + code.address, bias + code.address + code.size + _PAGE - 1
            yield Mapping(_page_start(start), _page_start(end), _page_start(code.offset), file)


def present_space(pid: int, tid: int, files: Files) -> AddressSpace:
    """Returns a running process's address space.

    Code that it has moved is found by its file's data, which is mapped above it.
    """
    space, maps = AddressSpace(), procfs.mappings(pid, tid, time.monotonic_ns())
    of_data = [each for each, mode in maps if each.inode and mode in (b"r--p", b"rw-p")]
    for mapped in (each for each, mode in maps if b"x" in mode):
        parts = [new := _as_reported(mapped, files)]
        is_nameless = new.file.kind == "generated" or mapped.path.endswith(_DELETED)
        above = bisect.bisect_left(of_data, mapped.end, key=lambda each: each.start)
        if is_nameless and above < len(of_data) and _may_be_a_copy(new.file):
            parts, _ = _split(new, mapped, _code_below(of_data[above], files), maps)
        for part in parts:
            space.add(part)
    return space
