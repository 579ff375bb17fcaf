"""Gives the places that one process allocates from their stacks in the recording."""

import functools
import itertools
from typing import NamedTuple

from tausample import heap_events, runtime
from tausample.runtime import heap
from tausample.sampler import address_space
from tausample.sampler.address_space import AddressSpace
from tausample.sampler.files import MappedFile
from tausample.sampler.stacks import EMPTY_STACK, Stacks

# With no inlining, this many frames of templates can lie between a line and its allocation.
_MOST_CANDIDATES = 16


class _Frame(NamedTuple):
    file: MappedFile
    address: int
    is_runtime: bool
    has_lines: bool  # that may be the program's


def _mark_of(file: MappedFile) -> int | None:
    return int((file.binary.elf.build_id or "0")[:4], 16) if file.binary else None


@functools.cache
def _traits(file: MappedFile) -> tuple[bool, bool]:
    if heap_events.is_runtime_library(file.path) or runtime.is_ours(file.path):
        return True, False
    binary = file.binary
    return False, bool(binary and (binary.elf.section(".debug_line") or binary.debug_file))


class HeapStacks:
    """A site waits while a frame is in a library that the backend has yet to report."""

    def __init__(self, memory: heap.Heap, stacks: Stacks) -> None:
        self._heap, self._stacks = memory, stacks
        self._unknown = _Frame(stacks.nowhere, 0, is_runtime=False, has_lines=False)
        self._frames = {heap.CUT_FRAME: self._unknown._replace(is_runtime=True)}
        self._missing: dict[int, list[int]] = {}  # the sites that wait for each frame
        self._ids: dict[tuple[_Frame, ...], int] = {}

    def _find(self, word: int, space: AddressSpace) -> bool:
        mark, address = divmod(word, 1 << heap.MARK_SHIFT)
        mapping = address_space.find(space.mappings, address)
        if mapping and _mark_of(mapping.file) in (mark, None):
            own = mapping.own_address(address)
            self._frames[word] = _Frame(mapping.file, own, *_traits(mapping.file))
        return word in self._frames

    def waiting_sites(self, space: AddressSpace) -> list[int]:
        self._missing = {w: sites for w, sites in self._missing.items() if not self._find(w, space)}
        return list(itertools.chain.from_iterable(self._missing.values()))

    def _frames_of(self, site: int, space: AddressSpace, may_wait: bool) -> list[_Frame] | None:
        """Innermost first."""
        words, known = self._heap.path_of(site), self._frames
        for word in words:
            if word in known:
                continue
            if not may_wait:
                self._find(word, space)
            elif word in self._missing or not self._find(word, space):
                self._missing.setdefault(word, []).append(site)
                return None
        return [known.get(word, self._unknown) for word in words]

    def _stack(self, frames: tuple[_Frame, ...]) -> int:
        if frames not in self._ids:
            stack = EMPTY_STACK
            for file, address, _, _ in reversed(frames):
                if not runtime.is_ours(file.path):
                    stack = self._stacks.push(stack, self._stacks.frame_in(file, address))
            self._ids[frames] = stack
        return self._ids[frames]

    def whole(self, site: int, space: AddressSpace) -> int:
        return self._stack(tuple(self._frames_of(site, space, may_wait=False) or ()))

    def for_line(self, site: int, space: AddressSpace, may_wait: bool) -> int | None:
        """Only the frames that may be the program's line: MPI_Init alone has thousands of paths."""
        if (frames := self._frames_of(site, space, may_wait)) is None:
            return None
        first = next((at for at, frame in enumerate(frames) if not frame.is_runtime), 0)
        rest = [frame for frame in frames[first + 1 :] if frame.has_lines]
        return self._stack((*frames[first : first + 1], *rest[:_MOST_CANDIDATES]))
