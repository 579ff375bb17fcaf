"""Machine instructions and a processor core's costs, in terms that suit any architecture."""

import enum
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

FLAGS = "flags"  # the register that a comparison writes and a branch reads


class Kind(enum.Enum):
    """What an instruction does, apart from reaching memory."""

    MOVE = enum.auto()  # a copy, load or store
    LINEAR = enum.auto()  # a sum of integers, each times a constant
    INTEGER = enum.auto()  # any other simple operation on integers, or a comparison of them
    INTEGER_MULTIPLY = enum.auto()
    INTEGER_DIVIDE = enum.auto()
    ADD = enum.auto()  # of floating-point numbers, as are the next seven
    MULTIPLY = enum.auto()
    FUSED = enum.auto()  # the product of the first two sources, plus the third
    DIVIDE = enum.auto()
    ROOT = enum.auto()
    EXTREME = enum.auto()  # a minimum or maximum
    COMPARE = enum.auto()
    CONVERT = enum.auto()  # or round
    PACKED_INTEGER = enum.auto()
    PERMUTE = enum.auto()  # a shuffle, blend or logical operation in vector registers
    BRANCH = enum.auto()  # a conditional jump
    JUMP = enum.auto()
    CALL = enum.auto()
    RETURN = enum.auto()
    STACK = enum.auto()  # a push or pop
    NOTHING = enum.auto()
    UNKNOWN = enum.auto()


FLOATING = frozenset(
    {Kind.ADD, Kind.MULTIPLY, Kind.FUSED, Kind.DIVIDE, Kind.ROOT}
    | {Kind.EXTREME, Kind.COMPARE, Kind.CONVERT}
)
ENDS_A_BLOCK = frozenset({Kind.BRANCH, Kind.JUMP, Kind.RETURN})


class Memory(NamedTuple):
    """An operand of `size` bytes at the address base + indexer * scale + offset."""

    base: str | None
    indexer: str | None
    scale: int
    offset: int
    size: int
    is_local: bool  # a fixed place in the function's stack frame


# A string names a whole register, and an integer is a constant.
Operand: TypeAlias = Memory | str | int


class Instruction(NamedTuple):
    """A decoded instruction. What it both reads and writes is a source as well as the target."""

    address: int
    size: int
    text: str
    kind: Kind
    sources: tuple[Operand, ...] = ()
    target: Memory | str | None = None
    factors: tuple[int, ...] = ()  # for Kind.LINEAR, that of each source
    sets_flags: bool = False  # as well as its target
    vector_bytes: int = 0  # 0 unless it works on all of a vector register
    element_bytes: int = 0  # of a floating-point number; 0 for work in integer registers
    has_vector_form: bool = True
    destination: int | None = None  # of a direct jump, branch or call

    @property
    def load(self) -> Memory | None:
        return next((each for each in self.sources if isinstance(each, Memory)), None)

    @property
    def store(self) -> Memory | None:
        return self.target if isinstance(self.target, Memory) else None


class Cost(NamedTuple):
    """What one operation takes, in cycles."""

    unit: str  # the group of execution units that does it
    busy: float  # for so long that whole group can do nothing else
    latency: float


class Core(NamedTuple):
    """What a processor core can do. It stands for a family, and so is right only roughly."""

    width: float  # instructions in a cycle
    scheduler_size: int  # the floating-point operations that can wait for their operands
    costs: Mapping[Kind, Cost]  # for numbers of 8 bytes
    # The cycles of an integer's load or store, and of that of a vector register.
    load: tuple[float, float]
    store: tuple[float, float]
    forwarding: tuple[float, float]  # from a store to a load of the same place
    divider_bytes: int  # a wider vector is divided in several turns
    vector_bytes: int  # of the vectors that a compiler uses when it builds for this core
    baseline_bytes: int  # of those that it uses by default
    can_fuse: bool  # it multiplies and adds in one instruction
    # In bytes a cycle. A core gets its share of what memory gives a group of cores, within limits.
    cache_bandwidth: float  # from the cache that cores share
    memory_bandwidth: tuple[float, float]  # for a core alone, and on a full node
    shared_bandwidth: float
