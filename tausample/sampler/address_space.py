"""A process's executable mappings at the moment up to which events have been applied."""

import bisect
import itertools
import operator
import time
from collections.abc import Sequence
from typing import NamedTuple

from tausample.sampler.files import MappedFile
from tausample.tables import Array

_editions = itertools.count(1)
_START, _END = operator.attrgetter("start"), operator.attrgetter("end")


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    file: MappedFile

    @property
    def contents(self) -> tuple[MappedFile, int]:
        """Equal for two mappings that put the same bytes at the same addresses."""
        return self.file, self.start - self.offset

    def own_address(self, address: int) -> int:
        """What the file calls a run-time address."""
        offset, binary = address - self.start + self.offset, self.file.binary
        return (binary.elf.address_of(offset) or 0) if binary else offset


def find(mappings: Sequence[Mapping], address: int) -> Mapping | None:
    index = bisect.bisect_right(mappings, address, key=_START) - 1
    return mappings[index] if index >= 0 and address < mappings[index].end else None


class AddressSpace:
    """The kernel reports no unmapping, so a mapping lasts until another takes its place."""

    def __init__(self, mappings: Sequence[Mapping] = ()) -> None:
        self.mappings = list(mappings)
        self.replaced_at: dict[int, int] = {}  # by the new mapping's start
        self.regions: Array | None = None  # the later walk's view of `mappings`
        # These hold until an address changes its meaning.
        self.edition = next(_editions)
        self.frames: dict[int, int] = {}
        self.chains: dict[int, tuple[int, int]] = {}
        self.sound_generations: set[int] = set()

    def _overlapping(self, new: Mapping) -> slice:
        first = bisect.bisect_right(self.mappings, new.start, key=_END)
        last = bisect.bisect_left(self.mappings, new.end, key=_START)
        return slice(first, last)

    def is_replaced_by(self, new: Mapping) -> bool:
        return any(old.contents != new.contents for old in self.mappings[self._overlapping(new)])

    def add(self, new: Mapping) -> None:
        if self.is_replaced_by(new):
            self.frames, self.chains, self.sound_generations = {}, {}, set()
            self.edition = next(_editions)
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
