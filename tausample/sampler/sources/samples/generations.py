"""The lists of mappings that BPF has been given, for as long as a sample may name them.

A sample names a generation that is at most moments old, or else its program image's latest.
"""

import itertools
from collections import defaultdict, deque

from tausample.sampler.processes.address_space import Mapping

_KEPT_FOR_AN_IMAGE = 64
# A forked child goes on with its parent's generation until it gets its own, in the next batch.
_KEPT_AFTER_THE_END = 5_000_000_000


class Generations:
    """Numbers those lists. Its size follows the processes that are alive, not all there were."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._mappings: dict[int, list[Mapping]] = {}
        self._by_image: dict[int, deque[int]] = defaultdict(deque)
        self._retired: deque[tuple[int, deque[int]]] = deque()  # each with the time of its end

    def __len__(self) -> int:
        return len(self._mappings)

    def add(self, image: int, mappings: list[Mapping]) -> int:
        """Returns the generation for an image's new list."""
        generation, own = next(self._numbers), self._by_image[image]
        self._mappings[generation] = mappings
        own.append(generation)
        if len(own) > _KEPT_FOR_AN_IMAGE:
            del self._mappings[own.popleft()]
        return generation

    def mappings_of(self, generation: int) -> list[Mapping]:
        """Returns a generation's list, which is empty if it has been forgotten."""
        return self._mappings.get(generation, [])

    def retire(self, image: int, *, now: int) -> None:
        """Takes in the end of an image, and forgets those that ended long before it."""
        self._retired.append((now, self._by_image.pop(image, deque())))
        while self._retired[0][0] < now - _KEPT_AFTER_THE_END:
            for generation in self._retired.popleft()[1]:
                del self._mappings[generation]
