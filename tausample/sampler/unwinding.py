"""Finishes late samples, and gives BPF the tables that they showed to be missing."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable

import numpy as np

from tausample.bpf.events import LateSample
from tausample.bpf.unwind_maps import UnwindMaps, WalkableMapping
from tausample.recording.schema import End
from tausample.sampler import address_space
from tausample.sampler.address_space import AddressSpace, Mapping
from tausample.sampler.files import MappedFile
from tausample.sampler.guesses import Guesses
from tausample.sampler.processes import Process
from tausample.symbolize.unwind import native
from tausample.symbolize.unwind.native import GUESSED, RegionState
from tausample.symbolize.unwind.table import frame_pointer_table
from tausample.symbolize.unwind.walker import Walker

# A sample names a generation that is at most moments old, or one that is still sound.
_REMEMBERED_GENERATIONS = 4096
# Where libraries take turns at an address BPF's copy would always be stale, so it gets none.
_SETTLING = 200_000_000


def _table_base(mapping: Mapping) -> int | None:
    file = mapping.file
    if file.kind == "generated":
        return mapping.start
    if file.table is None or file.binary is None:
        return None
    bias = file.binary.elf.load_bias(mapping.start, mapping.end, mapping.offset)
    return None if bias is None else (bias + file.table.base) % (1 << 64)


def _region(mapping: Mapping) -> tuple[int, ...]:
    file, place = mapping.file, (mapping.start, mapping.end, mapping.offset)
    if file.fd is None:
        return (*place, 0, 0, 0, 0, -1, RegionState.ANONYMOUS, 0)
    if file.table is None and not file.problem:
        return (*place, 0, 0, 0, 0, file.fd, RegionState.UNREAD, 0)
    if file.table is None or (base := _table_base(mapping)) is None:
        return (*place, 0, 0, 0, 0, file.fd, RegionState.READ, 0)
    rows, rules = file.table.rows, file.table.rules
    return (
        *place,
        base,
        rows.ctypes.data,
        rules.ctypes.data,
        len(rows),
        file.fd,
        RegionState.READ,
        0,
    )


def _own_address(mapping: Mapping, address: int) -> int:
    binary = mapping.file.binary
    return (binary.elf.address_of(address - mapping.start + mapping.offset) or 0) if binary else 0


class _Code:
    """An address space as the walker sees it."""

    def __init__(
        self, space: AddressSpace, read_table: Callable[[MappedFile], None], guesses: Guesses
    ) -> None:
        if space.regions is None:
            space.regions = np.array(list(map(_region, space.mappings)), native.REGION)
        self.regions = space.regions
        self._mappings, self._read_table, self._guesses = space.mappings, read_table, guesses

    def read_table(self, region: int) -> None:
        self._read_table(self._mappings[region].file)
        self.regions[region] = _region(self._mappings[region])

    def derive_rule(self, region: int, pc: int) -> bytes | None:
        mapping = self._mappings[region]
        return self._guesses.derive(mapping.file, _own_address(mapping, pc))


class Unwinding:
    """Tables are read when a walk first needs them. Most of a program's libraries never are."""

    def __init__(self, maps: UnwindMaps | None) -> None:
        self._maps = maps
        self._walker = Walker()
        self._guesses = Guesses(maps)
        self._last_generation = 0
        self._has_new_tables = False
        self._generations: OrderedDict[int, list[Mapping]] = OrderedDict()
        self._published: dict[int, tuple[int, list[Mapping]]] = {}
        by_frame_pointer = frame_pointer_table()
        self._generated_table = maps and maps.load(by_frame_pointer.rows, by_frame_pointer.rules)

    def finish(self, space: AddressSpace, sample: LateSample) -> tuple[list[int], End]:
        code = _Code(space, self._read_table, self._guesses)
        frames, end, hints = self._walker.walk(
            sample.cursor, sample.stack, sample.stack_is_cut, code, sample.frames
        )
        for address, rule in hints:
            if mapping := address_space.find(space.mappings, address):
                self._guesses.teach(mapping.file, _own_address(mapping, address), rule)
        sound = self.sound_depth(space, sample.generation, sample.frames)
        return (frames, End(end)) if sound is None else (frames[:sound], End.STALE)

    def _read_table(self, file: MappedFile) -> None:
        if file.table is not None:
            return
        if file.binary is None or file.was_overwritten:
            file.problem = file.problem or "it was overwritten while in use"
            return
        file.table = file.binary.unwind_table
        if self._maps:
            file.loaded_table = self._maps.load(file.table.rows, file.table.rules)
            self._has_new_tables = True

    def sound_depth(self, space: AddressSpace, generation: int, frames: list[int]) -> int | None:
        """If BPF left one of `frames` by another library's table: how many are right."""
        if generation in space.sound_generations:
            return None
        used = self._generations.get(generation, [])
        for depth, frame in enumerate(frames, 1):
            then = address_space.find(used, frame & ~GUESSED)
            now = address_space.find(space.mappings, frame & ~GUESSED)
            if then is None or now is None or then.contents != now.contents:
                return depth
        return None

    def publish(self, changed: Iterable[Process], everyone: Iterable[Process]) -> None:
        """Ranks run the same code, so a table that one needed goes to all that map its file."""
        for process in everyone if self._has_new_tables else changed:
            self._publish(process)
        self._has_new_tables = False

    def _publish(self, process: Process) -> None:
        if self._maps is None or process.image is None or not process.live_threads:
            return
        walkable, used, settled = [], [], time.monotonic_ns() - _SETTLING
        for mapping in process.space.mappings:
            is_generated = mapping.file.kind == "generated"
            table = self._generated_table if is_generated else mapping.file.loaded_table
            is_settled = process.space.replaced_at.get(mapping.start, 0) < settled
            if table and is_settled and (base := _table_base(mapping)) is not None:
                walkable.append(WalkableMapping(mapping.start, mapping.end, base, table))
                used.append(mapping)
        generation, published = self._published.get(process.image, (0, None))
        if used != published:
            generation = self._last_generation = self._last_generation + 1
            self._published[process.image] = generation, used
            self._generations[generation] = used
            if len(self._generations) > _REMEMBERED_GENERATIONS:
                self._generations.popitem(last=False)
            self._maps.publish(process.image, generation, walkable)
        process.space.sound_generations.add(generation)

    def drop(self, image: int) -> None:
        if self._published.pop(image, None) and self._maps:
            self._maps.drop(image)
