"""Gives one process's allocation sites their stacks in the recording."""

import functools
import itertools
from typing import NamedTuple

from tausample import runtime
from tausample.catalog.heap import is_runtime_library
from tausample.runtime import python
from tausample.runtime.heap import reader as heap
from tausample.sampler.processes import address_space
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.sources.arena_source import ProcessArena, PythonLine
from tausample.sampler.store.stacks import EMPTY_STACK
from tausample.sampler.store.store import Store

# With no inlining, this many frames of templates can lie between a line and its allocation.
_MOST_CANDIDATES = 16


class _Frame(NamedTuple):
    file: MappedFile
    address: int
    is_runtime: bool  # it is in a language's own library, or in ours
    has_lines: bool  # it has source lines, which may be the program's
    line: PythonLine | None = None  # in place of the file and the address


def _mark_of(file: MappedFile) -> int | None:
    """Returns the start of a file's build id, which the runtime stores above each address."""
    return int((file.binary.elf.build_id or "0")[:4], 16) if file.binary else None


@functools.cache
def _traits(file: MappedFile) -> tuple[bool, bool]:
    """Returns `is_runtime` and `has_lines` for the frames in a file."""
    if is_runtime_library(file.path) or runtime.is_ours(file.path):
        return True, False
    binary = file.binary
    return False, bool(binary and (binary.elf.section(".debug_line") or binary.debug_file))


class HeapStacks:
    """The stacks of one process's allocation sites.

    A site waits for its stack while a frame is in a library that the backend has yet to report.
    """

    def __init__(self, memory: heap.Heap, store: Store, owner: ProcessArena) -> None:
        self._heap, self._store, self._stacks, self._owner = memory, store, store.stacks, owner
        self._unknown = _Frame(store.stacks.nowhere, 0, is_runtime=False, has_lines=False)
        self._frames = {heap.CUT_FRAME: self._unknown._replace(is_runtime=True)}
        self._missing: dict[int, list[int]] = {}  # the sites that wait for each frame
        self._ids: dict[tuple[_Frame, ...], int] = {}

    def _find(self, marked: int, space: AddressSpace) -> bool:
        """Looks a marked address up in the mappings, and returns whether its frame is known."""
        mark, address = divmod(marked, 1 << heap.MARK_SHIFT)
        mapping = address_space.find(space.mappings, address)
        if mapping and _mark_of(mapping.file) in (mark, None):
            own = mapping.own_address(address)
            self._frames[marked] = _Frame(mapping.file, own, *_traits(mapping.file))
        return marked in self._frames

    def waiting_sites(self, space: AddressSpace) -> list[int]:
        """Returns the sites that still have to wait."""
        self._missing = {
            marked: sites
            for marked, sites in self._missing.items()
            if not self._find(marked, space)
        }
        return list(itertools.chain.from_iterable(self._missing.values()))

    def _frames_of(self, site: int, space: AddressSpace, may_wait: bool) -> list[_Frame] | None:
        """Returns a site's frames, innermost first; None if it waits for one of them."""
        addresses, known = self._heap.path_of(site), self._frames
        for marked in addresses:
            if marked in known:
                continue
            if python.is_line(marked):
                known[marked] = self._unknown._replace(line=self._owner.python_line(marked))
            elif not may_wait:
                self._find(marked, space)
            elif marked in self._missing or not self._find(marked, space):
                self._missing.setdefault(marked, []).append(site)
                return None
        return [known.get(marked, self._unknown) for marked in addresses]

    def _stack(self, frames: tuple[_Frame, ...]) -> int:
        if frames not in self._ids:
            stack = EMPTY_STACK
            for file, address, _, _, line in reversed(frames):
                if line:
                    stack = self._stacks.push(stack, line.frame)
                elif not runtime.is_ours(file.path):
                    stack = self._stacks.push(stack, self._stacks.frame_in(file, address))
            self._ids[frames] = stack
        return self._ids[frames]

    def _without_start_up(self, frames: list[_Frame]) -> list[_Frame]:
        """Drops the frames above the outermost Python one, if they only start the interpreter."""
        end = max((at for at, frame in enumerate(frames, 1) if frame.line), default=0)
        interpreter = self._store.python.interpreter_of(self._owner.process) if end else None
        if not interpreter or interpreter.is_embedded:
            return frames
        is_start_up = all(
            frame.file is interpreter.launcher or (frame.is_runtime and frame.address)
            for frame in frames[end:]
        )
        return frames[:end] if is_start_up else frames

    def whole(self, site: int, space: AddressSpace) -> int:
        """Returns a site's whole stack."""
        frames = self._frames_of(site, space, may_wait=False) or []
        return self._stack(tuple(self._without_start_up(frames)))

    def for_line(self, site: int, space: AddressSpace, may_wait: bool) -> int | None:
        """Returns a stack of only the frames that may be the program's line; None if it waits.

        Whole stacks would be too many: MPI_Init alone allocates on thousands of paths.
        """
        if (frames := self._frames_of(site, space, may_wait)) is None:
            return None
        if lines := [(at, frame.line) for at, frame in enumerate(frames) if frame.line]:
            last = next((at for at, line in lines if line.is_users), lines[0][0])
            inner = [frame for frame in frames[:last] if frame.has_lines]
            return self._stack((*inner[:_MOST_CANDIDATES], frames[last]))
        first = next((at for at, frame in enumerate(frames) if not frame.is_runtime), 0)
        rest = [frame for frame in frames[first + 1 :] if frame.has_lines]
        return self._stack((*frames[first : first + 1], *rest[:_MOST_CANDIDATES]))
