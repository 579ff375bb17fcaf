"""Tells how some code was built, from its DW_AT_producer and from the shape of its instructions."""

import enum
import functools
import re
from dataclasses import dataclass

from tausample.analysis.code.samples import Block, SampledPiece
from tausample.instructions import FLAGS, Instruction, Kind, Memory

_LEVEL = re.compile(r"-O(\d*|s|z|g|fast)")
# Unoptimised code keeps every variable in the stack frame, and so needs few registers.
_LEAST_FRAME_SHARE = 0.2  # of its instructions, which reach into the frame
_LEAST_VARIABLES, _LEAST_RELOADS = 3, 2  # in a loop
_MOST_REGISTERS = 11  # for integers, and again for floating-point numbers
_MOST_BLOCKS_WITH_INPUTS = 0.25


class Family(enum.Enum):
    """The compilers whose flags differ."""

    GNU = enum.auto()
    LLVM = enum.auto()
    INTEL = enum.auto()
    UNKNOWN = enum.auto()  # there is no debug information
    OTHER = enum.auto()  # an assembler, or the compiler of another language


_FAMILIES = {
    Family.INTEL: re.compile(r".*Intel\(R\)"),
    Family.GNU: re.compile(r"GNU (C|Fortran|GIMPLE)"),
    Family.LLVM: re.compile(r"(?!.*(rustc|[Ss]wift|zig)).*\b([cf]lang|F90 Flang)\b"),
}


@dataclass(frozen=True)
class Build:
    """The compiler of some code, and its flags as far as it has recorded them."""

    family: Family
    compiler: str = ""
    flags: tuple[str, ...] = ()

    @property
    def level(self) -> str | None:
        """What follows the -O that counts, or None if that is not known.

        After link-time optimisation the flags are the link's, while each function keeps its own.
        """
        levels = [found[1] or "1" for flag in self.flags if (found := _LEVEL.fullmatch(flag))]
        if "GIMPLE" in self.compiler:
            return None
        # gcc always records some flags, if it records any. Other compilers have other defaults.
        return levels[-1] if levels else "0" if self.flags and self.family == Family.GNU else None

    @property
    def architecture_flag(self) -> str | None:
        return next((flag for flag in reversed(self.flags) if flag.startswith("-march=")), None)

    @property
    def native_flag(self) -> str:
        """The flag that builds for the processor on which the compiler runs."""
        return "-xHost" if self.family == Family.INTEL else "-march=native"


@functools.cache
def of_producer(producer: str | None) -> Build:
    if not producer:
        return Build(Family.UNKNOWN)
    compiler, dash, flags = producer.partition(" -")
    family = next((each for each, form in _FAMILIES.items() if form.match(compiler)), Family.OTHER)
    return Build(family, compiler, tuple((dash + flags).split()))


def _frame_places(instruction: Instruction) -> list[int]:
    operands = instruction.load, instruction.store
    return [each.offset for each in operands if each and each.is_local]


def frame_share(piece: SampledPiece) -> float:
    """Returns the share of a piece's instructions that load from or store to its stack frame."""
    instructions = piece.decoded.instructions
    return sum(bool(_frame_places(each)) for each in instructions) / max(len(instructions), 1)


def _registers_read(instruction: Instruction) -> set[str]:
    if instruction.kind in (Kind.CALL, Kind.RETURN):
        return set()
    found = {each for each in instruction.sources if isinstance(each, str)}
    for each in (*instruction.sources, instruction.target):
        if isinstance(each, Memory) and not each.is_local:
            found.update(filter(None, (each.base, each.indexer)))
    return found - {FLAGS}


def _inputs(block: Block) -> set[str]:
    """Returns the registers that a block reads before it, or a call in it, has written them."""
    found, written = set[str](), set[object]()
    for each in block:
        found |= _registers_read(each) - written
        written.update(each.sources if each.kind == Kind.CALL else (), [each.target])
    return found


def _reloads(block: Block) -> int:
    """Counts the loads of what the block has just loaded from its frame, or stored there."""
    count, seen = 0, set[int]()
    for each in block:
        if each.kind == Kind.CALL:
            seen.clear()
        count += bool(each.load and each.load.is_local and each.load.offset in seen)
        seen.update(_frame_places(each))
    return count


def _keeps_variables_in_registers(piece: SampledPiece) -> bool:
    """Whether many of a piece's blocks take what it has computed from registers.

    Even at -O0, gfortran holds the bounds of a loop in registers, which the loop only reads.
    """
    instructions = piece.decoded.instructions
    operands = (each for one in instructions for each in (one.load, one.store) if each)
    frame = {each.base for each in operands if each.is_local}
    written = {each.target for each in instructions} - frame
    # A function's first block gets the arguments, and one arm of `?:` passes its result on.
    blocks = piece.blocks if piece.piece.code.is_loop else piece.blocks[1:]
    with_inputs = sum(bool(_inputs(block) & written) for block in blocks)
    return with_inputs > _MOST_BLOCKS_WITH_INPUTS * len(blocks)


def _reloads_needlessly(piece: SampledPiece) -> bool:
    """Whether code loads its variables again and again, although registers are free."""
    instructions, is_loop = piece.decoded.instructions, piece.piece.code.is_loop
    places = {place for each in instructions for place in _frame_places(each)}
    written = [each for each in instructions if isinstance(each.target, str)]
    floating = {each.target for each in written if each.element_bytes or each.vector_bytes}
    integer = {each.target for each in written} - floating
    return (
        len(places) >= (_LEAST_VARIABLES if is_loop else 1)
        and sum(map(_reloads, piece.blocks)) >= (_LEAST_RELOADS if is_loop else 1)
        and max(len(floating), len(integer)) <= _MOST_REGISTERS
    )


def is_unoptimised(piece: SampledPiece) -> bool:
    """Whether a piece was built at -O0. Its shape must agree, since a pragma can set the level."""
    build = of_producer(piece.piece.code.producer)
    if build.family == Family.OTHER or build.level not in ("0", None):
        return False
    if not piece.piece.keeps_frame_pointer or frame_share(piece) < _LEAST_FRAME_SHARE:
        return False
    if build.level == "0":
        return not (piece.piece.code.is_loop and _keeps_variables_in_registers(piece))
    return _reloads_needlessly(piece) and not _keeps_variables_in_registers(piece)
