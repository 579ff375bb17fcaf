"""Puts a thread's Python frames among its native ones, in the order in which they were called.

Each call of the evaluation loop runs some Python frames, a run. A walk marks where each run ends,
so the runs are paired with the loop's native frames. A frame is whatever the caller names it by.
"""

import enum
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

_Frame = TypeVar("_Frame")


class Part(enum.IntEnum):
    """Whose code a native frame is."""

    LOOP = 1
    INTERPRETER = 2
    SYSTEM = 3  # the C library's or the loader's
    OTHER = 4


class Interleaved(NamedTuple, Generic[_Frame]):
    """A stack's frames, outermost first, and whether they reach its root."""

    frames: list[_Frame]
    is_whole: bool


def interleave(
    native: Sequence[tuple[Part, _Frame]],
    runs: Sequence[Sequence[_Frame]],
    *,
    is_native_whole: bool,
    is_python_whole: bool,
    is_embedded: bool,
    keeps_interpreter: bool = False,
    gap: _Frame,
) -> Interleaved[_Frame] | None:
    """Returns one stack for the two; None if it would have no Python frame.

    `native`, `runs` and each run are innermost first. Frames of Part.INTERPRETER may be left out
    beforehand, unless they are kept or the outermost. `gap` stands for native frames that are lost.
    """
    loops = [index for index, (part, _) in enumerate(native) if part == Part.LOOP]
    if not any(runs) or (is_native_whole and not loops):
        return None
    if is_native_whole and is_python_whole and _innermost_is_idle(native, loops, len(runs)):
        runs = [(), *runs]

    def shown(frames: Sequence[tuple[Part, _Frame]]) -> list[_Frame]:
        return [frame for part, frame in frames if keeps_interpreter or part >= Part.SYSTEM]

    frames: list[_Frame] = []
    start = 0
    for loop, run in zip(loops, runs, strict=False):
        frames += [*shown(native[start:loop]), *run]
        start = loop
    rest, outer_runs = native[start:], runs[len(loops) :]
    outer = [frame for run in outer_runs for frame in run]

    if outer_runs and not is_native_whole:
        frames += shown(rest)
        if shown(native[-1:]):
            frames.append(gap)
        frames += outer
    elif not is_python_whole:
        frames += outer
    elif keeps_interpreter or is_embedded or any(part == Part.OTHER for part, _ in rest):
        return Interleaved([*frames, *outer, *shown(rest)][::-1], is_native_whole)
    else:
        frames += outer  # all above them only starts the interpreter, or a thread of it
    lacks_callers = bool(native) and not is_native_whole and (is_embedded or keeps_interpreter)
    return Interleaved(frames[::-1], is_python_whole and not lacks_callers)


def _innermost_is_idle(
    native: Sequence[tuple[Part, _Frame]], loops: list[int], run_count: int
) -> bool:
    """Whether the innermost loop has yet to link its first frame, or has unlinked its last.

    It calls nothing foreign then. Otherwise, loops that are left over are the outermost, whose
    frames belong to another greenlet.
    """
    return len(loops) > run_count and all(part != Part.OTHER for part, _ in native[: loops[0]])
