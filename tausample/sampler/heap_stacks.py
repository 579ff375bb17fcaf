"""Gives the places that one process allocates from their stacks in the recording."""

from tausample.runtime import heap
from tausample.sampler import address_space
from tausample.sampler.address_space import AddressSpace
from tausample.sampler.files import MappedFile
from tausample.sampler.stacks import EMPTY_STACK, Stacks


def _mark_of(file: MappedFile) -> int | None:
    return int((file.binary.elf.build_id or "0")[:4], 16) if file.binary else None


class HeapStacks:
    def __init__(self, memory: heap.Heap, stacks: Stacks) -> None:
        self._heap, self._stacks = memory, stacks
        self._frames: dict[int, int] = {}
        self._of_sites: dict[int, int] = {}

    def _frame(self, word: int, space: AddressSpace, is_last: bool) -> int | None:
        mark, address = divmod(word, 1 << heap.MARK_SHIFT)
        mapping = address_space.find(space.mappings, address)
        if mapping and _mark_of(mapping.file) in (mark, None):
            self._frames[word] = self._stacks.user_frame(space, address)
        elif is_last or word == heap.CUT_FRAME:
            self._frames[word] = self._stacks.frame_in(self._stacks.nowhere, 0)
        return self._frames.get(word)

    def of_site(self, site: int, space: AddressSpace, is_last: bool) -> int | None:
        """None while a frame is in a library that is too new for the backend to have reported."""
        if site not in self._of_sites:
            stack, known, push = EMPTY_STACK, self._frames, self._stacks.push
            for word in reversed(self._heap.path_of(site)):
                frame = known[word] if word in known else self._frame(word, space, is_last)
                if frame is None:
                    return None
                stack = push(stack, frame)
            self._of_sites[site] = stack
        return self._of_sites[site]
