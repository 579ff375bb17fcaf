"""Decodes x86-64 machine code as far as control flow goes."""

import enum
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

LANDING_PAD = b"\xf3\x0f\x1e\xfa"  # endbr64
BREAKPOINT = 0xCC  # int3
_BATCH_BYTES = 1024
DIRECT_CALL_BYTES, _DIRECT_CALL = 5, b"\xe8"
# In the order of the condition codes.
_CONDITIONAL_JUMPS = (
    "jo", "jno", "jb", "jae", "je", "jne", "jbe", "ja",
    "js", "jns", "jp", "jnp", "jl", "jge", "jle", "jg",
)  # fmt: skip
_COUNTING_JUMPS = ("jrcxz", "jecxz", "loop", "loope", "loopne")
_TRAPS = ("ud2", "hlt", "int3")
_VECTOR_PREFIX_BYTES = {0xC5: 2, 0xC4: 3, 0x62: 4}
_VECTOR_IMMEDIATES = {0x70, 0x71, 0x72, 0x73, 0xC2, 0xC4, 0xC5, 0xC6}
_VZEROUPPER = 0x77
# push, nop, and relative jumps and calls: arch/x86/kernel/uprobes.c
_EMULATED = re.compile(rb"\x41?[\x50-\x57]|[\x70-\x7f\x90\xe8\xe9\xeb]|\x0f[\x80-\x8f]")


class Flow(enum.Enum):
    """Where control goes after an instruction."""

    NEXT = enum.auto()
    RETURN = enum.auto()
    JUMP = enum.auto()
    BRANCH = enum.auto()  # a conditional jump
    JUMP_TO_REGISTER = enum.auto()
    JUMP_THROUGH_POINTER = enum.auto()
    JUMP_THROUGH_TABLE = enum.auto()
    TRAP = enum.auto()


class Instruction(NamedTuple):
    """A decoded instruction. `target` is that of a direct jump, and `callee` of a direct call."""

    address: int
    size: int
    flow: Flow = Flow.NEXT
    target: int | None = None
    condition: int | None = None
    register: str | None = None
    callee: int | None = None
    is_padding: bool = False
    text: str = ""  # in Intel's syntax; empty for a vector instruction


class UndecodableError(Exception):
    """Some bytes are no sequence of known instructions."""

    pass


@functools.cache
def disassembler() -> Any:
    import capstone

    return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


def direct_callee(code: bytes, address: int) -> int | None:
    """Returns what the bytes at an address call, if they are a direct call and nothing more."""
    if len(code) != DIRECT_CALL_BYTES or not code.startswith(_DIRECT_CALL):
        return None
    return address + len(code) + int.from_bytes(code[1:], "little", signed=True)


def is_stepped(code: bytes) -> bool:
    """Whether a probe here makes the kernel run the instruction, which takes a second trap."""
    return not _EMULATED.match(code)


def _vector_size(code: bytes, at: int) -> int | None:
    """The size of a VEX or EVEX instruction. Capstone lacks some and misjudges others."""
    prefix = _VECTOR_PREFIX_BYTES.get(code[at])
    if prefix is None:
        return None
    head = code[at : at + 8].ljust(8, b"\0")
    opcode_map = 1 if prefix == 2 else head[1] & 7
    opcode, mode, base = head[prefix], head[prefix + 1] >> 6, head[prefix + 1] & 7
    if opcode_map == 1 and opcode == _VZEROUPPER:
        return prefix + 1
    has_index = mode != 3 and base == 4
    if has_index:
        base = head[prefix + 2] & 7
    offset = 1 if mode == 1 else 4 if mode == 2 or (mode == 0 and base == 5) else 0
    has_immediate = opcode_map == 3 or (opcode_map == 1 and opcode in _VECTOR_IMMEDIATES)
    return prefix + 2 + has_index + offset + has_immediate


def _classify(address: int, size: int, mnemonic: str, operand: str) -> Instruction:
    if not mnemonic:
        return Instruction(address, size)
    name = mnemonic.rpartition(" ")[2]  # after bnd, notrack or repz
    made = functools.partial(Instruction, address, size, text=f"{name} {operand}".rstrip())
    if name == "ret":
        return made(Flow.RETURN)
    if name in _TRAPS:
        return made(Flow.TRAP)
    if name in _CONDITIONAL_JUMPS:
        return made(Flow.BRANCH, int(operand, 0), _CONDITIONAL_JUMPS.index(name))
    if name in _COUNTING_JUMPS:
        return made(Flow.BRANCH, int(operand, 0))
    if name == "call" and operand[0].isdigit():
        return made(callee=int(operand, 0))
    if name != "jmp":
        return made(is_padding=name == "nop" or (name, operand) == ("xchg", "ax, ax"))
    if operand[0].isdigit():
        return made(Flow.JUMP, int(operand, 0))
    if "[" not in operand:
        return made(Flow.JUMP_TO_REGISTER, register=operand)
    # An index with no base register is how a switch looks outside position-independent code.
    is_switch = "*8" in operand.partition("[")[2].partition("+")[0]
    return made(Flow.JUMP_THROUGH_TABLE if is_switch else Flow.JUMP_THROUGH_POINTER)


def disassemble(code: bytes, address: int) -> Iterator[tuple[int, int, str, str]]:
    """Yields each instruction's address, size, mnemonic and operand. A vector one has no text."""
    at = 0
    while at < len(code):
        batch_start = at
        if size := _vector_size(code, at):
            yield address + at, size, "", ""
            at += size
            continue
        for each in disassembler().disasm_lite(code[at : at + _BATCH_BYTES], address + at):
            if code[at] not in _VECTOR_PREFIX_BYTES:
                yield each
            elif _vector_size(code, at) == each[1]:
                yield each[0], each[1], "", ""
            else:
                break
            at += each[1]
        if at == batch_start:
            raise UndecodableError(f"unknown instruction at {address + at:#x}")
    if at != len(code):
        raise UndecodableError(f"an instruction runs past {address + len(code):#x}")


def decode(code: bytes, address: int) -> Iterator[Instruction]:
    """Yields the instructions of `code`. Raises UndecodableError unless they fill it exactly."""
    return itertools.starmap(_classify, disassemble(code, address))


@functools.cache
def _may_steer(mnemonic: str) -> bool:
    return mnemonic.rpartition(" ")[2].startswith(("j", "loop", "call", "ret", *_TRAPS))


def decode_control_flow(code: bytes, address: int) -> list[Instruction]:
    """`decode` without the instructions in the midst of straight code, which are most."""
    found = list(disassemble(code, address))
    steering = {at: _classify(*each) for at, each in enumerate(found) if _may_steer(each[2])}
    targets = {each.target for each in steering.values()}
    starts = [at for at, each in enumerate(found) if each[0] in targets]
    kept = {0, len(found) - 1, *steering, *(at + 1 for at in steering)}
    kept.update(starts, (at - 1 for at in starts))
    return [steering.get(at) or _classify(*found[at]) for at in sorted(kept - {-1, len(found)})]
