"""Hot machine code as a recording keeps it, so that no report needs the binaries."""

import enum
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from msgspec import Meta

MOST_BYTES = 16 << 10  # in one piece
Address = Annotated[int, Meta(ge=0, lt=1 << 62)]
Code = Annotated[bytes, Meta(max_length=MOST_BYTES)]
Run: TypeAlias = tuple[Address, Code]  # adjoining instructions, with the address of the first
Runs = Annotated[tuple[Run, ...], Meta(min_length=1)]


@dataclass(frozen=True, kw_only=True)
class Piece:
    """The code of one loop without its inner loops, or of one function without its loops."""

    runs: Runs  # in the order of their addresses
    entry: Code  # the first bytes of the function
    is_loop: bool = False
    has_inner_loops: bool = False
    outer: Address | None = None  # the `address` of the piece around a loop
    # The other loops that the compiler made of the same source loop, such as a vectorised one.
    copies: tuple[Runs, ...] = ()
    producer: str | None = None  # the compiler and its flags, if the debug information has them

    @property
    def address(self) -> int:
        """The address of the first instruction, by which a piece is known in its module."""
        return self.runs[0][0]

    @property
    def size(self) -> int:
        return sum(len(code) for _, code in self.runs)


class Holder(enum.Enum):
    """The nearest store that has room for all of a process's data."""

    OWN_CACHE = enum.auto()  # the first two levels, which each core has to itself
    SHARED_CACHE = enum.auto()
    MEMORY = enum.auto()


@dataclass(frozen=True)
class Processor:
    """The processor that ran some code, in the words of /proc/cpuinfo."""

    vendor: str = ""
    features: tuple[str, ...] = ()  # those of its extensions that compilers vectorise with
    caches: tuple[int, ...] = ()  # one CPU's share of each level, in bytes

    def holder_of(self, data_bytes: int | None) -> Holder:
        """Returns where so much data can stay. An unknown amount is taken to be large."""
        if data_bytes is None or not self.caches or data_bytes > max(self.caches):
            return Holder.MEMORY
        return Holder.OWN_CACHE if data_bytes <= max(self.caches[:2]) else Holder.SHARED_CACHE
