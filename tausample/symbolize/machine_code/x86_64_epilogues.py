"""Derives heuristic unwind rules for code that has none, by following it to where it returns.

At a `ret` the frame is known. Undoing each instruction on the way there gives the rule at every
earlier one. That needs no symbol and no particular shape of prologue.
"""

import contextlib
import functools
import re
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from tausample.symbolize.binary import Binary
from tausample.symbolize.elf.file import ElfError
from tausample.symbolize.machine_code import exits, x86_64
from tausample.symbolize.machine_code.x86_64 import Flow, Instruction
from tausample.symbolize.unwind import native

_MAX_INSTRUCTIONS = 30_000
_CHUNK_BYTES = 1024
_SAVED = frozenset(native.COLUMNS) - {"rsp", "ra"}
_MEMORY = re.compile(r"(?:qword ptr )?\[(\w+)(?: ([+-]) (\w+))?\]")
_NUMBER = re.compile(r"-?(0x[0-9a-f]+|\d+)")
_LAST_IN_A_FUNCTION = ("call", "nop", "xchg ax", "jmp")
_READ_ONLY = ("cmp", "test", "push", "call", "jmp", "bt")


class Frame(NamedTuple):
    """A stack frame's layout at one instruction.

    The canonical frame address (CFA) is the register `base` plus `offset`, and `saved` pairs
    registers with their offsets from the CFA.
    """

    base: str
    offset: int
    saved: frozenset[tuple[str, int]] = frozenset()

    def moved(self, by: int) -> "Frame":
        return self._replace(offset=self.offset + by) if self.base == "rsp" else self

    def restoring(self, register: str, place: tuple[str, int] | None) -> "Frame":
        """Returns the frame before a load. Only a register's last load restores the caller's."""
        if (
            register not in _SAVED
            or not place
            or place[0] != self.base
            or register in dict(self.saved)
        ):
            return self
        return self._replace(saved=self.saved | {(register, place[1] - self.offset)})

    def saving(self, register: str, place: tuple[str, int] | None) -> "Frame":
        """Returns the frame before a store, when the register is not saved there yet."""
        if not place or place[0] != self.base:
            return self
        return self._replace(saved=self.saved - {(register, place[1] - self.offset)})

    def as_rule(self) -> bytes:
        """Returns the frame as a struct ts_rule that is marked as heuristic."""
        rule = np.zeros((), native.RULE)
        rule["kind"], rule["guessed"] = native.RuleKind.OFFSET, 1
        rule["cfa_register"], rule["cfa_offset"] = (
            native.REGISTER_NAMES.index(self.base),
            self.offset,
        )
        for register, offset in (*self.saved, ("ra", -8)):
            column = native.COLUMNS.index(register)
            rule["how"][column], rule["offset"][column] = native.Saved.AT_CFA, offset
        return rule.tobytes()


_RETURNING = Frame("rsp", 8)


def _place(operand: str) -> tuple[str, int] | None:
    """Returns the register and offset of a memory operand, or None for any other operand."""
    match = _MEMORY.fullmatch(operand)
    if match is None or (match[3] and not _NUMBER.fullmatch(match[3])):
        return None
    return match[1], int(match[2] + match[3], 0) if match[3] else 0


def _before(text: str, after: Frame) -> Frame | None:
    """The frame before an instruction, or None if that does not follow from the one after."""
    if not text:
        return after
    name, _, operands = text.partition(" ")
    target, _, source = operands.partition(", ")
    if name == "leave":
        popped = _before("pop rbp", after)
        return popped and _before("mov rsp, rbp", popped)
    if name in ("push", "pushfq"):
        return after.saving(target, ("rsp", 0)).moved(-8)
    if name in ("pop", "popfq") and target != after.base:
        return after.moved(8).restoring(target, ("rsp", 0))
    if target != after.base or name in _READ_ONLY:
        if name != "mov":
            return after
        return after.restoring(target, _place(source)).saving(source, _place(target))
    if name in ("add", "sub") and _NUMBER.fullmatch(source):
        return after._replace(offset=after.offset + int(source, 0) * (1 if name == "add" else -1))
    origin = (source, 0) if name == "mov" else _place(source) if name == "lea" else None
    if origin and origin[0] in native.REGISTER_NAMES:
        return after._replace(base=origin[0], offset=after.offset + origin[1])
    return None


