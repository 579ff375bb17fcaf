"""Reads a process's log of thread starts, which runtime/threads/starts.c keeps in its memory."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tausample import runtime
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.system.inspector import Inspector

_SECTION = "tausample_starts"
_HEADER = struct.Struct("QIIQ")  # the count of entries ever begun, a pid, the length, an address
_ENTRY = struct.Struct("II5Q16x")  # a tid, a serial number, and a struct thread_body
_NOT_STARTED = _SERIAL_MASK = 0xFFFFFFFF
_LONGEST_LOG = 1 << 16
# An entry whose thread has not started is looked at this many times. After a fork it never will.
_MOST_LOOKS = 500


class Start(NamedTuple):
    """What a thread was started to run."""

    function: int
    callables: list[int]  # if `function` only calls a pointer, it is the first that points to code


def addresses_in(space: AddressSpace) -> list[int]:
    """Returns where the logs are. A program that is linked with the runtime has two."""
    found = []
    for mapping in space.mappings:
        if runtime.is_ours(mapping.file.path) and (binary := mapping.file.binary):
            bias = binary.elf.load_bias(mapping.start, mapping.end, mapping.offset)
            if (section := binary.elf.section(_SECTION)) and bias is not None:
                found.append(bias + section.address)
    return list(dict.fromkeys(found))


class StartLog:
    """One log, until its process's next exec."""

    def __init__(self, inspector: Inspector, pid: int, address: int) -> None:
        self._inspector, self._pid, self._address = inspector, pid, address
        self._count = 0
        self._looks: dict[int, int] = {}  # by index, of the entries that were not complete

    def _header(self, tid: int) -> tuple[int, int, int] | None:
        """Returns the count, length and address of the entries; None if they are of no use."""
        data = self._inspector.read(self._pid, tid, self._address, _HEADER.size)
        if len(data) < _HEADER.size:
            return None
        count, pid, length, entries = _HEADER.unpack(data)
        # In another PID namespace the threads have other ids.
        return (count, length, entries) if pid == self._pid and 0 < length <= _LONGEST_LOG else None

    def _entries(self, tid: int, wanted: range, length: int, address: int) -> Iterator[bytes]:
        """Yields the bytes of a range of entries, in two parts if it wraps round."""
        first = wanted.start % length
        before_end = min(len(wanted), length - first)
        for start, count in ((first, before_end), (0, len(wanted) - before_end)):
            if size := count * _ENTRY.size:
                yield self._inspector.read(self._pid, tid, address + start * _ENTRY.size, size)

    def read_new(self, tid: int) -> dict[int, Start]:
        """Returns the starts since the last call, by tid. `tid` is any live thread."""
        if (header := self._header(tid)) is None:
            return {}
        count, length, address = header
        wanted = range(max(min(self._looks, default=self._count), count - length), count)
        if not wanted:
            return {}
        data = b"".join(self._entries(tid, wanted, length, address))
        if len(data) != len(wanted) * _ENTRY.size or (after := self._header(tid)) is None:
            return {}
        starts, looks = {}, {}
        for index, entry in zip(wanted, _ENTRY.iter_unpack(data), strict=True):
            is_overwritten = index < after[0] - length
            if is_overwritten or (index < self._count and index not in self._looks):
                continue
            thread, serial, function, *callables = entry
            if serial == (index + 1) & _SERIAL_MASK and thread != _NOT_STARTED:
                starts[thread] = Start(function, callables)
            elif self._looks.get(index, 0) < _MOST_LOOKS:
                looks[index] = self._looks.get(index, 0) + 1
        self._count, self._looks = count, looks
        return starts
