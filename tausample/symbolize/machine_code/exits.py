"""Finds a function's entry and exits, which uprobes can time without touching a return address."""

import re
from dataclasses import dataclass

from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.elf import demangle, plt
from tausample.symbolize.elf.file import ElfError
from tausample.symbolize.machine_code import x86_64
from tausample.symbolize.machine_code.x86_64 import Flow, Instruction

_MAX_PARTS = 16
_LARGEST_DEAD_END = 1024
_KNOWN_DEAD_ENDS = re.compile(
    r"abort|_?_?exit|_Exit|pthread_exit|__assert_fail|__stack_chk_fail|\w*longjmp(_chk)?"
    r"|_Unwind_Resume|__cxa_(re)?throw\w*|_ZSt\d+(__throw_|terminate)\w+"
    r"|_gfortran_(stop_|error_stop_|runtime_error|os_error)\w*"
)


@dataclass(frozen=True)
class Boundaries:
    """The instructions at which a function's calls begin and end."""

    entry: int
    loops_to_entry: bool  # the entry instruction also runs without a call
    exits: list[tuple[Instruction, Function]]  # each with the part that it lies in


def _own_part(binary: Binary, function: Function, jump: Instruction) -> Function | None:
    """Returns the cold or split part that a jump leads to, or None if it leaves the function."""
    part = binary.function_at(jump.target or 0)
    if part is None:
        return None
    if part.symbol and function.symbol and demangle.is_fragment(part.symbol):
        names = {demangle.without_clone_suffix(name) for name in (part.symbol, function.symbol)}
        if len(names) == 1:
            return part
    # A tail call needs an empty frame.
    return part if binary.unwind_table.has_frame_at(jump.address) else None


def never_returns(binary: Binary, address: int) -> bool:
    """Returns whether the name or the code of the function at an address shows it cannot return."""
    function = binary.function_at(address)
    if function is None or function.start != address:
        return False
    if _KNOWN_DEAD_ENDS.fullmatch((function.symbol or "").removesuffix(plt.SUFFIX)):
        return True
    try:
        is_small = function.end - function.start <= _LARGEST_DEAD_END
        return is_small and not find_boundaries(binary, function).exits
    except (ElfError, x86_64.UndecodableError):
        return False


def find_boundaries(binary: Binary, function: Function) -> Boundaries:
    """Returns a function's entry and exits, in all its parts.

    Raises UndecodableError rather than risk a probe in the middle of an instruction.
    """
    parts, exits, targets = [function], [], set()
    for part in parts:
        code = binary.elf.bytes_at(part.start, part.end - part.start)
        for instruction in x86_64.decode(code, part.start):
            flow, target = instruction.flow, instruction.target
            if target is None:
                is_indirect = flow in (Flow.JUMP_TO_REGISTER, Flow.JUMP_THROUGH_POINTER)
                if flow == Flow.RETURN or (
                    is_indirect and not binary.unwind_table.has_frame_at(instruction.address)
                ):
                    exits.append((instruction, part))
            elif any(known.start <= target < known.end for known in parts):
                targets.add(target)
            elif len(parts) < _MAX_PARTS and (own := _own_part(binary, function, instruction)):
                parts.append(own)
            elif flow == Flow.JUMP or instruction.condition is not None:
                exits.append((instruction, part))

    entry, pad = function.start, x86_64.LANDING_PAD
    # The kernel single-steps endbr64, but emulates the push that usually follows it.
    if function.end > entry + len(pad) and binary.elf.bytes_at(entry, len(pad)) == pad:
        entry += len(pad)
    return Boundaries(entry, bool(targets & {function.start, entry}), exits)
