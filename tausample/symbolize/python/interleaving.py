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
    GREENLET = 5  # that module's, which switches stacks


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
    parts = [part for part, _ in native]
    if is_python_whole and (own := loops_of_greenlet(parts, len(runs))):
        loops, native, is_native_whole = loops[:own], native[: loops[own - 1] + 1], True
    if is_native_whole and is_python_whole and _may_be_idle(parts, loops, len(runs)):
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
    elif keeps_interpreter or is_embedded or any(part >= Part.OTHER for part, _ in rest):
        return Interleaved([*frames, *outer, *shown(rest)][::-1], is_native_whole)
    else:
        frames += outer  # all above them only starts the interpreter, or a thread of it
    lacks_callers = bool(native) and not is_native_whole and (is_embedded or keeps_interpreter)
    return Interleaved(frames[::-1], is_python_whole and not lacks_callers)


def loops_of_greenlet(parts: Sequence[Part], run_count: int) -> int:
    """Returns how many loops, from the innermost, are a greenlet's own; 0 outside a greenlet.

    Its Python frames, which must be whole, end at its own function. But its native ones go on
    into those of whoever first switched to it, which are stale.
    """
    loops = [index for index, part in enumerate(parts) if part == Part.LOOP]
    if not 0 < run_count <= len(loops):
        return 0

    def callers_of(count: int) -> Sequence[Part]:
        return parts[loops[count - 1] : loops[count] if count < len(loops) else None]

    if Part.GREENLET in callers_of(run_count):
        return run_count
    may_be_idle = _may_be_idle(parts, loops, run_count)
    if may_be_idle and Part.GREENLET in callers_of(run_count + 1):
        return run_count + 1
    # Other code that switches stacks is known only by loops that nothing else explains.
    is_unexplained = len(loops) > run_count + may_be_idle
    return run_count if is_unexplained and Part.OTHER in callers_of(run_count) else 0


def _may_be_idle(parts: Sequence[Part], loops: list[int], run_count: int) -> bool:
    """Whether the innermost loop may have yet to link its first frame, or have unlinked its last.

    A loop is left over then, and the innermost calls nothing foreign.
    """
    return len(loops) > run_count and all(part < Part.OTHER for part in parts[: loops[0]])
