"""Says whether places in a file are safe to probe, from that file alone."""

import functools

from tausample.symbolize import markers, x86_64
from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.debug_files import DebugSearch
from tausample.symbolize.elf import ElfError


def confirm(fd: int, places: list[tuple[int, int]]) -> list[bool]:
    """A place is an offset, which must begin an instruction, and that of its marker's semaphore.

    The kernel writes a breakpoint at the first, and adds one to the word at the second.
    """
    try:
        binary = Binary(fd, "", DebugSearch())
    except ElfError:
        return [False] * len(places)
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

    return [is_safe(*place) for place in places]
