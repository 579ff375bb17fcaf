"""Where in loops and in machine code each node's samples were taken."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tausample.columns.tables import Array, Table
from tausample.instructions import Core, Instruction
from tausample.pieces import Holder, Piece, Processor
from tausample.profile.tree import Tree

KEYS = ("node", "nest", "is_own", "piece", "address")
NO_PIECE = -1


class Decoded(NamedTuple):
    """The instructions of a piece, and the core that ran them."""

    instructions: list[Instruction]  # none if the bytes are no instructions
    copies: list[list[Instruction]]
    is_for_baseline: bool  # it uses no extension of its architecture's vector instructions
    core: Core


class HotPiece(NamedTuple):
    """A piece of machine code, with where it is from and where it ran."""

    module: str
    code: Piece
    processor: Processor
    holder: Holder
    keeps_frame_pointer: bool
    # The loader's, since it depends on the architecture. It is called only where that is needed.
    decoder: Callable[[Piece, Processor], Decoded]

    def decode(self) -> Decoded:
        return self.decoder(self.code, self.processor)


def _no_places() -> Table:
    return {name: np.zeros(0, np.int64) for name in (*KEYS, "count", "time")}


@dataclass(frozen=True)
class SampledCode:
    """The places of all samples, summed over the threads and the run, so it does not grow by rank.

    A selection changes the time of a node, which is then shared among its places in proportion.
    """

    # The columns are KEYS, count and time. `nest` is the node in `nests` of all the loops around
    # the samples, callers' included. `is_own` says that no call lies between the innermost of
    # those and the samples. `piece` indexes `pieces`, or is NO_PIECE with an `address` of 0.
    places: Table = field(default_factory=_no_places)
    nests: Tree = field(default_factory=Tree)
    pieces: list[HotPiece] = field(default_factory=list)

    def moved(self, new_nodes: Array) -> "SampledCode":
        return replace(self, places=self.places | {"node": new_nodes[self.places["node"]]})