class Epilogues:
    """The frames that follow from one binary's epilogues. Addresses are the binary's own."""

    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._instructions: dict[int, Instruction] = {}
        self._frames: dict[int, Frame | None] = {}
        self._never_returns = functools.cache(functools.partial(exits.never_returns, binary))

    def _instruction(self, address: int) -> Instruction | None:
        if address not in self._instructions:
            with contextlib.suppress(ElfError, x86_64.UndecodableError):
                code = self._binary.elf.bytes_at(address, _CHUNK_BYTES + 16)
                for each in x86_64.decode(code, address):
                    if each.address >= address + _CHUNK_BYTES or each.address in self._instructions:
                        break
                    self._instructions[each.address] = each
        return self._instructions.get(address)

    def _successors(self, instruction: Instruction) -> list[int]:
        following = instruction.address + instruction.size
        # All of a switch's cases have the same frame, and as a rule one comes next.
        goes_on = instruction.flow in (Flow.NEXT, Flow.BRANCH) or self._is_switch(instruction)
        if instruction.callee is not None and goes_on:
            goes_on = not self._never_returns(instruction.callee)
        # A call that does not return, or the padding after it, may run into another function.
        if (
            goes_on
            and instruction.text.startswith(_LAST_IN_A_FUNCTION)
            and self._binary.symbols.starting_at(following)
        ):
            goes_on = False
        successors = [following] if goes_on else []
        if instruction.target is not None:
            successors.append(instruction.target)
        return successors

    def _is_switch(self, instruction: Instruction) -> bool:
        if instruction.flow != Flow.JUMP_TO_REGISTER:
            return instruction.flow == Flow.JUMP_THROUGH_TABLE
        # Position-independent code adds the table's address to an offset from it just before.
        before = (self._instructions.get(instruction.address - size) for size in range(1, 32))
        return any(
            each and each.text.startswith(f"add {instruction.register}, r") for each in before
        )

    def _is_end(self, instruction: Instruction) -> bool:
        if instruction.flow == Flow.RETURN:
            return True
        # A tail call, through a pointer or into a function that has unwind data.
        is_indirect = instruction.flow == Flow.JUMP_THROUGH_POINTER
        target = instruction.target if instruction.flow == Flow.JUMP else None
        table = self._binary.unwind_table
        return is_indirect or bool(
            target and table.entry_at(target) and not table.has_frame_at(target)
        )

    def _analyse(self, start: int) -> None:
        """Follows the code from `start` to its returns, and derives the frames from those."""
        sources: dict[int, list[Instruction]] = defaultdict(list)
        reached, seen = [start], {start}
        solved: deque[int] = deque()
        for address in reached:
            if self._frames.get(address):
                solved.append(address)
            elif len(seen) < _MAX_INSTRUCTIONS and (instruction := self._instruction(address)):
                if self._is_end(instruction):
                    self._frames[address] = _RETURNING
                    solved.append(address)
                    continue
                for successor in self._successors(instruction):
                    sources[successor].append(instruction)
                    if successor not in seen:
                        seen.add(successor)
                        reached.append(successor)
        while solved:
            after = self._frames[address := solved.popleft()]
            for source in sources.pop(address, ()):
                frame = (
                    after and not self._frames.get(source.address) and _before(source.text, after)
                )
                if frame and 0 < frame.offset < 1 << 30:
                    self._frames[source.address] = frame
                    # What follows a call may be another function, so such paths count last.
                    (solved.append if source.text.startswith("call") else solved.appendleft)(
                        source.address
                    )
        for address in seen:
            self._frames.setdefault(address, None)

    def frame_at(self, pc: int) -> Frame | None:
        """Returns the frame at `pc`, an instruction that is yet to run, as at a return address."""
        if pc not in self._frames:
            self._analyse(pc)
        return self._frames[pc]

    def frames_in(self, start: int, end: int) -> dict[int, Frame]:
        """A whole function's frames, by the addresses that walkers look up."""
        self.frame_at(start)
        frames, address = {}, start
        while address < end and (instruction := self._instruction(address)):
            if frame := self._frames.get(address):
                frames[address] = frame
                if instruction.text.startswith("call"):
                    frames[address + instruction.size - 1] = frame
            address += instruction.size
        return frames
