"""The hot pieces of machine code, with the samples that a selection leaves them."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.instructions import ENDS_A_BLOCK, Instruction
from tausample.profile.measurements import Measurements
from tausample.profile.sampled_code import NO_PIECE, Decoded, HotPiece
from tausample.profile.tree import Site

Block = list[Instruction]  # they run one after another, all or none


def selected_places(data: Measurements, node_times: Array) -> Table:
    """Returns `data.code.places` with their shares of the nodes' selected times.

    The column `share` is each one's share of its node. Places with no time left are dropped.
    """
    places = data.code.places
    whole = np.bincount(places["node"], places["time"], len(node_times))
    share = places["time"] / np.maximum(whole[places["node"]], 1)
    selected = places | {"share": share, "time": share * node_times[places["node"]]}
    return tables.take(selected, selected["time"] > 0)


@dataclass(frozen=True, eq=False)
class SampledPiece:
    """A hot piece and its samples."""

    data: Measurements
    piece: HotPiece
    places: Table  # its rows of `selected_places`

    @functools.cached_property
    def time(self) -> float:
        """The nanoseconds of all selected threads."""
        return float(self.places["time"].sum())

    def _by_address(self, column: str) -> Counter[int]:
        sums = tables.sum_by({key: self.places[key] for key in ("address", column)}, ["address"])
        return Counter(dict(zip(sums["address"].tolist(), sums[column].tolist(), strict=True)))

    @functools.cached_property
    def times(self) -> Counter[int]:
        return self._by_address("time")

    @functools.cached_property
    def counts(self) -> Counter[int]:
        """The samples at each address, in the whole run."""
        return self._by_address("count")

    @functools.cached_property
    def hottest_node(self) -> int:
        return int(np.bincount(self.places["node"], self.places["time"]).argmax())

    @property
    def loop(self) -> Site | None:
        """The label of the loop that this is, unless it is a function's other code."""
        hottest = self.places["time"].argmax()
        is_own = self.piece.code.is_loop and self.places["is_own"][hottest]
        return self.data.code.nests.sites[self.places["nest"][hottest]] if is_own else None

    @functools.cached_property
    def decoded(self) -> Decoded:
        return self.piece.decode()

    @functools.cached_property
    def blocks(self) -> list[Block]:
        return list(blocks_of(self.decoded.instructions))

    def count_in(self, block: Block) -> int:
        return sum(self.counts[each.address] for each in block)


def blocks_of(instructions: list[Instruction]) -> Iterator[Block]:
    """Yields the basic blocks."""
    destinations, block = {each.destination for each in instructions}, Block()
    for each in instructions:
        if block:
            last = block[-1]
            adjoins = last.address + last.size == each.address
            if last.kind in ENDS_A_BLOCK or each.address in destinations or not adjoins:
                yield block
                block = []
        block.append(each)
    if block:
        yield block


def sampled_pieces(data: Measurements, places: Table) -> list[SampledPiece]:
    """Returns the pieces that have some of these selected places, the hottest first."""
    in_pieces = tables.take(places, places["piece"] != NO_PIECE)
    in_pieces, starts = tables.grouped(in_pieces, ["piece"])
    found = [
        SampledPiece(data, data.code.pieces[own["piece"][0]], own)
        for rows in np.split(np.arange(tables.length(in_pieces)), starts)[1:]
        for own in [tables.take(in_pieces, rows)]
    ]
    return sorted(found, key=lambda each: -each.time)
