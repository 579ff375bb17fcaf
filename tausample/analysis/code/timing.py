"""Estimates the cycles of one pass through some code, as it is and as a compiler could make it.

A pass takes as long as the busiest part of the core needs, or as the longest chain of results that
the next pass waits for. All data is taken to be in the first cache, and all branches predicted.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from tausample.analysis.code.dataflow import Change, Dataflow, Value
from tausample.instructions import FLAGS, FLOATING, Core, Instruction, Kind, Memory, Operand

_LOAD_LATENCY = 5
_SMALL_DIVISION = 0.7  # the time for numbers of 4 bytes, against that for those of 8
# A vector that is not aligned lies in two cache lines now and then, and takes two accesses.
_CACHE_LINE_BYTES = 64
_IN_VECTOR_REGISTERS = FLOATING | {Kind.PERMUTE, Kind.PACKED_INTEGER}
_MOST_CHAINS = 64
_LARGEST_SCALE = 8  # a larger factor in a sum of integers takes a multiplication


class Shape(NamedTuple):
    """How a compiler builds a loop. The default leaves its vectors, or scalars, as they are."""

    widening: int = 1  # so many turns become one
    chain_widening: int = 1  # so many steps of a reduction become one
    vector_bytes: int = 0  # which the result works on
    fuses: bool = False  # multiplications with the additions that follow
    inlined: Container[int | None] = ()  # the addresses of the functions that are no longer called


class _Units:
    """Adds up for how long each part of a core is busy."""

    def __init__(self, core: Core) -> None:
        self._core, self._busy = core, defaultdict[str, float](float)

    def issue(self) -> None:
        self._busy["issue"] += 1 / self._core.width

    def compute(self, kind: Kind, element_bytes: int = 0, vector_bytes: int = 0) -> None:
        if cost := self._core.costs.get(kind):
            busy = cost.busy
            if kind in (Kind.DIVIDE, Kind.ROOT):
                busy *= max(vector_bytes / self._core.divider_bytes, 1)
                busy *= _SMALL_DIVISION if element_bytes == 4 else 1
            self._busy[cost.unit] += busy

    def access(self, *, is_store: bool, is_floating: bool, vector_bytes: int = 0) -> None:
        cycles = (self._core.store if is_store else self._core.load)[is_floating]
        is_wide = vector_bytes > self._core.baseline_bytes
        splits = vector_bytes / _CACHE_LINE_BYTES if is_wide else 0
        self._busy["store" if is_store else "load"] += cycles * (1 + splits)

    @property
    def cycles(self) -> float:
        return max(self._busy.values(), default=0)


def _latency(kind: Kind, core: Core) -> float:
    return core.costs[kind].latency if kind in core.costs else 0


def _operations(value: Value) -> list[Kind]:
    """Returns the operations that compute a value from its operands, one after another."""
    if value.kind != Kind.LINEAR:
        return [] if value.kind == Kind.MOVE else [value.kind]
    has_product = any(abs(factor) > _LARGEST_SCALE for factor in value.factors)
    sum_count = max(len(value.factors) - 1, 0 if has_product else 1)
    return ([Kind.INTEGER_MULTIPLY] if has_product else []) + [Kind.LINEAR] * sum_count


def _is_floating(instruction: Instruction) -> bool:
    return instruction.kind in _IN_VECTOR_REGISTERS or instruction.element_bytes > 0


def _chain_through_variables(instructions: Sequence[Instruction], core: Core) -> float:
    """Returns the cycles that a turn waits for the last one's registers and stack frame."""
    ready: dict[Operand | None, float] = defaultdict(float)

    def available(operand: Operand, instruction: Instruction) -> float:
        if not isinstance(operand, Memory):
            return ready[operand]
        if operand.is_local:
            return ready[operand] + core.forwarding[_is_floating(instruction)]
        return max(ready[operand.base], ready[operand.indexer]) + _LOAD_LATENCY

    history = []
    for _ in range(4):
        for each in instructions:
            start = max((available(source, each) for source in each.sources), default=0)
            if each.target is not None:
                is_call = each.kind == Kind.CALL
                ready[each.target] = 0 if is_call else start + _latency(each.kind, core)
                if each.sets_flags:
                    ready[FLAGS] = ready[each.target]
        history.append(dict(ready))
    return max((ready[each] - history[-2].get(each, 0) for each in ready), default=0)


def _longest_chain(flow: Dataflow, core: Core, forwarding: float) -> float:
    """Returns the cycles a turn of the longest chain of values that leads from turn to turn."""
    links = [
        (start, end, 1, 0.0) for start, end in flow.carried.items() if start.change == Change.FREELY
    ]
    links += ((load, stored, turns, forwarding) for load, stored, turns in flow.through_memory())
    longest = 0.0
    for start, end, turns, extra in links[:_MOST_CHAINS]:
        cycles = {start: extra + (forwarding if start in flow.carried and start.is_load else 0)}
        for value in flow.dependents(start):
            own = sum(_latency(kind, core) for kind in _operations(value))
            own += _LOAD_LATENCY if value.is_load else 0
            cycles[value] = own + max(cycles.get(each, 0) for each in value.operands)
        longest = max(longest, cycles.get(end, 0) / turns)
    return longest


