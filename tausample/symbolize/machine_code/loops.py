"""Recovers a function's loop nests from its machine code.

A loop is a strongly connected part of the control flow graph. Taking away the edges into its
entries leaves its inner loops; unlike dominators, that also copes with several entries.
"""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tausample.symbolize.machine_code.x86_64 import Flow, Instruction

Graph = dict[int, list[int]]
Spans = list[tuple[int, int]]  # the start and end of each range of addresses
_MAX_DEPTH = 16
_MOST_EDGES = 8
_MOST_SWITCH_EDGES = 10_000  # an interpreter or a generated dispatcher has millions
_SWITCHES = (Flow.JUMP_TO_REGISTER, Flow.JUMP_THROUGH_TABLE)


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop in a function's control flow graph. `head` is the address of its first entry."""

    head: int
    inner: list["Loop"] = field(default_factory=list)
    deciders: list[int] = field(default_factory=list)  # its jumps that go round again or leave


@dataclass(frozen=True)
class LoopNests:
    """The loops of one function, and which of them hold each address."""

    starts: list[int]  # the addresses at which that changes, in order
    nests: list[list[Loop]]  # for each of them, outermost first

    def around(self, address: int) -> list[Loop]:
        """Returns the loops that hold an address, outermost first."""
        count = bisect.bisect_right(self.starts, address)
        return self.nests[count - 1] if count else []

    def spans(self, start: int, end: int) -> dict[Loop | None, Spans]:
        """Divides the function, which has this start and end, by the innermost loop."""
        bounds = itertools.pairwise([start, *self.starts, end])
        found: dict[Loop | None, Spans] = {}
        for (first, last), nest in zip(bounds, [[], *self.nests], strict=True):
            if first < last:
                found.setdefault(nest[-1] if nest else None, []).append((first, last))
        return found


def _components(graph: Graph) -> Iterator[set[int]]:
    """Yields the strongly connected components that hold a cycle, by Kosaraju's algorithm."""
    finished, seen = [], set()
    for root in graph:
        path = [] if root in seen else [(root, iter(graph[root]))]
        seen.add(root)
        while path:
            node = next((each for each in path[-1][1] if each not in seen), None)
            if node is None:
                finished.append(path.pop()[0])
            else:
                seen.add(node)
                path.append((node, iter(graph[node])))
    sources = _reversed(graph)
    for root in reversed(finished):
        members = [root] if root in seen else []
        seen.discard(root)
        for member in members:
            members += (new := seen.intersection(sources[member]))
            seen -= new
        if len(members) > 1 or (members and root in graph[root]):
            yield set(members)


def _reversed(graph: Graph) -> Graph:
    sources: Graph = {node: [] for node in graph}
    for node, targets in graph.items():
        for target in targets:
            sources[target].append(node)
    return sources


def _with_dead_ends(
    instructions: Sequence[Instruction], never_returns: Callable[[int], bool]
) -> Iterator[Instruction]:
    """Yields the instructions, with each call that does not return marked as a trap.

    Going on past such a call would close loops that do not exist.
    """
    targets = {each.target for each in instructions}
    for each, following in zip(instructions, [*instructions[1:], instructions[-1]], strict=True):
        may_end_here = following.is_padding or following.address in targets
        is_dead_end = may_end_here and each.callee is not None and never_returns(each.callee)
        yield each._replace(flow=Flow.TRAP) if is_dead_end else each


def _jumps_back(instructions: Sequence[Instruction]) -> bool:
    """A quick test of whether a function may have a loop."""
    first = instructions[0].address
    return any(
        each.flow in _SWITCHES or (each.target is not None and first <= each.target <= each.address)
        for each in instructions
    )


