"""Estimates the share of its time that a piece of code would save if it were built differently."""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from tausample.analysis.code import mix, timing, vector_form
from tausample.analysis.code.dataflow import Change, Dataflow
from tausample.analysis.code.samples import Block, SampledPiece
from tausample.analysis.code.timing import Shape
from tausample.analysis.code.vector_form import VectorForm
from tausample.instructions import Instruction
from tausample.pieces import Holder

# A block with no samples is taken not to run if an even spread would have given it this many.
_MISSED_SAMPLES = 4
_AFTER_A_BRANCH = 2  # instructions that get the samples of a wrong prediction
_LONGEST_INLINED = 60  # unoptimised instructions in a function that -O2 would inline
_MOST_SPEED_UP = 20  # for a function that inlining leaves no work of its own
_LEAST_ELEMENTS = 24  # in a run of a loop, for vectors to be worth their start and their remainder
_LEAST_SPEED_UP = 1.4  # by vectors; a smaller one is within the model's error


class Gain(NamedTuple):
    """The cycles of one pass through a piece, as it was built and after a cure."""

    piece: SampledPiece
    before: float
    after: float
    stalled: float = 0  # the share of its time that no compiler would change

    @property
    def share(self) -> float:
        """Of the piece's time, which the cure would save."""
        return (1 - self.stalled) * max(1 - self.after / self.before, 0) if self.before else 0

    @property
    def time(self) -> float:
        return self.share * self.piece.time


def _memory_cycles(piece: SampledPiece, flow: Dataflow, busy_cpus: float) -> float:
    """Returns the cycles that a turn's data needs to arrive.

    Samples do not tell which cache a loop runs in, so it is taken to be the smallest that holds all
    of its process's data. For a loop that works in blocks, that understates the gain.
    """
    core, holder = piece.decoded.core, piece.piece.holder
    if holder == Holder.OWN_CACHE:
        return 0
    if holder == Holder.SHARED_CACHE:
        moved = vector_form.bytes_moved(flow, fetches_before_storing=False)
        return moved / core.cache_bandwidth
    alone, on_full_node = core.memory_bandwidth
    bandwidth = min(max(core.shared_bandwidth / max(busy_cpus, 1), on_full_node), alone)
    return vector_form.bytes_moved(flow, fetches_before_storing=True) / bandwidth


def _running_blocks(piece: SampledPiece) -> list[Block]:
    density = piece.counts.total() / max(len(piece.decoded.instructions), 1)
    return [b for b in piece.blocks if piece.count_in(b) or len(b) * density < _MISSED_SAMPLES]


def _stalled_share(piece: SampledPiece, instructions: list[Instruction], flow: Dataflow) -> float:
    """Returns the share of time lost to mispredicted branches, and to chasing pointers.

    It is what the instructions after those have beyond an even share of the samples.
    """
    index = {each.address: at for at, each in enumerate(instructions)}
    suspects: set[int] = set()
    for condition, branch in flow.conditions:
        if not flow.is_counted(condition):
            for start in (index[branch.address] + 1, index.get(branch.destination or 0)):
                suspects.update(() if start is None else range(start, start + _AFTER_A_BRANCH))
    pointers = [each for each in flow.carried if each.change == Change.FREELY]
    chased = {value for pointer in pointers for value in flow.dependents(pointer)}
    suspects.update(index[e.instruction.address] + 1 for e in flow.loads if e.value in chased)
    times = [piece.times[each.address] for each in instructions]
    share = sum(times[at % len(times)] for at in suspects) / piece.time
    even = len(suspects) / len(times)
    return min(max(share - even, 0) / (1 - even), 1) if even < 1 else 0


def _by_optimising(piece: SampledPiece, inlined: Container[int | None], busy_cpus: float) -> Gain:
    instructions = [each for block in _running_blocks(piece) for each in block]
    flow, core = Dataflow(instructions, is_loop=piece.piece.code.is_loop), piece.decoded.core
    least = _memory_cycles(piece, flow, busy_cpus)
    before = max(timing.as_built(instructions, flow, core), least)
    return Gain(
        piece,
        before=before,
        after=max(
            timing.at_best(flow, core, Shape(inlined=inlined)), least, before / _MOST_SPEED_UP
        ),
        stalled=_stalled_share(piece, instructions, flow),
    )


def would_be_inlined(piece: SampledPiece) -> bool:
    """Whether an unoptimised piece is the whole of a small function."""
    code = piece.piece.code
    is_straight = not (code.is_loop or code.has_inner_loops)
    return is_straight and len(piece.decoded.instructions) <= _LONGEST_INLINED


def by_optimising(pieces: Sequence[SampledPiece], busy_cpus: float) -> list[Gain]:
    """Returns what the unoptimised pieces of one binary would gain at -O2, without vectors."""
    inlined = {piece.piece.code.address for piece in pieces if would_be_inlined(piece)}
    return [_by_optimising(piece, inlined, busy_cpus) for piece in pieces]


def _turns(piece: SampledPiece, cycles: float, others: Sequence[SampledPiece]) -> float:
    """Estimates the turns of each run of a loop, from the time of the code around it."""
    place = piece.piece.module, piece.piece.code.outer
    around = [each for each in others if (each.piece.module, each.piece.code.address) == place]
    if not around:
        return math.inf
    blocks = _running_blocks(around[0])
    outer_cycles = max(sum(map(len, blocks)) / piece.decoded.core.width, 1)
    return (piece.time / cycles) / (sum(each.time for each in around) / outer_cycles)


def by_vectors(
    piece: SampledPiece, form: VectorForm, others: Sequence[SampledPiece], busy_cpus: float
) -> Gain | None:
    """Returns what a loop would gain in its processor's widest vectors; None if that is little."""
    core, flow = piece.decoded.core, form.flow
    least = _memory_cycles(piece, flow, busy_cpus)
    waiting = timing.in_scheduler(flow, core, fuses=False)
    before = max(timing.as_built(form.instructions, flow, core), waiting, least)
    turns = min(vector_form.fixed_turns(flow) or math.inf, _turns(piece, before, others))
    widening = core.vector_bytes // (mix.widest_vector([piece]) or form.element_bytes)
    lanes = core.vector_bytes // form.element_bytes
    shape = Shape(
        widening=max(widening, 1),
        chain_widening=lanes if form.has_scalar_reduction else max(widening, 1),
        vector_bytes=core.vector_bytes,
        fuses=core.can_fuse,
    )
    waiting = timing.in_scheduler(flow, core, fuses=shape.fuses) / shape.widening
    after = max(timing.at_best(flow, core, shape), waiting, least)
    is_worth_it = turns * form.elements >= _LEAST_ELEMENTS and before >= _LEAST_SPEED_UP * after
    return Gain(piece, before, after) if is_worth_it else None
