"""The mix of scalar, vector, memory and other instructions that hot code has run."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tausample.analysis.code.samples import SampledPiece
from tausample.instructions import FLOATING, Instruction, Kind


class Mix(NamedTuple):
    """Shares that add up to 1. Arithmetic on an operand in memory counts as two instructions."""

    scalar: float  # floating-point arithmetic on single numbers
    vector: float  # arithmetic on vectors, of integers too
    memory: float  # loads and stores
    other: float  # integers, branches, copies and shuffles


def is_scalar_arithmetic(instruction: Instruction) -> bool:
    return instruction.kind in FLOATING and not instruction.vector_bytes


def is_vector_arithmetic(instruction: Instruction) -> bool:
    is_arithmetic = instruction.kind in FLOATING or instruction.kind == Kind.PACKED_INTEGER
    return is_arithmetic and instruction.vector_bytes > 0


def _counts(instructions: Iterable[Instruction]) -> list[int]:
    scalar = vector = memory = other = 0
    for each in instructions:
        accesses = bool(each.load) + bool(each.store) + (each.kind == Kind.STACK)
        memory += accesses
        if is_scalar_arithmetic(each):
            scalar += 1
        elif is_vector_arithmetic(each):
            vector += 1
        elif not (accesses and each.kind in (Kind.MOVE, Kind.STACK)):
            other += 1
    return [scalar, vector, memory, other]


def of_pieces(pieces: Sequence[SampledPiece]) -> Mix | None:
    """Returns the mix of the basic blocks, each weighted by its time; None if none is known.

    A sample lands just after a slow instruction, so single instructions' samples would mislead.
    """
    total = np.zeros(len(Mix._fields))
    for piece in pieces:
        for block in piece.blocks:
            if time := sum(piece.times[each.address] for each in block):
                counts = np.array(_counts(block))
                total += time * counts / counts.sum()
    return Mix(*(total / total.sum()).tolist()) if total.any() else None


def widest_vector(pieces: Sequence[SampledPiece]) -> int:
    """Returns the bytes of the widest vector in the arithmetic of the blocks that have samples."""
    run = (each for p in pieces for block in p.blocks if p.count_in(block) for each in block)
    return max((each.vector_bytes for each in run if is_vector_arithmetic(each)), default=0)


def widest_element(piece: SampledPiece) -> int:
    """Returns the bytes of the largest floating-point numbers that a piece computes with."""
    arithmetic = (each for each in piece.decoded.instructions if each.kind in FLOATING)
    return max((each.element_bytes for each in arithmetic), default=0)
