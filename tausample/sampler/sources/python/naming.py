"""Gives the instructions of code objects their frames in the recording."""

from collections import Counter

from tausample.catalog.python import OTHER_CODE, UNKNOWN_CODE, UNKNOWN_FRAMES
from tausample.sampler.store.stacks import Stacks
from tausample.symbolize.python.descriptions import Codes, Place
from tausample.symbolize.python.stacks import UNKNOWN_KEY

# A program that compiles code without end must not make the collector grow without end.
_MOST_CACHED, _MOST_LINES = 1 << 17, 1 << 18


class Naming:
    """The table from a key and an instruction to a frame, for all processes."""

    def __init__(self, stacks: Stacks, losses: Counter[str]) -> None:
        self.codes = Codes()
        self.misses = 0  # how often a description was missing
        self.unknown_frames: int | None = None  # the frame for UNKNOWN_KEY, once it is needed
        self._stacks, self._losses = stacks, losses
        self._frames: dict[tuple[int, int, bool], int] = {}
        self._places: set[Place] = set()

    def frame(self, key: int, instruction: int, is_estimate: bool) -> int:
        if frame := self._frames.get((key, instruction, is_estimate)):
            return frame
        if key == UNKNOWN_KEY:
            self.unknown_frames = self._stacks.note_frame(UNKNOWN_FRAMES)
            return self.unknown_frames
        if (code := self.codes.get(key)) is None:
            self.misses += 1
            self._losses["python_code_unknown"] += 1
            return self._stacks.note_frame(UNKNOWN_CODE)
        if len(self._frames) >= _MOST_CACHED:
            self._frames.clear()
        frame = self._frame_at(code.place_of(instruction), is_estimate)
        self._frames[key, instruction, is_estimate] = frame
        return frame

    def _frame_at(self, place: Place, is_estimate: bool) -> int:
        if place not in self._places and len(self._places) >= _MOST_LINES:
            self._losses["python_lines_merged"] += 1
            return self._stacks.note_frame(OTHER_CODE)
        self._places.add(place)
        return self._stacks.python_frame(*place, is_estimate)
