"""A thread's Python frames, as a walker has found them."""

import struct
from collections.abc import Callable
from typing import NamedTuple, TypeVar

MAX_FRAMES = 512
FRAME = struct.Struct("QII")  # struct ts_python_frame: a key, an instruction and flags
ENTRY = 1
UNKNOWN_KEY = 2  # of a frame that stands for some that are not known
_FLAGS_OFFSET = 12

_Frame = TypeVar("_Frame")


class PythonStack(NamedTuple):
    """The frames of one walk, innermost first, each a FRAME. If not whole, it lacks outer ones."""

    frames: bytes
    is_whole: bool = True

    @classmethod
    def unknown(cls, loops: int) -> "PythonStack":
        """Returns the stand-in for the frames of so many calls of the evaluation loop."""
        return cls(FRAME.pack(UNKNOWN_KEY, 0, ENTRY) * loops)

    @property
    def loops(self) -> int:
        """How many calls of the evaluation loop have all their frames in it."""
        return self.frames[_FLAGS_OFFSET :: FRAME.size].count(ENTRY)

    def runs(self, name: Callable[[int, int], _Frame]) -> list[list[_Frame]]:
        """Returns the frames of each call of the loop. `name` takes a key and an instruction."""
        runs: list[list[_Frame]] = [[]]
        for key, instruction, flags in FRAME.iter_unpack(self.frames):
            if key:
                runs[-1].append(name(key, instruction))
            if flags & ENTRY:
                runs.append([])
        return runs if runs[-1] else runs[:-1]
