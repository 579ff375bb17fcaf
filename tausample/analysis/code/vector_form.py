"""Tells whether a compiler could run a loop in vectors, or in wider ones, and what that needs.

It says yes only for the plain kind of loop, where the gain is dependable: one that walks through
arrays element by element, with no branch on their values and no turn that waits for another.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from tausample.analysis.code import mix
from tausample.analysis.code.dataflow import Access, Change, Dataflow, Value
from tausample.analysis.code.samples import SampledPiece
from tausample.instructions import FLOATING, Instruction, Kind

_COMMUTING = ({Kind.ADD, Kind.FUSED, Kind.PERMUTE}, {Kind.MULTIPLY}, {Kind.EXTREME})
_WITHOUT_VECTORS = (Kind.CALL, Kind.RETURN, Kind.STACK, Kind.UNKNOWN, Kind.INTEGER_DIVIDE)
_LEAST_ARITHMETIC = 0.1  # of the instructions


class VectorForm(NamedTuple):
    """A loop that nothing in its instructions keeps from running in vectors."""

    instructions: list[Instruction]
    flow: Dataflow
    element_bytes: int
    elements: int  # in one turn, which is more than 1 if it is unrolled or vectorised
    has_scalar_reduction: bool  # such as a sum, whose order vectors would change
    sets_errno: bool  # it calls the C library for the root of a negative number


def _streams(accesses: list[Access]) -> dict[Hashable, list[Access]]:
    """Groups the accesses that move from turn to turn by the array that they walk through."""
    found: dict[Hashable, list[Access]] = defaultdict(list)
    for access in accesses:
        if access.address.change:
            found[frozenset(access.address.terms.items())].append(access)
    return found


def _leaves_no_gap(stream: list[Access]) -> bool:
    step = abs(stream[0].address.step or 0)
    if not 0 < step <= sum(each.size for each in stream):
        return False
    spans = (range(each.address.constant, each.address.constant + each.size) for each in stream)
    return len({offset % step for span in spans for offset in span}) == step


def bytes_moved(flow: Dataflow, *, fetches_before_storing: bool) -> int:
    """Returns the bytes of arrays that a turn brings in from a further cache, or sends there."""
    loaded, stored = _streams(flow.loads), _streams(flow.stores)
    fetched = stored | loaded if fetches_before_storing else loaded
    return sum(
        min(abs(stream[0].address.step or 0), sum(each.size for each in stream))
        for stream in (*fetched.values(), *stored.values())
    )


def _is_reduction(flow: Dataflow, start: Value) -> bool:
    """Whether a carried value only gathers results, in a way that any order would do."""
    chain = {start, *flow.dependents(start)}
    kinds = {each.kind for each in chain - {start}}
    if not any(kinds <= allowed for allowed in _COMMUTING):
        return False
    for value in chain - {start}:
        inputs = [each in chain for each in value.operands]
        if sum(inputs) != 1 or (value.kind == Kind.FUSED and not inputs[-1]):
            return False
    others = [store.value for store in flow.stores]
    others += (end for other, end in flow.carried.items() if other is not start and other.users)
    return not chain.intersection(others)


def _reductions(flow: Dataflow) -> list[Value] | None:
    """Returns the results of a loop's reductions; None if its turns depend on each other."""
    found, changing = [], [each for each in flow.carried if each.change == Change.FREELY]
    computed_from = {start: set(flow.dependents(start)) for start in changing}
    for start in changing:
        end = flow.carried[start]
        if not isinstance(start.location, str):
            return None  # it is volatile, or the compiler fears that another pointer leads there
        if end in computed_from[start]:
            if not _is_reduction(flow, start):
                return None
            found.append(end)
        elif any(end in values for values in computed_from.values()):
            return None
    return found


def _walks_plainly(flow: Dataflow) -> bool:
    """Whether a loop has no gather, scatter or stride, and loads nothing that it has stored."""
    streams = [*_streams(flow.loads).values(), *_streams(flow.stores).values()]
    stores_move = all(store.address.change for store in flow.stores)
    return stores_move and all(map(_leaves_no_gap, streams)) and not flow.through_memory()


def _elements(flow: Dataflow, instructions: list[Instruction], element_bytes: int) -> int:
    steps = [abs(each.address.step or 0) for each in (*flow.loads, *flow.stores)]
    lanes = max(each.vector_bytes for each in instructions if each.kind in FLOATING)
    return max(min(filter(None, steps), default=0), lanes, element_bytes) // element_bytes


def of_loop(piece: SampledPiece) -> VectorForm | None:
    """Returns a piece's vector form, if it is an innermost loop that has one."""
    if not piece.piece.code.is_loop or piece.piece.code.has_inner_loops:
        return None
    instructions, unused_calls = [], 0
    for block in piece.blocks:
        if any(each.kind == Kind.CALL for each in block) and not piece.count_in(block):
            unused_calls += 1
        else:
            instructions += block
    arithmetic = [each for each in instructions if each.kind in FLOATING]
    if not arithmetic or len(arithmetic) < _LEAST_ARITHMETIC * len(instructions):
        return None
    if any(each.kind in _WITHOUT_VECTORS or not each.has_vector_form for each in instructions):
        return None
    flow = Dataflow(instructions, is_loop=True)
    on_data = [condition for condition, _ in flow.conditions if not flow.is_counted(condition)]
    root_count = sum(each.kind == Kind.ROOT for each in instructions)
    guard_roots = all(each.kind == Kind.COMPARE for each in on_data)
    if not (guard_roots and len(on_data) == unused_calls <= root_count):
        return None
    changing = (each for each in flow.values if each.change == Change.FREELY)
    if any(each.kind in (Kind.INTEGER_MULTIPLY, Kind.COMPARE) for each in changing if each.users):
        return None  # the compiler has no cheap vector form of those, or of choices by flags
    reductions = _reductions(flow)
    if reductions is None or not _walks_plainly(flow):
        return None
    element_bytes = mix.widest_element(piece)
    is_scalar = (r.instruction and mix.is_scalar_arithmetic(r.instruction) for r in reductions)
    return VectorForm(
        instructions=instructions,
        flow=flow,
        element_bytes=element_bytes,
        elements=_elements(flow, instructions, element_bytes),
        has_scalar_reduction=any(is_scalar),
        sets_errno=bool(unused_calls),
    )


def fixed_turns(flow: Dataflow) -> float | None:
    """Returns about how many turns a loop makes, if it counts up to a constant."""
    for condition, _ in flow.conditions:
        if condition.kind == Kind.INTEGER and len(condition.operands) == 2:
            counter, bound = condition.operands
            if counter.step and not bound.terms and bound.constant / counter.step > 1:
                return bound.constant / counter.step
    return None
