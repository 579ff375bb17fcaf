"""The later walk: finishes a stack from registers and a copy of its memory."""

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tausample.symbolize.unwind import native
from tausample.tables import Array


class Walked(NamedTuple):
    frames: list[int]  # innermost first
    end: int
    hints: list[tuple[int, bool, bytes]]  # the fields of each struct ts_hint


def cursor_at(registers: Sequence[int], pc: int) -> bytes:
    """A walk's start, from registers in DWARF's order."""
    cursor = native.Cursor(pc, tuple(registers), known=(1 << native.REGISTERS) - 1, exact=1)
    return bytes(cursor)


class Walker:
    def __init__(self) -> None:
        self._walk = native.Walk()

    def walk(
        self,
        cursor: bytes,
        stack: bytes,
        stack_is_cut: bool,
        regions: Array,
        read_region: Callable[[int], None],
        frames: Sequence[int] = (),
    ) -> Walked:
        """Goes on after `frames`. `read_region` must fill in the table of that row of `regions`."""
        walk = self._walk
        walk.cursor = native.Cursor.from_buffer_copy(cursor)
        walk.stack, walk.stack_size, walk.stack_is_cut = stack, len(stack), stack_is_cut
        walk.regions, walk.region_count = regions.ctypes.data, len(regions)
        while True:
            walk.depth = len(frames)
            end = native.library().ts_walk(ctypes.byref(walk))
            if end != native.NEED_TABLE:
                break
            read_region(walk.wanted_region)
        hints = [
            (h.address, bool(h.is_for_stretch), bytes(h.rule))
            for h in walk.hints[: walk.hint_count]
        ]
        return Walked([*frames, *walk.frames[len(frames) : walk.depth]], end, hints)
