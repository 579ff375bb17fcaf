"""Makes one stack in the recording of a thread's native and Python frames."""

from collections.abc import Sequence

from tausample.recording.schema import End
from tausample.sampler.sources.python.naming import Naming
from tausample.sampler.sources.python.native_parts import NativeParts, Shape
from tausample.sampler.store.services import Joined
from tausample.sampler.store.stacks import EMPTY_STACK, Stacks
from tausample.symbolize.python.interleaving import interleave
from tausample.symbolize.python.stacks import FRAME, MAX_FRAMES, PythonStack

_MOST_CACHED = 1 << 18
_GAP = -1


class Joining:
    """Joins stacks, and remembers the results. Ranks run the same code, so they share those."""

    def __init__(self, stacks: Stacks, naming: Naming, keeps_interpreter: bool) -> None:
        self._stacks, self._naming, self._keeps_interpreter = stacks, naming, keeps_interpreter
        # Like a chain's hash, the hash of the arguments is taken to be unique.
        self._joined: dict[int, Joined] = {}

    def join(
        self,
        parts: NativeParts,
        native: Sequence[int],
        end: int,
        python: PythonStack,
        is_estimate: bool,
    ) -> Joined | None:
        """Returns None if the stack would have no Python frame."""
        shape, is_embedded = parts.shape_of(native), parts.interpreter.is_embedded
        key = hash((shape, end, python, is_estimate, is_embedded))
        if joined := self._joined.get(key):
            return joined
        joined = self._new(shape, end, python, is_estimate=is_estimate, is_embedded=is_embedded)
        if joined and joined.is_lasting:
            if len(self._joined) >= _MOST_CACHED:
                self._joined.clear()
            self._joined[key] = joined
        return joined

    def _new(
        self, shape: Shape, end: int, python: PythonStack, *, is_estimate: bool, is_embedded: bool
    ) -> Joined | None:
        naming, stacks, misses = self._naming, self._stacks, self._naming.misses
        interleaved = interleave(
            shape,
            python.runs(lambda key, instruction: naming.frame(key, instruction, is_estimate)),
            is_native_whole=bool(shape) and end == End.ROOT,
            is_python_whole=python.is_whole,
            is_embedded=is_embedded,
            keeps_interpreter=self._keeps_interpreter,
            gap=_GAP,
        )
        if interleaved is None:
            return None
        stack, last = EMPTY_STACK, 0
        for frame in interleaved.frames:
            if not frame == last == naming.unknown_frames:  # one stands for any number
                stack = stacks.push(
                    stack, stacks.frame_in(stacks.nowhere, 0) if frame < 0 else frame
                )
            last = frame
        if interleaved.is_whole:
            end = End.ROOT
        elif not python.is_whole:
            end = End.DEPTH if len(python.frames) >= MAX_FRAMES * FRAME.size else End.BAD_FRAME
        return Joined(stack, end, is_lasting=naming.misses == misses)
