"""Deferred unwinding: finishes stack-copy samples, and gives BPF the tables that it lacked.

Each list of mappings that BPF is given has a number, its generation. A generation is sound for an
address space as long as none of the addresses in it has changed its meaning.
"""

import time
from collections.abc import Callable, Iterable

import numpy as np

from tausample.backend.events import StackCopySample
from tausample.backend.unwind_maps import UnwindMaps, WalkableMapping
from tausample.catalog import binaries
from tausample.recording.schema import End, ModuleKind
from tausample.sampler.processes import address_space
from tausample.sampler.processes.address_space import AddressSpace, Mapping
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.samples.generations import Generations
from tausample.sampler.sources.samples.heuristic_rules import HeuristicRules
from tausample.symbolize.unwind import native
from tausample.symbolize.unwind.batch_walker import BatchWalker, live_thread
from tausample.symbolize.unwind.native import GUESSED, RegionState
from tausample.symbolize.unwind.table import frame_pointer_table
from tausample.symbolize.unwind.walker import Walked, Walker

# BPF gets no table for a mapping that has replaced another within this time. Where libraries keep
# reusing an address, its copy would always be stale.
_SETTLING = 200_000_000


def _table_base(mapping: Mapping) -> int | None:
    """Returns the run-time address that a mapping's unwind table counts from, if it has one."""
    file = mapping.file
    if file.kind == ModuleKind.GENERATED:
        return mapping.start
    if file.table is None or file.binary is None:
        return None
    bias = file.binary.elf.load_bias(mapping.start, mapping.end, mapping.offset)
    return None if bias is None else (bias + file.table.base) % (1 << 64)


def _region(mapping: Mapping) -> tuple[int, ...]:
    """Returns a mapping as a row of native.REGION."""
    file, span = mapping.file, (mapping.start, mapping.end, mapping.offset)
    no_table = 0, 0, 0, 0
    if file.fd is None:
        return (*span, *no_table, -1, RegionState.ANONYMOUS, *no_table)
    if file.table is None and not file.problem:
        return (*span, *no_table, file.fd, RegionState.UNREAD, *no_table)
    if (table := file.table) is None or (base := _table_base(mapping)) is None:
        return (*span, *no_table, file.fd, RegionState.READ, *no_table)
    return (
        *span,
        base,
        table.rows.ctypes.data,
        table.rules.ctypes.data,
        len(table.rows),
        file.fd,
        RegionState.READ,
        file.loaded_table.first_row if file.loaded_table else 0,
        table.entry_starts.ctypes.data,
        len(table.entry_starts),
        (base - table.base) % (1 << 64),
    )


def _own_address(mapping: Mapping, address: int) -> int:
    binary = mapping.file.binary
    return (binary.elf.address_of(address - mapping.start + mapping.offset) or 0) if binary else 0


class Code:
    """An address space as the walker sees it."""

    def __init__(
        self,
        space: AddressSpace,
        read_table: Callable[[MappedFile], None],
        heuristics: HeuristicRules,
    ) -> None:
        if space.regions is None:
            space.regions = np.array(list(map(_region, space.mappings)), native.REGION)
        self.regions = space.regions
        self._mappings, self._read_table, self._heuristics = space.mappings, read_table, heuristics

    def read_table(self, region: int) -> None:
        self._read_table(self._mappings[region].file)
        self.regions[region] = _region(self._mappings[region])

    def derive_rule(self, region: int, pc: int) -> bytes | None:
        mapping = self._mappings[region]
        return self._heuristics.derive(mapping.file, _own_address(mapping, pc))


