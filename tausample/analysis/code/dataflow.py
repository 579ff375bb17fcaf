"""Follows the values through one pass of some instructions, as an optimising compiler would.

Copies vanish, equal computations become one value, and sums of integers are kept as linear forms.
In a loop that shows what never changes, what advances in steps, and what each turn takes from the
one before.
"""

import enum
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tausample.instructions import FLAGS, Instruction, Kind, Memory, Operand

# A register, a place in the stack frame, or other memory by its address.
Location: TypeAlias = "str | tuple[str | None, int] | Value"
_WITHOUT_RESULT = (Kind.NOTHING, Kind.STACK, Kind.JUMP, Kind.BRANCH, Kind.RETURN)
_CONSTANT = "constant"


class Change(enum.IntEnum):
    """How a value changes from one turn of a loop to the next."""

    NEVER = 0
    IN_STEPS = 1  # of equal size
    FREELY = 2


@dataclass(eq=False)
class Value:
    """The result of an operation, a linear form, or what a location held at the start."""

    kind: Kind  # Kind.MOVE for what a location held
    operands: tuple["Value", ...] = ()
    instruction: Instruction | None = None  # the first that computed or loaded it
    location: "Location | None" = None
    factors: tuple[int, ...] = ()  # of a linear form's operands
    constant: int = 0
    change: Change = Change.NEVER
    step: int | None = None  # for Change.IN_STEPS, unless it is known only at run time
    users: list["Value"] = field(default_factory=list)

    @property
    def is_load(self) -> bool:
        return isinstance(self.location, Value)

    @property
    def terms(self) -> dict["Value", int]:
        """As a linear form, without its constant."""
        if self.kind == Kind.LINEAR:
            return dict(zip(self.operands, self.factors, strict=True))
        return {self: 1}


class Access(NamedTuple):
    """A load or store outside the stack frame."""

    address: Value
    value: Value
    size: int
    instruction: Instruction


def _wrapped(number: int) -> int:
    """Returns a number as a signed register of 64 bits holds it."""
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