class _Search:
    """One function's control flow graph, and the search for its loops."""

    def __init__(
        self, instructions: Sequence[Instruction], never_returns: Callable[[int], bool]
    ) -> None:
        instructions = list(_with_dead_ends(instructions, never_returns))
        addresses = {instruction.address for instruction in instructions}
        starts = {instructions[0].address}
        for each in instructions:
            if each.flow != Flow.NEXT:
                starts |= {each.address + each.size, each.target or 0}
        self._starts = sorted(starts & addresses)
        self._last = {self._block(each.address): each for each in instructions}
        self._graph = self._control_flow(addresses)
        self._sources = _reversed(self._graph)
        self._nests: dict[int, list[Loop]] = {}
        self._find(self._graph, [])

    def _block(self, address: int) -> int:
        return self._starts[bisect.bisect_right(self._starts, address) - 1]

    def _control_flow(self, addresses: set[int]) -> Graph:
        graph: Graph = {}
        for block, last in self._last.items():
            following = last.address + last.size if last.flow in (Flow.NEXT, Flow.BRANCH) else None
            graph[block] = [each for each in (following, last.target) if each in addresses and each]
        # A switch's table is not read: its cases are the blocks that nothing else leads to.
        reached = {self._starts[0]}.union(*graph.values())
        cases = [block for block in graph if block not in reached]
        switches = [block for block, last in self._last.items() if last.flow in _SWITCHES]
        if len(switches) * len(cases) <= _MOST_SWITCH_EDGES:
            graph |= dict.fromkeys(switches, cases)
        return graph

    def _find(self, graph: Graph, outer: list[Loop]) -> None:
        for blocks in _components(graph):
            entries = {block for block in blocks if self._is_entered_at(block, blocks)}
            loop = Loop(min(entries or blocks))
            nest = [*outer, loop]
            self._nests.update(dict.fromkeys(blocks, nest))
            if outer:
                outer[-1].inner.append(loop)
            inside = {b: [t for t in graph[b] if t in blocks] for b in sorted(blocks)}
            closing = self._closing_edges(inside, entries or {min(blocks)})
            if len(nest) < _MAX_DEPTH:
                self._find(
                    {b: [t for t in inside[b] if (b, t) not in closing] for b in inside}, nest
                )
            deciding = [b for b in inside if self._decides(b, blocks, {at for at, _ in closing})]
            own = [block for block in deciding if self._nests[block] is nest] or deciding
            loop.deciders.extend(self._last[block].address for block in own)

    def _closing_edges(self, inside: Graph, entries: set[int]) -> set[tuple[int, int]]:
        """The edges that make a loop go round. Without them its inner loops are left.

        A loop is often entered at the head of an inner one, whose own edge must then stay.
        """
        edges = {
            (block, target) for block in inside for target in inside[block] if target in entries
        }
        if 1 < len(edges) <= _MOST_EDGES:
            sources = _reversed(inside)
            inner = {edge for edge in edges if self._closes_inner_loop(edge, inside, sources)}
            edges = edges - inner or edges
        return edges

    def _closes_inner_loop(self, edge: tuple[int, int], inside: Graph, sources: Graph) -> bool:
        """Returns whether an edge is a conditional jump back whose other way stays in the loop."""
        latch, head = edge
        body, reached = {head}, [latch]
        for block in reached:
            if block not in body:
                body.add(block)
                reached += sources[block]
        return self._last[latch].flow == Flow.BRANCH and not body.issuperset(inside[latch])

    def _is_entered_at(self, block: int, blocks: set[int]) -> bool:
        # The padding in front of an aligned block falls into it, but never runs.
        outside = (source for source in self._sources[block] if source not in blocks)
        return block == self._starts[0] or any(
            self._sources[source] or source == self._starts[0] for source in outside
        )

    def _decides(self, block: int, blocks: set[int], latches: set[int]) -> bool:
        last = self._last[block]
        leaves = last.flow == Flow.BRANCH and not blocks.issuperset(self._graph[block])
        return leaves or (last.flow != Flow.NEXT and block in latches)

    def result(self) -> LoopNests:
        found = LoopNests([], [])
        for block in self._starts:
            if (nest := self._nests.get(block, [])) != found.around(block):
                found.starts.append(block)
                found.nests.append(nest)
        return found


def find(instructions: Sequence[Instruction], never_returns: Callable[[int], bool]) -> LoopNests:
    """Returns the loops of the function that has these instructions."""
    if not _jumps_back(instructions):
        return LoopNests([], [])
    return _Search(instructions, never_returns).result()
