"""Finds the function that a return address skips, because that function ended in a jump."""

from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.elf.file import ElfError
from tausample.symbolize.machine_code import exits, x86_64
from tausample.symbolize.machine_code.x86_64 import Flow


def called_before(binary: Binary, return_address: int) -> Function | None:
    """Returns the binary's own function that the instruction before an address calls directly."""
    start, text = return_address - x86_64.DIRECT_CALL_BYTES, binary.elf.section(".text")
    try:
        callee = x86_64.direct_callee(binary.elf.bytes_at(start, x86_64.DIRECT_CALL_BYTES), start)
    except ElfError:
        return None
    if callee is None or text is None or not 0 <= callee - text.address < text.size:
        return None
    function = binary.function_at(callee)
    return function if function and function.start == callee else None


def place_in(binary: Binary, function: Function) -> int:
    """Returns the address of a function's tail call, or its entry unless it has exactly one."""
    try:
        found = exits.find_boundaries(binary, function).exits
    except (ElfError, x86_64.UndecodableError):
        return function.start
    jumps = [instruction.address for instruction, _ in found if instruction.flow != Flow.RETURN]
    return jumps[0] if len(jumps) == 1 else function.start
