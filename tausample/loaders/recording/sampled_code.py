"""Finds the loops and the piece of machine code of each sample, and joins the files' results."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.loaders.recording import nodes, x86_64_pieces
from tausample.profile.sampled_code import KEYS, NO_PIECE, HotPiece, SampledCode
from tausample.profile.tree import ROOT, Site, Tree
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.text.printable import encodable


def _pieces(file: CollectorFile) -> Iterator[tuple[int, HotPiece]]:
    """Yields each piece after its module, unless its architecture is unknown."""
    if not (file.hot_code and file.header and file.header.architecture == "x86_64"):
        return
    last = file.hot_code[-1]
    holder = last.processor.holder_of(last.data_bytes)
    for module, piece in (each for stored in file.hot_code for each in stored.pieces):
        if module in file.modules:
            path = encodable(file.modules[module].path)
            yield module, x86_64_pieces.hot_piece(path, piece, last.processor, holder)


class _Places:
    """The places of one file's stacks."""

    def __init__(self, file: CollectorFile) -> None:
        self._file, self.nests, self.pieces = file, Tree(), list[HotPiece]()
        self._nest_of_stack = {0: ROOT}
        self._loops = functools.cache(self._find_loops)
        self._nest_within = functools.cache(self._add_loops)
        self._piece_at = functools.cache(self._find_piece)
        self._runs: dict[int, list[tuple[int, int, int]]] = defaultdict(list)  # start, end, piece
        for module, piece in _pieces(file):
            number = len(self.pieces)
            self._runs[module] += ((at, at + len(code), number) for at, code in piece.code.runs)
            self.pieces.append(piece)
        for runs in self._runs.values():
            runs.sort()

    def _find_loops(self, frame: int) -> tuple[Site, ...]:
        if not any(scope.kind == "loop" for scope in self._file.names.get(frame, ())):
            return ()
        sites = nodes.frame_sites(self._file, frame, with_loops=True)
        return tuple(site for site in sites if site.group == Group.LOOP)

    def _add_loops(self, nest: int, frame: int) -> int:
        for loop in self._loops(frame):
            nest = self.nests.child(nest, loop)
        return nest

    def _nest(self, stack: int) -> int:
        known, unseen = self._nest_of_stack, []
        while stack not in known:
            caller, frame = self._file.stacks.get(stack, (0, 0))
            unseen.append((stack, frame))
            stack = caller if caller < stack else 0
        nest = known[stack]
        for stack, frame in reversed(unseen):
            nest = known[stack] = self._nest_within(nest, frame) if self._loops(frame) else nest
        return nest

    def _find_piece(self, frame: int) -> tuple[bool, int, int]:
        module, address, _, kind = self._file.frames.get(frame, schema.NO_FRAME)
        if kind != schema.FrameKind.NATIVE:
            return False, NO_PIECE, 0
        runs, is_in_loop = self._runs.get(module, []), bool(self._loops(frame))
        count = bisect.bisect_left(runs, (address + 1,))
        if count and address < runs[count - 1][1]:
            return is_in_loop, runs[count - 1][2], address
        return is_in_loop, NO_PIECE, 0

    def of(self, stack: int) -> tuple[int, bool, int, int]:
        """Returns the nest, is_own, piece and address of a stack's samples."""
        return self._nest(stack), *self._piece_at(self._file.stacks.get(stack, (0, 0))[1])


def of_file(file: CollectorFile, samples: Table, sampled_nodes: Array) -> SampledCode:
    """Returns the places of a file's rows of samples, whose nodes are `sampled_nodes`."""
    columns = {name: samples[name].astype(np.int64) for name in ("stack", "count", "time")}
    sums, places = (
        tables.sum_by(columns | {"node": sampled_nodes}, ["node", "stack"]),
        _Places(file),
    )
    found = np.array(list(map(places.of, sums.pop("stack").tolist())), np.int64).reshape(-1, 4)
    table = tables.sum_by(sums | dict(zip(KEYS[1:], found.T, strict=True)), KEYS)
    return SampledCode(table, places.nests, places.pieces)


class Joiner:
    """Adds up the places of a recording's files."""

    def __init__(self) -> None:
        self._nests = Tree()
        self._pieces: dict[HotPiece, int] = {}
        self._places = [SampledCode().places]

    def add(self, code: SampledCode) -> None:
        """Takes in one file's places, whose nodes are already those of the whole recording."""
        pieces = [self._pieces.setdefault(each, len(self._pieces)) for each in code.pieces]
        renumbered = {
            "nest": self._nests.graft(code.nests)[code.places["nest"]],
            "piece": np.array([*pieces, NO_PIECE])[code.places["piece"]],
        }
        self._places.append(code.places | renumbered)
        if sum(map(tables.length, self._places[1:])) > 4 * tables.length(self._places[0]):
            self._places = [self._sum()]

    def _sum(self) -> Table:
        return tables.sum_by(tables.concatenate(self._places), KEYS)

    def result(self) -> SampledCode:
        return SampledCode(self._sum(), self._nests, list(self._pieces))
