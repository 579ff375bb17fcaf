"""Decodes x86-64 machine code into what each instruction does, from its text in Intel's syntax."""

import functools
import re
from collections.abc import Iterator

from tausample.instructions import FLAGS, Instruction, Kind, Memory, Operand
from tausample.symbolize.machine_code import x86_64

# push rbp, and either encoding of mov rbp, rsp.
_FRAME_SETUPS = (b"\x55\x48\x89\xe5", b"\x55\x48\x8b\xec")
_SIZES = {
    **{"byte": 1, "word": 2, "dword": 4, "qword": 8, "tbyte": 10, "xword": 10},
    **{"xmmword": 16, "ymmword": 32, "zmmword": 64},
}
_VECTOR_BYTES = {"xmm": 16, "ymm": 32, "zmm": 64}
_WHOLE_REGISTERS = {
    **{
        part: f"r{letter}x"
        for letter in "abcd"
        for part in (f"e{letter}x", f"{letter}x", f"{letter}l", f"{letter}h")
    },
    **{
        part: f"r{name}"
        for name in ("si", "di", "bp", "sp")
        for part in (f"e{name}", name, f"{name}l")
    },
    **{f"r{number}{size}": f"r{number}" for number in range(8, 16) for size in "dwb"},
    **{f"{size}{number}": f"v{number}" for number in range(32) for size in _VECTOR_BYTES},
}
_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9", *(f"v{number}" for number in range(8)))
_MASK = re.compile(r" ?\{[^}]*\}")
_NUMBER = re.compile(r"-?(0x[0-9a-f]+|\d+)")
_FLOATING = re.compile(
    r"v?(?:(?P<ADD>h?add|h?sub|addsub)|(?P<MULTIPLY>mul|rcp\d*|rsqrt\d*|dp)|(?P<DIVIDE>div)"
    r"|(?P<FUSED>fn?m(?:add|sub)+(?:\d{3})?)|(?P<ROOT>sqrt)|(?P<EXTREME>min|max)"
    r"|(?P<COMPARE>u?comi|cmp[a-z_]*)|(?P<CONVERT>round|rndscale|scalef|getexp|getmant))"
    r"(?P<shape>[sp])(?P<type>[sd])"
)
_X87_ARITHMETIC = re.compile(r"fi?(add|sub|mul|div)r?p?|fsqrt")
_MOVES = re.compile(r"mov(abs|zx|sxd?)?|v?mov([sau]|nt)?[sp]?[sd]|v?mov(q|dq[au]\d*|ntdqa?)|lddqu")
_PERMUTES = re.compile(
    r"v?p?(andn?|x?or|shuf|blend|unpck|perm|broadcast|insert|extract|mov|align|gather|scatter"
    r"|maskmov|ins|ext|test|ternlog|pack)"
)
_INTEGERS = re.compile(r"andn?|x?or|not|s[ah][lr][xd]?|ro[lr]x?|bs[fr]|bswap|(tz|lz|pop)cnt|bzhi")
_NOTHING = ("nop", "endbr64", "vzeroupper", "cdqe", "cwde", "prefetch")
# The factors of the operands of integer instructions.
_SUMS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}
_STEPS = {"inc": 1, "dec": -1}
_WIDEST_SHIFT = 8


def keeps_frame_pointer(entry: bytes) -> bool:
    """Whether the function that begins with these bytes addresses its variables from rbp."""
    return entry.removeprefix(x86_64.LANDING_PAD).startswith(_FRAME_SETUPS)


def _memory(text: str, next_address: int, has_frame_pointer: bool) -> Memory:
    base = index = None
    scale, offset = 1, 0
    for term in text[text.index("[") + 1 : text.index("]")].replace(" - ", " + -").split(" + "):
        name, _, factor = term.partition("*")
        if _NUMBER.fullmatch(term):
            offset += int(term, 0)
        elif name == "rip":
            offset += next_address
        elif factor or base:
            index, scale = _WHOLE_REGISTERS.get(name, name), int(factor or 1)
        else:
            base = _WHOLE_REGISTERS.get(name, name)
    is_local = index is None and (base == "rsp" or (base == "rbp" and has_frame_pointer))
    return Memory(base, index, scale, offset, _SIZES.get(text.partition(" ")[0], 0), is_local)


def _operand(text: str, next_address: int, has_frame_pointer: bool) -> Operand:
    if "[" in text:
        return _memory(text, next_address, has_frame_pointer)
    return int(text, 0) if _NUMBER.fullmatch(text) else _WHOLE_REGISTERS.get(text, text)


def _vector_bytes(text: str) -> int:
    return max((size for name, size in _VECTOR_BYTES.items() if name in text), default=0)


