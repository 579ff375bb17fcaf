"""The later walk: finishes a stack from registers and a copy of its memory."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tausample.symbolize.unwind import native
from tausample.tables import Array


class Walked(NamedTuple):
    frames: list[int]  # innermost first
    end: int
    hints: list[tuple[int, bytes]]  # address and rule of each guess that held up


def cursor_at(registers: Sequence[int], pc: int) -> bytes:
    """A walk's start, from registers in DWARF's order."""
    cursor = native.Cursor(pc, tuple(registers), known=(1 << native.REGISTERS) - 1, exact=1)
    return bytes(cursor)


class Code(Protocol):
    """The mappings that a walk goes through."""

    regions: Array  # of native.REGION

    def read_table(self, region: int) -> None:
        """Fills in the table of that row of `regions`."""

    def derive_rule(self, region: int, pc: int) -> bytes | None:
        """For an address with no unwind data."""


class Walker:
    def __init__(self) -> None:
        self._walk = native.Walk(derive_rule=native.DeriveRule(self._derive_rule))
        self._code: Code | None = None

    def _derive_rule(self, region: int, pc: int, place: int) -> bool:
        rule = self._code.derive_rule(region, pc) if self._code else None
        if rule:
            ctypes.memmove(place, rule, len(rule))
        return bool(rule)

    def walk(
        self, cursor: bytes, stack: bytes, stack_is_cut: bool, code: Code, frames: Sequence[int]
    ) -> Walked:
        """Goes on after `frames`."""
        walk, self._code = self._walk, code
        walk.cursor = native.Cursor.from_buffer_copy(cursor)
        walk.stack, walk.stack_size, walk.stack_is_cut = stack, len(stack), stack_is_cut
        walk.regions, walk.region_count = code.regions.ctypes.data, len(code.regions)
        while True:
            walk.depth = len(frames)
            end = native.library().ts_walk(ctypes.byref(walk))
            if end != native.NEED_TABLE:
                break
            code.read_table(walk.wanted_region)
        hints = [(hint.address, bytes(hint.rule)) for hint in walk.hints[: walk.hint_count]]
        return Walked([*frames, *walk.frames[len(frames) : walk.depth]], end, hints)
