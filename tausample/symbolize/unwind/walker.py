"""Deferred unwinding: finishes a stack from a sample's registers and a copy of its memory."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tausample.columns.tables import Array
from tausample.symbolize.unwind import native


class Walked(NamedTuple):
    """The result of a walk. `end` is why it ended, a ts_end."""

    frames: list[int]  # innermost first
    end: int
    hints: list[tuple[int, bytes]]  # the address and rule of each confirmed heuristic rule
    stack_need: int  # the size that a copy must have for this walk; 0 if that is unknown


class Code(Protocol):
    """The mappings that a walk goes through."""

    regions: Array  # of native.REGION

    def read_table(self, region: int) -> None:
        """Fills in the table of that row of `regions`."""

    def derive_rule(self, region: int, pc: int) -> bytes | None:
        """Returns a heuristic rule for an address with no unwind data, if one can be derived."""


class Walker:
    """Runs the C walker (walk.c), and reads unwind tables as the walk comes to need them."""

    def __init__(self) -> None:
        self._walk = native.Walk(derive_rule=native.DeriveRule(self._derive_rule))
        self._code: Code | None = None

    @property
    def last_walk(self) -> native.Walk:
        return self._walk

    def _derive_rule(self, region: int, pc: int, place: int) -> bool:
        rule = self._code.derive_rule(region, pc) if self._code else None
        if rule:
            ctypes.memmove(place, rule, len(rule))
        return bool(rule)

    def walk(
        self,
        cursor: bytes,
        stack: bytes,
        stack_is_cut: bool,
        code: Code,
        frames: Sequence[int],
        *,
        live_tid: int = 0,
        asked_size: int = 0,
        interpreter: native.InterpreterCode | None = None,
    ) -> Walked:
        """Walks a stack copy from `cursor`, and adds to the `frames` that BPF has found already.

        With `live_tid`, that thread's present stack may complete a copy that is too short. With
        `interpreter`, the batch walker can log the walk's loops afterwards.
        """
        walk, self._code = self._walk, code
        walk.live_tid, walk.asked_size = live_tid, asked_size
        walk.interpreter = None if interpreter is None else ctypes.pointer(interpreter)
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
        return Walked(
            [*frames, *walk.frames[len(frames) : walk.depth]], end, hints, walk.stack_need
        )
