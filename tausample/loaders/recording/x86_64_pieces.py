"""Gives a recording's pieces of x86-64 code their decoder."""

import functools

from tausample.instructions import Instruction
from tausample.pieces import Holder, Piece, Processor, Run
from tausample.profile.sampled_code import Decoded, HotPiece
from tausample.symbolize.machine_code import x86_64, x86_64_cores, x86_64_operations


def _instructions(runs: tuple[Run, ...], has_frame_pointer: bool) -> list[Instruction]:
    try:
        decoded = (x86_64_operations.decode(code, at, has_frame_pointer) for at, code in runs)
        return [each for run in decoded for each in run]
    except x86_64.UndecodableError:
        return []


@functools.lru_cache(1024)
def _decode(piece: Piece, processor: Processor) -> Decoded:
    has_frame_pointer = x86_64_operations.keeps_frame_pointer(piece.entry)
    instructions = _instructions(piece.runs, has_frame_pointer)
    return Decoded(
        instructions=instructions,
        copies=[_instructions(runs, has_frame_pointer) for runs in piece.copies],
        is_for_baseline=x86_64_operations.is_for_baseline(instructions),
        core=x86_64_cores.core_of(processor),
    )


def hot_piece(module: str, piece: Piece, processor: Processor, holder: Holder) -> HotPiece:
    keeps_frame_pointer = x86_64_operations.keeps_frame_pointer(piece.entry)
    return HotPiece(module, piece, processor, holder, keeps_frame_pointer, _decode)


def load_decoder() -> None:
    """Loads the disassembler now, for a caller that has time to spare."""
    x86_64.disassembler()