class Dataflow:
    """The values of instructions that run one after another, and again if `is_loop`."""

    def __init__(self, instructions: Sequence[Instruction], *, is_loop: bool) -> None:
        self.values: list[Value] = []  # each after its operands
        self.loads: list[Access] = []
        self.stores: list[Access] = []
        self.conditions: list[tuple[Value, Instruction]] = []  # of the branches
        self.variables: dict[Location, Value] = {}  # what each location holds at the end
        self._known: dict[Hashable, Value] = {}
        self._numbers: dict[Value, int] = {}
        self._at_start: dict[Location, Value] = {}
        self._written_since_call: set[str] = set()
        for instruction in instructions:
            self._run(instruction)
        # What a turn finds in each location that it changes, and what it leaves there.
        self.carried = {
            start: self.variables[location]
            for location, start in self._at_start.items()
            if is_loop and self.variables.get(location, start) is not start
        }
        self._find_changes(is_loop)

    def _add(self, key: Hashable, value: Value) -> Value:
        if key not in self._known:
            self._known[key], self._numbers[value] = value, len(self.values)
            self.values.append(value)
            for operand in value.operands:
                operand.users.append(value)
        return self._known[key]

    def _linear(self, parts: Iterable[tuple[Value, int]], constant: int = 0) -> Value:
        terms: dict[Value, int] = {}
        for value, factor in parts:
            constant = _wrapped(constant + factor * value.constant)
            for term, inner in value.terms.items():
                terms[term] = _wrapped(terms.get(term, 0) + factor * inner)
        operands = tuple(sorted((t for t in terms if terms[t]), key=self._numbers.__getitem__))
        factors = tuple(terms[each] for each in operands)
        if factors == (1,) and not constant:
            return operands[0]
        value = Value(Kind.LINEAR, operands, factors=factors, constant=constant)
        return self._add((_CONSTANT, operands, factors, constant), value)

    def _location(self, operand: Memory | str, instruction: Instruction) -> Location:
        if isinstance(operand, str):
            return operand
        if operand.is_local:
            return operand.base, operand.offset
        parts = [(operand.base, 1), (operand.indexer, operand.scale)]
        present = [(self._read(name, instruction), factor) for name, factor in parts if name]
        return self._linear(present, operand.offset)

    def _read(self, operand: Operand, instruction: Instruction) -> Value:
        if isinstance(operand, int):
            return self._linear((), operand)
        location = self._location(operand, instruction)
        if location in self.variables:
            return self.variables[location]
        if location not in self._at_start:
            address = (location,) if isinstance(location, Value) else ()
            value = self._add(("start", location), Value(Kind.MOVE, address, instruction, location))
            self._at_start[location] = value
            if address and isinstance(operand, Memory):
                self.loads.append(Access(address[0], value, operand.size, instruction))
        return self._at_start[location]

    def _result(self, instruction: Instruction) -> Value:
        sources = [self._read(each, instruction) for each in instruction.sources]
        if instruction.kind == Kind.MOVE and sources:
            return sources[0]
        if instruction.kind == Kind.LINEAR:
            return self._linear(zip(sources, instruction.factors, strict=True))
        if instruction.kind == Kind.INTEGER_MULTIPLY and len(sources) == 2:
            for one, other in (sources, reversed(sources)):
                if not one.terms:
                    return self._linear([(other, one.constant)])
        name = instruction.text.partition(" ")[0]
        key = instruction.address if instruction.kind == Kind.UNKNOWN else (name, *sources)
        return self._add(key, Value(instruction.kind, tuple(sources), instruction))

    def _call(self, instruction: Instruction) -> None:
        """A call takes the arguments that were set for it, and may leave anything in them."""
        registers = [each for each in instruction.sources if isinstance(each, str)]
        given = (self.variables[each] for each in registers if each in self._written_since_call)
        result = self._add(instruction.address, Value(Kind.CALL, tuple(given), instruction))
        self.variables |= dict.fromkeys(registers, result)
        if isinstance(instruction.target, str):
            self.variables[instruction.target] = result
        self._written_since_call.clear()

    def _run(self, instruction: Instruction) -> None:
        target = instruction.target
        if instruction.kind == Kind.CALL:
            self._call(instruction)
        elif instruction.kind == Kind.BRANCH:
            self.conditions.append((self._read(FLAGS, instruction), instruction))
        elif instruction.kind not in _WITHOUT_RESULT:
            result = self._result(instruction)
            if instruction.sets_flags:
                self.variables[FLAGS] = result
            if target is not None:
                location = self._location(target, instruction)
                self.variables[location] = result
                if isinstance(target, str):
                    self._written_since_call.add(target)
                elif isinstance(location, Value):
                    self.stores.append(Access(location, result, target.size, instruction))

    def _find_changes(self, is_loop: bool) -> None:
        if not is_loop:
            for value in self.values:
                value.change = Change.FREELY if value.terms else Change.NEVER
            return
        for start in self.carried:
            start.change = Change.FREELY
        self._propagate()
        for start, end in self.carried.items():
            rest = end.terms
            is_counter = rest.pop(start, 0) == 1 and not any(each.change for each in rest)
            if is_counter and not any(each.change for each in start.operands):
                start.change, start.step = Change.IN_STEPS, None if rest else end.constant
        self._propagate()

    def _propagate(self) -> None:
        """Derives each value's change from its operands'."""
        for value in self.values:
            changing = [each for each in value.operands if each.change]
            if value in self.carried:
                continue
            in_steps = changing and all(each.change == Change.IN_STEPS for each in changing)
            if value.kind == Kind.LINEAR and in_steps:
                terms = value.terms
                steps = [each.step * terms[each] for each in changing if each.step is not None]
                value.change = Change.IN_STEPS
                value.step = sum(steps) if len(steps) == len(changing) else None
            elif value.kind == Kind.INTEGER_MULTIPLY and in_steps and len(changing) == 1:
                value.change = Change.IN_STEPS
            elif changing or value.kind in (Kind.CALL, Kind.UNKNOWN):
                value.change = Change.FREELY

    def is_counted(self, condition: Value) -> bool:
        """Whether a branch's condition depends on nothing but counters and constants."""
        if condition.kind == Kind.INTEGER:
            return all(each.change != Change.FREELY for each in condition.operands)
        return condition.change != Change.FREELY

    def through_memory(self) -> list[tuple[Value, Value, int]]:
        """Returns each load of what an earlier turn stored, that value, and the turns between."""
        found = []
        stores: dict[Hashable, list[Access]] = {}
        for store in self.stores:
            stores.setdefault(frozenset(store.address.terms.items()), []).append(store)
        for load in self.loads:
            step = load.address.step
            for store in stores.get(frozenset(load.address.terms.items()), ()) if step else ():
                turns, rest = divmod(store.address.constant - load.address.constant, step or 1)
                if turns > 0 and not rest:
                    found.append((load.value, store.value, turns))
        return found

    def dependents(self, start: Value) -> list[Value]:
        """Returns the values that are computed from one, each after its operands."""
        found, to_visit = set[Value](), [start]
        while to_visit:
            new = set(to_visit.pop().users) - found
            found |= new
            to_visit += new
        return sorted(found, key=self._numbers.__getitem__)