class Unwinding:
    """Walks stack copies. A file's table is read only when a walk needs it; most never are."""

    def __init__(self, maps: UnwindMaps | None, batch_walker: BatchWalker | None = None) -> None:
        """Tables and confirmed heuristic rules go to BPF's `maps`, or else to `batch_walker`."""
        self._maps, self._tables = maps, maps or batch_walker
        self._walker, self._batch_walker = Walker(), batch_walker
        self._heuristics = HeuristicRules(self._tables)
        self._has_new_tables = False
        self._generations = Generations()
        self._published: dict[int, tuple[int, list[Mapping]]] = {}
        by_frame_pointer = frame_pointer_table()
        self._generated_table = maps and maps.load(by_frame_pointer.rows, by_frame_pointer.rules)

    def finish(self, space: AddressSpace, sample: StackCopySample) -> tuple[list[int], End]:
        """Returns a sample's run-time addresses, innermost first, and why the walk ended."""
        frames, end, hints, _ = self._walker.walk(
            sample.cursor, sample.stack, sample.stack_is_cut, self.code_of(space), sample.frames
        )
        self._teach(space, hints)
        sound = self.sound_depth(space, sample.generation, sample.frames)
        return (frames, End(end)) if sound is None else (frames[:sound], End.STALE)

    def walk_copy(
        self,
        space: AddressSpace,
        copy: native.Copy,
        stack: bytes,
        interpreter: native.InterpreterCode | None = None,
    ) -> Walked:
        """Walks one of the perf backend's copies, with every heuristic."""
        walked = self._walker.walk(
            bytes(copy.cursor),
            stack,
            stack_is_cut=True,  # the kernel also stops copying at a page that was never touched
            code=self.code_of(space),
            frames=[],
            live_tid=live_thread(copy),
            asked_size=copy.asked_size,
            interpreter=interpreter,
        )
        if interpreter is not None and self._batch_walker:
            self._batch_walker.log_loops(self._walker.last_walk, walked.end, copy)
        self._teach(space, walked.hints)
        return walked

    def code_of(self, space: AddressSpace) -> Code:
        return Code(space, self._read_table, self._heuristics)

    def _teach(self, space: AddressSpace, hints: list[tuple[int, bytes]]) -> None:
        for address, rule in hints:
            if mapping := address_space.find(space.mappings, address):
                self._heuristics.teach(mapping.file, _own_address(mapping, address), rule)

    def _read_table(self, file: MappedFile) -> None:
        if file.table is not None:
            return
        if file.binary is None or file.was_overwritten:
            file.problem = file.problem or binaries.OVERWRITTEN_IN_USE()
            return
        file.table = file.binary.unwind_table
        if self._tables:
            file.loaded_table = self._tables.load(file.table.rows, file.table.rules)
            self._has_new_tables = True

    def sound_depth(self, space: AddressSpace, generation: int, frames: list[int]) -> int | None:
        """Returns how many frames are right if BPF used a replaced library's table; else None."""
        if generation in space.sound_generations:
            return None
        used = self._generations.mappings_of(generation)
        for depth, frame in enumerate(frames, 1):
            then = address_space.find(used, frame & ~GUESSED)
            now = address_space.find(space.mappings, frame & ~GUESSED)
            if then is None or now is None or then.contents != now.contents:
                return depth
        return None

    def publish(self, changed: Iterable[Process], everyone: Iterable[Process]) -> None:
        """Gives BPF the mappings of changed processes, or of all if there are new tables.

        Ranks run the same code, so a table that one has needed goes to all that map its file.
        """
        for process in everyone if self._has_new_tables else changed:
            self._publish(process)
        self._has_new_tables = False

    def _publish(self, process: Process) -> None:
        if self._maps is None or process.image is None or not process.live_threads:
            return
        walkable, used, settled = [], [], time.monotonic_ns() - _SETTLING
        for mapping in process.space.mappings:
            is_generated = mapping.file.kind == ModuleKind.GENERATED
            table = self._generated_table if is_generated else mapping.file.loaded_table
            is_settled = process.space.replaced_at.get(mapping.start, 0) < settled
            if table and is_settled and (base := _table_base(mapping)) is not None:
                walkable.append(WalkableMapping(mapping.start, mapping.end, base, table))
                used.append(mapping)
        generation, published = self._published.get(process.image, (0, None))
        if used != published:
            generation = self._generations.add(process.image, used)
            self._published[process.image] = generation, used
            self._maps.publish(process.image, generation, walkable)
        process.space.sound_generations.add(generation)

    def drop(self, image: int) -> None:
        """Removes from BPF the mappings of a program that has exited or called exec."""
        if self._published.pop(image, None) and self._maps:
            self._maps.drop(image)
            self._generations.retire(image, now=time.monotonic_ns())
