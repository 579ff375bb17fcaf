"""A process's executable mappings at the moment up to which events have been applied."""

import bisect
import itertools
import operator
import time
from collections.abc import Sequence
from typing import NamedTuple

from tausample.columns.tables import Array
from tausample.sampler.processes.files import MappedFile

_versions = itertools.count(1)
_START, _END = operator.attrgetter("start"), operator.attrgetter("end")


class Mapping(NamedTuple):
    """A range of addresses, and the file whose bytes from `offset` on are there."""

    start: int
    end: int
    offset: int
    file: MappedFile

    @property
    def contents(self) -> tuple[MappedFile, int]:
        """Equal for two mappings that put the same bytes at the same addresses."""
        return self.file, self.start - self.offset

    def own_address(self, address: int) -> int:
        """Returns the ELF virtual address of a run-time address; without a binary, the offset."""
        offset, binary = address - self.start + self.offset, self.file.binary
        return (binary.elf.address_of(offset) or 0) if binary else offset


def find(mappings: Sequence[Mapping], address: int) -> Mapping | None:
    """Returns the mapping that holds an address, from a list that is in order; or None."""
    index = bisect.bisect_right(mappings, address, key=_START) - 1
    return mappings[index] if index >= 0 and address < mappings[index].end else None


class AddressSpace:
    """One process's executable mappings, in order, and the caches that depend on them.

    The kernel reports no unmapping, so a mapping lasts until another replaces it.
    """

    def __init__(self, mappings: Sequence[Mapping] = ()) -> None:
        self.mappings = list(mappings)
        self.replaced_at: dict[int, int] = {}  # by the new mapping's start
        self.regions: Array | None = None  # `mappings` as the user-space unwinder takes them
        # The version and the caches below it hold until an address changes its meaning.
        self.version = next(_versions)
        self.frames: dict[int, int] = {}
        self.chains: dict[int, tuple[int, int]] = {}
        self.sound_generations: set[int] = set()

    def _overlapping(self, new: Mapping) -> slice:
        first = bisect.bisect_right(self.mappings, new.start, key=_END)
        last = bisect.bisect_left(self.mappings, new.end, key=_START)
        return slice(first, last)

    def overlapping(self, new: Mapping) -> list[Mapping]:
        return self.mappings[self._overlapping(new)]

    def is_replaced_by(self, new: Mapping) -> bool:
        """Returns whether a new mapping would give some address another meaning."""
        return any(old.contents != new.contents for old in self.overlapping(new))

    def add(self, new: Mapping) -> None:
        """Adds a mapping, and cuts back or merges those that it overlaps."""
        if self.is_replaced_by(new):
            self.frames, self.chains, self.sound_generations = {}, {}, set()
            self.version = next(_versions)
            self.replaced_at[new.start] = time.monotonic_ns()
        span = self._overlapping(new)
        before, after = [], []
        for old in self.mappings[span]:
            if old.contents == new.contents:
                start = min(old.start, new.start)
                new = Mapping(start, max(old.end, new.end), start - new.contents[1], new.file)
                continue
            if old.start < new.start:
                before.append(old._replace(end=new.start))
            if old.end > new.end:
                after.append(old._replace(start=new.end, offset=old.offset + new.end - old.start))
        self.mappings[span] = [*before, new, *after]
        self.regions = None
