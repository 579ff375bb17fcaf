"""Finds the stacks of walked samples. Python runs only for a sample unlike all earlier ones.

Such a sample has its innermost address, the leaf, and the hash of its callers, the chain. Each
chain's addresses come once. The sample's generation says which unwind tables BPF walked it with.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tausample.backend import events
from tausample.backend.records import EXACT_GENERATION
from tausample.bpf.kernel.chains import IN_A_PROBE
from tausample.bpf.kernel.symbols import KERNEL
from tausample.catalog.estimates import PAGE_FAULTS
from tausample.columns.tables import Array
from tausample.recording.schema import End, SampleFlag
from tausample.sampler.processes import address_space
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.samples.python_chains import PythonChains
from tausample.sampler.sources.samples.stack_cache import ENTRY, StackCache, hashes_of
from tausample.sampler.sources.samples.unwinding import Unwinding
from tausample.sampler.store.stacks import EMPTY_STACK
from tausample.sampler.store.store import Store
from tausample.symbolize.unwind.native import GUESSED

# With the version of the address space, these fields of a sample decide its stack.
_CACHE_KEY = ("callers", "leaf", "kernel_chain", "generation", "end", "is_in_probe")
_FAULTS_IN_PYTHON = events.KernelFunction(f"{PAGE_FAULTS} in the interpreter", KERNEL)


def flags_of(frames: list[int]) -> int:
    """Returns the flags of a sample with these run-time addresses."""
    return SampleFlag.GUESSED.value if max(frames, default=0) >= GUESSED else 0


def _is_sound(generation: int, space: AddressSpace) -> bool:
    """Returns whether a walk with that generation's tables holds for an address space as it is."""
    return generation == EXACT_GENERATION or generation in space.sound_generations