def _written(bare: Instruction, operands: list[Operand], reads_target: bool) -> Instruction:
    """Fills in the usual operands: the first is the target, and the others are sources."""
    if not operands or isinstance(operands[0], int):
        return bare._replace(kind=Kind.UNKNOWN)
    return bare._replace(target=operands[0], sources=tuple(operands[0 if reads_target else 1 :]))


def _floating(bare: Instruction, match: re.Match[str], operands: list[Operand]) -> Instruction:
    name, kind = match[0], next(k for k in Kind if match.groupdict().get(k.name))
    bare = bare._replace(
        kind=kind,
        vector_bytes=_vector_bytes(bare.text) if match["shape"] == "p" else 0,
        element_bytes=8 if match["type"] == "d" else 4,
    )
    if "comi" in name:
        return bare._replace(sources=tuple(operands), target=FLAGS)
    if kind in (Kind.ROOT, Kind.CONVERT):  # any other register only fills the upper lanes
        inputs = [each for each in operands[1:] if not isinstance(each, int)]
        return _written(bare, operands[:1] + inputs[-1:], reads_target=False)
    if kind == Kind.FUSED and len(operands) == 3 and name[-5:-2].isdigit():
        sources = tuple(operands[int(digit) - 1] for digit in name[-5:-2])
        return _written(bare, operands, reads_target=True)._replace(sources=sources)
    return _written(bare, operands, reads_target=not name.startswith("v"))


def _conversion(bare: Instruction, name: str, operands: list[Operand]) -> Instruction:
    is_scalar = re.search(r"s[sd]2|2s[sd]", name)
    # Before AVX-512 there are no vectors of conversions from or to integers of 64 bits.
    is_wide = re.search(r"si2s. .*qword|\br(\d+|[a-ds][xi]|di|bp)(,|$)", bare.text)
    bare = bare._replace(
        kind=Kind.CONVERT,
        vector_bytes=0 if is_scalar else _vector_bytes(bare.text),
        element_bytes=8 if re.search("[sp]d", name) else 4,
        has_vector_form=not is_wide,
    )
    return _written(bare, operands[:1] + operands[1:][-1:], reads_target=False)


def _in_vector_registers(bare: Instruction, name: str, operands: list[Operand]) -> Instruction:
    if match := _FLOATING.fullmatch(name):
        return _floating(bare, match, operands)
    if "cvt" in name:
        return _conversion(bare, name, operands)
    if _MOVES.fullmatch(name):
        is_whole = not name.endswith(("ss", "sd", "movq", "movd"))
        size = _vector_bytes(bare.text) if is_whole else 0
        element_bytes = 4 if name.endswith(("ss", "ps", "movd")) else 8
        bare = bare._replace(kind=Kind.MOVE, vector_bytes=size, element_bytes=element_bytes)
        return _written(bare, operands[:1] + operands[1:][-1:], reads_target=False)
    if "xor" in name and len(operands) > 1 and operands[-1] == operands[-2]:
        return _written(bare._replace(kind=Kind.MOVE), [operands[0], 0], reads_target=False)
    kind = Kind.PERMUTE if _PERMUTES.match(name) else Kind.PACKED_INTEGER
    bare = bare._replace(kind=kind, vector_bytes=_vector_bytes(bare.text))
    return _written(bare, operands, reads_target=not name.startswith("v"))


def _linear(
    bare: Instruction, target: Operand, terms: list[tuple[Operand | None, int]]
) -> Instruction:
    present = [(operand, factor) for operand, factor in terms if operand is not None]
    sources = [operand for operand, _ in present]
    bare = bare._replace(kind=Kind.LINEAR, factors=tuple(factor for _, factor in present))
    return _written(bare, [target, *sources], reads_target=False)