def as_built(instructions: Sequence[Instruction], flow: Dataflow, core: Core) -> float:
    """Returns the cycles of one pass through the instructions, whose values `flow` has."""
    units = _Units(core)
    for each, following in zip(instructions, [*instructions[1:], None], strict=True):
        if not (each.target == FLAGS and following and following.kind == Kind.BRANCH):
            units.issue()  # a comparison and its branch are issued as one
            units.compute(each.kind, each.element_bytes, each.vector_bytes)
        if each.load or each.kind == Kind.STACK:
            units.access(is_store=False, is_floating=_is_floating(each))
        if each.store:
            units.access(is_store=True, is_floating=_is_floating(each))
    if not flow.carried:
        return units.cycles
    through_memory = _longest_chain(flow, core, core.forwarding[1])
    return max(units.cycles, _chain_through_variables(instructions, core), through_memory, 1)


def _needed(flow: Dataflow) -> list[Value]:
    """Returns the values that optimised code would compute or load in each pass."""
    results = (each for place, each in flow.variables.items() if not isinstance(place, Value))
    to_visit = [
        *(value for store in flow.stores for value in (store.address, store.value)),
        *(condition for condition, _ in flow.conditions if not flow.is_counted(condition)),
        *(each for each in flow.values if each.kind in (Kind.CALL, Kind.UNKNOWN)),
        *(each for each in results if not each.users),
        *flow.carried.values(),
    ]
    found: dict[Value, None] = {}
    while to_visit:
        value = to_visit.pop()
        if value not in found and value.change == Change.FREELY:
            found[value] = None
            to_visit += value.operands
    return list(found)


def _is_fused(value: Value, into: set[Value]) -> bool:
    """Whether a product becomes part of the sum that is its only use. Each sum takes one."""
    if value.kind != Kind.MULTIPLY or len(value.users) != 1:
        return False
    if (user := value.users[0]).kind != Kind.ADD or user in into:
        return False
    into.add(user)
    return True


def at_best(flow: Dataflow, core: Core, shape: Shape) -> float:
    """Returns the cycles that the work of one pass would take, if optimised into this shape."""
    units, needed, fused = _Units(core), _needed(flow), set[Value]()
    addresses = {each.address for each in (*flow.loads, *flow.stores)}
    for value in [each for each in needed if not (shape.fuses and _is_fused(each, fused))]:
        instruction = value.instruction
        if value.is_load and instruction and value not in flow.carried:
            is_floating = _is_floating(instruction)
            units.access(is_store=False, is_floating=is_floating, vector_bytes=shape.vector_bytes)
            units.issue()
        elif value.kind == Kind.CALL and instruction and instruction.destination in shape.inlined:
            continue
        elif not (value.kind == Kind.LINEAR and value in addresses):
            element_bytes = instruction.element_bytes if instruction else 0
            vector_bytes = shape.vector_bytes or (instruction.vector_bytes if instruction else 0)
            for kind in [Kind.FUSED] if value in fused else _operations(value):
                units.compute(kind, element_bytes, vector_bytes)
                units.issue()
    for store in {each.address: each for each in flow.stores}.values():
        is_floating = _is_floating(store.instruction)
        units.access(is_store=True, is_floating=is_floating, vector_bytes=shape.vector_bytes)
        units.issue()
    for _ in flow.conditions:
        units.compute(Kind.BRANCH)
        units.issue()
    if not flow.carried:
        return units.cycles
    units.issue()  # for the counter
    return max(
        max(units.cycles, 1) / shape.widening, _longest_chain(flow, core, 0) / shape.chain_widening
    )


def in_scheduler(flow: Dataflow, core: Core, *, fuses: bool) -> float:
    """Returns the cycles a turn that the scheduler allows a short loop, by Little's law.

    Each operation holds a place there until its operands are ready, so a long chain within a turn
    limits how many turns overlap. In a long loop, later operations enter late and wait less.
    """
    ready, fused, waits = defaultdict[Value, float](float), set[Value](), []
    for value in (each for each in flow.values if each.change == Change.FREELY):
        start = max((ready[each] for each in value.operands), default=0)
        if value.is_load:
            ready[value] = _LOAD_LATENCY
        elif value.kind not in FLOATING or (fuses and _is_fused(value, fused)):
            ready[value] = start
        else:
            ready[value] = start + _latency(Kind.FUSED if value in fused else value.kind, core)
            waits.append(start)
    waits += (ready[store.value] for store in flow.stores)
    return sum(waits) / core.scheduler_size if len(waits) <= core.scheduler_size else 0
