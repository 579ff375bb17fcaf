"""Recovers a function's loop nests from its machine code.

A loop is a strongly connected part of the control flow graph. Taking away the edges into its
entries leaves its inner loops; unlike dominators, that also copes with several entries.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tausample.symbolize.x86_64 import Flow, Instruction

Graph = dict[int, list[int]]
_MAX_DEPTH = 16
_MOST_EDGES = 8
_MOST_SWITCH_EDGES = 10_000  # an interpreter or a generated dispatcher has millions
_SWITCHES = (Flow.JUMP_TO_REGISTER, Flow.JUMP_THROUGH_TABLE)


@dataclass(frozen=True, eq=False)
class Loop:
    head: int
    block_ends: list[int]  # the address of the last instruction of each of its blocks
    inner: list["Loop"] = field(default_factory=list)
    deciders: list[int] = field(default_factory=list)  # its jumps that go round again or leave


def _components(graph: Graph) -> Iterator[set[int]]:
    """Kosaraju's algorithm. Yields only the components that hold a cycle."""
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
    """Going on past a call that does not return would close loops that are none."""
    targets = {each.target for each in instructions}
    for each, following in zip(instructions, [*instructions[1:], instructions[-1]], strict=True):
        may_end_here = following.is_padding or following.address in targets
        is_dead_end = may_end_here and each.callee is not None and never_returns(each.callee)
        yield each._replace(flow=Flow.TRAP) if is_dead_end else each


def may_loop_around(instructions: Sequence[Instruction], addresses: Sequence[int]) -> bool:
    """A loop through an address needs a jump from there or beyond, to there or before."""
    in_order, first = sorted(addresses), instructions[0].address
    for each in instructions:
        target = first if each.flow in _SWITCHES else each.target
        if target is not None and first <= target <= each.address:
            at = bisect.bisect_left(in_order, target)
            if at < len(in_order) and in_order[at] < each.address + each.size:
                return True
    return False


class LoopNests:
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
            loop = Loop(min(entries or blocks), [self._last[b].address for b in sorted(blocks)])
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
        """Whether it is a conditional jump back, whose other way leads on in the outer loop."""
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

    def around(self, address: int) -> list[Loop]:
        """Outermost first."""
        return self._nests.get(self._block(address), [])
