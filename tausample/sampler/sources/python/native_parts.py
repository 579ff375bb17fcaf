"""Reduces a Python process's native stacks to the frames that will be shown."""

from collections.abc import Callable, Sequence

from tausample.sampler.processes import address_space
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.interpreters import Interpreter
from tausample.sampler.store.stacks import Stacks
from tausample.symbolize.python.interleaving import Part
from tausample.symbolize.unwind.native import GUESSED

_Shown = tuple[Part, int]  # with the frame's id; 0 for one that only takes a place
Shape = tuple[_Shown, ...]

_HIDDEN_LOOP, _HIDDEN = (Part.LOOP, 0), (Part.INTERPRETER, 0)


class _Cache(dict[int, _Shown | None]):
    """A dict that fills itself, so that `map` can look up a whole stack with no Python call."""

    def __init__(self, find: Callable[[int], _Shown | None]) -> None:
        self._find = find

    def __missing__(self, address: int) -> _Shown | None:
        return self._find(address)


class NativeParts:
    """Whose code each run-time address is. It holds for one version of an address space."""

    def __init__(
        self, interpreter: Interpreter, space: AddressSpace, stacks: Stacks, keeps_interpreter: bool
    ) -> None:
        self.interpreter = interpreter
        self._space, self._stacks, self._keeps_interpreter = space, stacks, keeps_interpreter
        self._shown = _Cache(self._find)

    def part_at(self, address: int) -> Part:
        return self.interpreter.part_at(self._space, address & ~GUESSED)

    def _find(self, address: int) -> _Shown | None:
        part = self.part_at(address)
        shown: _Shown | None
        if part <= Part.INTERPRETER and not self._keeps_interpreter:
            shown = _HIDDEN_LOOP if part == Part.LOOP else None
        else:
            frame = self._stacks.user_frame(self._space, address)
            shown = (part, frame) if frame else None
        if address_space.find(self._space.mappings, address & ~GUESSED):  # or else it may come yet
            self._shown[address] = shown
        return shown

    def shape_of(self, native: Sequence[int]) -> Shape:
        """Returns what `interleave` needs of a native stack. Many stacks have the same shape."""
        shape = tuple(filter(None, map(self._shown.__getitem__, native)))
        return (*shape, _HIDDEN) if native and self._shown[native[-1]] is None else shape

    def loops_in(self, native: Sequence[int]) -> int:
        return sum(part == Part.LOOP for part, _ in self.shape_of(native))