def _integer(bare: Instruction, name: str, operands: list[Operand]) -> Instruction:
    first, last = operands[0], operands[-1]
    if _MOVES.fullmatch(name):
        return _written(bare._replace(kind=Kind.MOVE), operands, reads_target=False)
    if name == "lea" and isinstance(last, Memory):
        return _linear(bare, first, [(last.base, 1), (last.indexer, last.scale), (last.offset, 1)])
    if name in ("cmp", "test", "bt"):
        return bare._replace(kind=Kind.INTEGER, sources=tuple(operands), target=FLAGS)
    if name.startswith(("cmov", "set")):
        reads_target = name.startswith("cmov")
        return _written(bare._replace(kind=Kind.INTEGER), [*operands, FLAGS], reads_target)
    bare = bare._replace(sets_flags=True)
    if name in ("xor", "sub") and first == last:
        return _written(bare._replace(kind=Kind.MOVE), [first, 0], reads_target=False)
    if name in _SUMS:
        return _linear(bare, first, list(zip(operands, _SUMS[name], strict=False)))
    if name in _STEPS:
        return _linear(bare, first, [(first, 1), (_STEPS[name], 1)])
    if name in ("shl", "sal") and isinstance(last, int) and 0 <= last <= _WIDEST_SHIFT:
        return _linear(bare, first, [(first, 1 << last)])
    if name in ("div", "idiv", "mul", "imul") and len(operands) == 1:
        kind = Kind.INTEGER_DIVIDE if "div" in name else Kind.INTEGER_MULTIPLY
        return bare._replace(kind=kind, sources=("rax", first), target="rax")
    if name in ("imul", "mulx"):
        bare = bare._replace(kind=Kind.INTEGER_MULTIPLY)
        return _written(bare, operands, reads_target=len(operands) == 2)
    kind = Kind.INTEGER if _INTEGERS.fullmatch(name) else Kind.UNKNOWN
    return _written(bare._replace(kind=kind), operands, reads_target=len(operands) < 3)


def _steering(bare: Instruction, name: str, operands: list[Operand]) -> Instruction:
    through = tuple(each for each in operands if not isinstance(each, int))
    if name == "ret":
        return bare._replace(kind=Kind.RETURN, sources=("rax", "v0"))
    destination = operands[0] if operands and isinstance(operands[0], int) else None
    if name == "call":
        sources = through + _ARGUMENTS
        return bare._replace(kind=Kind.CALL, sources=sources, target="rax", destination=destination)
    if name == "jmp":
        return bare._replace(kind=Kind.JUMP, sources=through, destination=destination)
    return bare._replace(kind=Kind.BRANCH, sources=(FLAGS,), destination=destination)


def _meaning(bare: Instruction, mnemonic: str, operands: list[Operand]) -> Instruction:
    prefix, _, name = mnemonic.rpartition(" ")
    if name.startswith(_NOTHING) or bare.text == "xchg ax, ax":
        return bare._replace(kind=Kind.NOTHING)
    if name.startswith(("j", "loop")) or name in ("call", "ret"):
        return _steering(bare, name, operands)
    if name in ("push", "pop", "leave"):
        return bare._replace(kind=Kind.STACK)
    if name in ("cdq", "cqo"):
        return bare._replace(kind=Kind.INTEGER, sources=("rax",), target="rdx")
    if name.startswith("f"):
        kind = Kind.MULTIPLY if _X87_ARITHMETIC.fullmatch(name) else Kind.UNKNOWN
        return bare._replace(kind=kind, sources=tuple(operands), has_vector_form=False)
    if prefix or not operands:  # atomic, or repeated
        return _written(bare, operands, reads_target=True)
    if _vector_bytes(bare.text) or "cvt" in name:
        return _in_vector_registers(bare, name, operands)
    return _integer(bare, name, operands)


@functools.lru_cache(1 << 14)
def _parsed(
    mnemonic: str, operand_text: str, next_address: int, has_frame_pointer: bool
) -> Instruction:
    """Returns an instruction without its address and size."""
    bare = Instruction(0, 0, f"{mnemonic} {operand_text}".rstrip(), Kind.UNKNOWN)
    words = filter(None, _MASK.sub("", operand_text).split(", "))
    operands = [_operand(word, next_address, has_frame_pointer) for word in words]
    return _meaning(bare, mnemonic, operands)


def _vector_text(code: bytes, address: int) -> tuple[str, str]:
    """Returns a VEX or EVEX instruction's mnemonic and operands; none if capstone misjudges it."""
    for _, size, mnemonic, operands in x86_64.disassembler().disasm_lite(code, address, 1):
        if size == len(code):
            return mnemonic, operands
    return "", ""


def decode(code: bytes, address: int, has_frame_pointer: bool) -> Iterator[Instruction]:
    """Yields the instructions of `code`. Raises x86_64.UndecodableError unless they fill it."""
    for at, size, *text in x86_64.disassemble(code, address):
        own = code[at - address : at - address + size]
        mnemonic, operands = text if text[0] else _vector_text(own, at)
        if mnemonic:
            next_address = at + size if "rip" in operands else 0
            found = _parsed(mnemonic, operands, next_address, has_frame_pointer)
            yield Instruction(at, size, *found[2:])
        else:
            yield Instruction(at, size, f"(vector instruction {own.hex()})", Kind.UNKNOWN)


def is_for_baseline(instructions: list[Instruction]) -> bool:
    """Whether code keeps to SSE. With AVX, even scalar instructions have another encoding."""
    return not any(each.text.startswith(("v", "(vector")) for each in instructions)