class SampleStacks:
    """The chains that the walkers have sent, and the stacks that have been made of them."""

    def __init__(self, store: Store, unwinding: Unwinding) -> None:
        self._processes, self._stacks, self._unwinding = store.processes, store.stacks, unwinding
        self._chains: dict[int, list[int]] = {0: []}
        self._chains_of: dict[Process, set[int]] = defaultdict(set)
        self._new_chains: list[tuple[int, int]] = []  # each hash with its thread
        self._kernel_chains: dict[int, tuple[events.KernelFunction, ...]] = {}
        self._cache = StackCache()
        self._store = store
        self.python_chains = PythonChains(store)
        self.lacking_python: set[int] = set()  # stacks with a stand-in for BPF's Python frames

    def learn_chains(self, batch: events.Batch) -> None:
        self.add_chains(batch.chains.items())
        self._kernel_chains |= batch.kernel_chains
        if batch.python:
            self.python_chains.learn(batch.python)

    def add_chains(self, chains: Iterable[tuple[int, events.Chain]]) -> None:
        """Takes chains, each after its hash."""
        for name, chain in chains:
            self._chains[name] = chain.frames
            self._new_chains.append((name, chain.thread))

    def name_chain(self, process: Process, frames: list[int]) -> int:
        """Returns a hash for a chain that the collector has walked itself."""
        name = hash((process.first_thread, *frames)) % (1 << 63) + 1
        if name not in self._chains:
            self.add_chains([(name, events.Chain(process.first_thread, frames))])
        return name

    def forget_chains(self, ended: list[Process]) -> None:
        """Drops ended processes' chains. Their hashes are salted, so no other process has them."""
        for name, thread_id in self._new_chains:
            if thread := self._processes.threads.get(thread_id):
                self._chains_of[thread.process].add(name)
        self._new_chains = []
        for process in ended:
            for name in self._chains_of.pop(process, ()):
                self._chains.pop(name, None)

    def of_samples(self, samples: Array, space_versions: Array) -> Array:
        """Returns each sample's stack, end and flags, as an array of ENTRY."""
        hashes = hashes_of([space_versions, *(samples[name] for name in _CACHE_KEY)], len(samples))
        distinct, group = np.unique(hashes, return_inverse=True)
        entries, unknown = self._cache.find(distinct)
        if len(unknown):
            examples = np.empty(len(distinct), np.int64)
            examples[group] = np.arange(len(samples))
            rows = examples[unknown]
            columns = [samples[name][rows].tolist() for name in ("thread", *_CACHE_KEY)]
            found = np.array(list(map(self._new_entry, *columns)), np.int64)
            for index, name in enumerate(("stack", "end", "flags")):
                entries[name][unknown] = found[:, index]
            lasting = unknown[found[:, 3] != 0]
            self._cache.add(distinct[lasting], entries[lasting], len(self._processes.by_pid))
        of_samples: Array = entries.view(np.uint64)[group].view(ENTRY)
        return of_samples

    def _new_entry(
        self,
        thread_id: int,
        callers: int,
        leaf: int,
        kernel_chain: int,
        generation: int,
        end: int,
        is_in_probe: bool,
    ) -> tuple[int, int, int, bool]:
        """Returns the stack, end and flags, and whether a later sample like it has the same."""
        thread = self._processes.threads.get(thread_id)
        if thread is None or thread.process.is_held:
            return EMPTY_STACK, end, 0, False
        stack, flags, is_lasting, space = EMPTY_STACK, 0, True, thread.process.space
        stand_in = None
        if end != End.NO_USER_STACK:
            process = thread.process
            callers, python = self.python_chains.split(callers)
            if python is None and self.python_chains.is_walked:
                native = [leaf, *self._chains.get(callers, ())]
                python = stand_in = self.python_chains.stand_in(process, native)
            if python:
                frames, end = self._sound_frames(process, generation, callers, leaf, end)
                stack, end, is_lasting = self._store.python.stack(
                    process, frames, end, python, is_estimate=self._store.backend.bpf is None
                )
                flags = flags_of(frames)
                is_lasting = is_lasting and address_space.find(space.mappings, leaf) is not None
            else:
                stack, end, flags = self._user_stack(process, generation, callers, leaf, end)
                is_lasting = leaf in space.frames
            is_lasting = is_lasting and _is_sound(generation, space) and callers in self._chains
        stack = self.with_kernel_part(stack, kernel_chain, is_in_probe)
        if stand_in:
            self.lacking_python.add(stack)
        return stack, end, flags, is_lasting

    def _sound_frames(
        self, process: Process, generation: int, callers: int, leaf: int, end: int
    ) -> tuple[list[int], int]:
        """Returns the addresses and end. A walk with outdated tables is cut where it strayed."""
        if callers not in self._chains:
            return [leaf], End.NO_ROOM
        frames = [leaf, *self._chains[callers]]
        if not _is_sound(generation, process.space) and end in (End.ROOT, End.DEPTH):
            self._processes.changed.add(process)
            if depth := self._unwinding.sound_depth(process.space, generation, frames):
                return frames[:depth], End.STALE
        return frames, end

    def _user_stack(
        self, process: Process, generation: int, callers: int, leaf: int, end: int
    ) -> tuple[int, int, int]:
        """Returns the stack, end and flags of a sample that has no Python frames."""
        space, stacks = process.space, self._stacks
        if callers not in self._chains:
            callers, end = 0, End.NO_ROOM
        if not _is_sound(generation, space):
            frames, end = self._sound_frames(process, generation, callers, leaf, end)
            if end == End.STALE:
                return stacks.user_stack(space, frames), end, flags_of(frames)
        if callers not in space.chains:
            frames = self._chains[callers]
            space.chains[callers] = stacks.user_stack(space, frames), flags_of(frames)
        stack, flags = space.chains[callers]
        return stacks.push(stack, stacks.user_frame(space, leaf)), end, flags

    def of_faults(self, process: Process, callers: int, leaf: int, end: int) -> tuple[int, int]:
        """Returns the stack and end for the time of page faults at a sample's line."""
        service = self._store.python
        callers, python = self.python_chains.split(callers)
        frames = self._chains.get(callers, [])
        if python and not service.keeps_interpreter and service.is_interpreters(process, leaf):
            frames, faulting = [leaf, *frames], self._stacks.kernel_frame(_FAULTS_IN_PYTHON)
        else:
            faulting = self._stacks.faulting_frame(process.space, leaf)
        above, end, _ = service.stack(process, frames, end, python, is_estimate=True)
        return self._stacks.push(above, faulting), end

    def with_kernel_part(self, user_stack: int, kernel_chain: int, is_in_probe: bool) -> int:
        """Returns a user stack with the kernel's frames on it, or with the probe overhead's."""
        if is_in_probe or kernel_chain == IN_A_PROBE:
            return self._stacks.push(user_stack, self._stacks.overhead_frame())
        stack = user_stack
        for function in reversed(self._kernel_chains.get(kernel_chain, ())):
            stack = self._stacks.push(stack, self._stacks.kernel_frame(function))
        return stack
