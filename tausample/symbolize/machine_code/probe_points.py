"""Validates probe points: says whether offsets in a file are safe to probe, by that file alone."""

import functools

from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.elf import markers
from tausample.symbolize.elf.file import ElfError
from tausample.symbolize.machine_code import x86_64


def confirm(fd: int, points: list[tuple[int, int]]) -> list[bool]:
    """Returns whether each probe point is safe.

    A probe point is two file offsets: that of the probe, which must begin an instruction, and
    that of its USDT marker's semaphore or 0. The kernel writes a breakpoint at the first, and
    adds one to the word at the second.
    """
    try:
        binary = Binary(fd, "", DebugSearch())
    except ElfError:
        return [False] * len(points)
    binary.debug_file = None  # whoever supplies one could move a function's start
    elf = binary.elf
    marked = {
        (elf.offset_of(m.address), elf.offset_of(m.semaphore)) for m in markers.markers_in(elf)
    }

    @functools.cache
    def starts_in(function: Function) -> set[int]:
        try:
            code = elf.bytes_at(function.start, function.end - function.start)
            return {each.address for each in x86_64.decode(code, function.start)}
        except (ElfError, x86_64.UndecodableError):
            return set()

    def is_safe(offset: int, semaphore: int) -> bool:
        address = elf.address_of(offset)
        if address is None or (semaphore and (offset, semaphore) not in marked):
            return False
        segment, function = elf.segment_at(address), binary.function_at(address)
        return bool(segment and segment.is_code and function and address in starts_in(function))

    return [is_safe(offset, semaphore) for offset, semaphore in points]
