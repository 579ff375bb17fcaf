"""Files samples under their stacks. Python runs only for one that is unlike all earlier ones."""

from collections import Counter, defaultdict

import numpy as np

from tausample import tables
from tausample.bpf import events
from tausample.bpf.kernel_chains import IN_A_PROBE
from tausample.bpf.layouts import SampleKind
from tausample.recording import schema
from tausample.recording.schema import End, SampleFlag
from tausample.sampler import procfs, stack_memory
from tausample.sampler.known_places import PLACE, KnownPlaces, hashes_of
from tausample.sampler.processes import Process, Processes
from tausample.sampler.stacks import EMPTY_STACK, Stacks
from tausample.sampler.tracing import Tracing
from tausample.sampler.unwinding import Unwinding
from tausample.sampler.waits import Waits
from tausample.symbolize.unwind.native import GUESSED, STACK_POINTER, Cursor
from tausample.tables import Array, Table

_OF_PLACE = ("callers", "leaf", "kernel_chain", "generation", "end", "is_in_probe")
_SLEEPERS_STACK_BYTES = 256 << 10


def _flags_of(frames: list[int]) -> int:
    return SampleFlag.GUESSED.value if max(frames, default=0) >= GUESSED else 0


class Samples:
    def __init__(
        self,
        processes: Processes,
        stacks: Stacks,
        unwinding: Unwinding,
        waits: Waits,
        counter_count: int,
        trace: Tracing | None,
    ) -> None:
        self._trace = trace
        self._waits, self._counters = waits, tables.counter_columns(counter_count)
        self._processes, self._stacks, self._unwinding = processes, stacks, unwinding
        self._chains: dict[int, list[int]] = {0: []}
        self._chains_of: dict[Process, list[int]] = defaultdict(list)
        self._kernel_chains: dict[int, list[events.KernelFunction]] = {}
        self._kernel_stacks: dict[tuple[int, int], int] = {}
        self._known = KnownPlaces()
        self._columns = schema.with_counters(schema.SAMPLES, counter_count)
        self._rows: list[tuple[int, ...]] = []
        self._tables: list[Table] = []
        self.left_out: Counter[str] = Counter()

    def learn_chains(self, batch: events.Batch) -> None:
        self._chains.update((name, chain.frames) for name, chain in batch.chains.items())
        self._kernel_chains |= batch.kernel_chains

    def forget_chains(self, batch: events.Batch, ended: list[Process]) -> None:
        """A chain's hash is salted with its process image, so no other process can refer to it."""
        for name, chain in batch.chains.items():
            if thread := self._processes.threads.get(chain.thread):
                self._chains_of[thread.process].append(name)
        for process in ended:
            for name in self._chains_of.pop(process, ()):
                self._chains.pop(name, None)

    def _process_of(self, thread_id: int, count: int) -> Process | None:
        thread = self._processes.threads.get(thread_id)
        if thread is None or thread.process.is_held:
            self.left_out["samples_before_start" if thread else "samples_lost"] += count
            return None
        return thread.process

    def add(self, samples: Array) -> None:
        """Takes an array of BPF's samples, all from a time when the mappings were as they are."""
        if not len(samples):
            return
        columns = {name: samples[name] for name in ("thread", "context", "kind", "weight")}
        columns |= dict(zip(self._counters, samples["counts"].T, strict=False))
        editions = self._editions_of(samples)
        places = self._places_of(samples, editions)
        if self._trace and self._trace.is_on:
            self._trace.add_from_samples(samples, places["stack"], places["end"])
        columns |= {name: places[name] for name in ("stack", "end", "flags")}
        columns |= {"count": np.ones(len(samples), np.int64)}
        columns["time"] = columns["weight"].astype(np.int64)
        is_running, is_wanted = columns["kind"] == SampleKind.RUNNING, editions != 0
        running = {name: columns[name].astype(kind) for name, kind in self._columns.items()}
        self._tables.append(tables.take(running, is_running & is_wanted))
        if (are_waits := ~is_running & is_wanted).any():
            self._add_waits(tables.take(columns, are_waits))

    def _editions_of(self, samples: Array) -> Array:
        """That of each one's address space, or 0 for one that is left out."""
        of_threads = {"thread": samples["thread"]}
        group, examples = tables.groups(of_threads, ["thread"])
        counts = np.bincount(group, samples["kind"] == SampleKind.RUNNING).astype(int)
        threads = samples["thread"][examples].tolist()
        processes = map(self._process_of, threads, counts.tolist())
        editions = [process.space.edition if process else 0 for process in processes]
        return np.array(editions, np.uint64)[group]

    def _places_of(self, samples: Array, editions: Array) -> Array:
        hashes = hashes_of([editions, *(samples[name] for name in _OF_PLACE)], len(samples))
        distinct, group = np.unique(hashes, return_inverse=True)
        places, unknown = self._known.find(distinct)
        if len(unknown):
            examples = np.empty(len(distinct), np.int64)
            examples[group] = np.arange(len(samples))
            rows = examples[unknown]
            columns = [samples[name][rows].tolist() for name in ("thread", *_OF_PLACE)]
            found = np.array(list(map(self._new_place, *columns)), np.int64)
            for index, name in enumerate(("stack", "end", "flags")):
                places[name][unknown] = found[:, index]
            lasting = unknown[found[:, 3] != 0]
            self._known.add(distinct[lasting], places[lasting], len(self._processes.by_pid))
        of_samples: Array = places.view(np.uint64)[group].view(PLACE)
        return of_samples

    def _new_place(
        self,
        thread: int,
        callers: int,
        leaf: int,
        kernel_chain: int,
        generation: int,
        end: int,
        is_in_probe: bool,
    ) -> tuple[int, int, int, bool]:
        """The stack, end and flags, and whether a later sample like it would have the same."""
        if (process := self._process_of(thread, 0)) is None:
            return EMPTY_STACK, end, 0, False
        stack, flags, is_lasting, space = EMPTY_STACK, 0, True, process.space
        if end != End.NO_USER_STACK:
            stack, end, flags = self._user_stack(process, generation, callers, leaf, end)
            is_sound = generation in space.sound_generations
            is_lasting = is_sound and callers in self._chains and leaf in space.frames
        return self._completed(stack, kernel_chain, is_in_probe), end, flags, is_lasting

    def _add_waits(self, samples: Table) -> None:
        """The weight of one that gives a wait's stack is that wait's ticket."""
        keys = ("thread", "context", "stack", "end", "kind", "ticket")
        samples["ticket"] = samples["weight"] * (samples["kind"] == SampleKind.WAIT_STACK)
        sums = tables.sum_by({name: samples[name] for name in (*keys, "count", "time")}, keys)
        for thread, context, stack, end, kind, ticket, count, time in zip(
            *(column.tolist() for column in sums.values()), strict=True
        ):
            if kind == SampleKind.WAIT_STACK:
                self._waits.learn_stack(thread, ticket, stack, end)
            else:
                self._waits.add(thread, context, stack, end, schema.Cause.PREEMPTED, count, time)

    def _user_stack(
        self, process: Process, generation: int, callers: int, leaf: int, end: int
    ) -> tuple[int, int, int]:
        space, stacks = process.space, self._stacks
        if callers not in self._chains:
            callers, end = 0, End.NO_ROOM
        if generation not in space.sound_generations and end in (End.ROOT, End.DEPTH):
            self._processes.changed.add(process)
            frames = [leaf, *self._chains[callers]]
            if sound := self._unwinding.sound_depth(space, generation, frames):
                return (
                    stacks.user_stack(space, frames[:sound]),
                    End.STALE,
                    _flags_of(frames[:sound]),
                )
        if callers not in space.chains:
            frames = self._chains[callers]
            space.chains[callers] = stacks.user_stack(space, frames), _flags_of(frames)
        stack, flags = space.chains[callers]
        return stacks.push(stack, stacks.user_frame(space, leaf)), end, flags

    def _completed(self, user_stack: int, kernel_chain: int, is_in_probe: bool) -> int:
        if is_in_probe or kernel_chain == IN_A_PROBE:
            return self._stacks.push(user_stack, self._stacks.overhead_frame())
        return self._with_kernel(user_stack, kernel_chain) if kernel_chain else user_stack

    def _with_kernel(self, user_stack: int, chain: int) -> int:
        if (user_stack, chain) not in self._kernel_stacks:
            stack = user_stack
            for function in reversed(self._kernel_chains.get(chain, [])):
                stack = self._stacks.push(stack, self._stacks.kernel_frame(function))
            self._kernel_stacks[user_stack, chain] = stack
        return self._kernel_stacks[user_stack, chain]

    def add_late(self, sample: events.LateSample) -> None:
        if (process := self._process_of(sample.thread, not sample.is_wait)) is None:
            return
        frames, end = self._unwinding.finish(process.space, sample)
        self._processes.changed.add(process)
        if end == End.COPY and sample.uncopied and sample.thread in process.live_threads:
            tid = process.live_threads[sample.thread]
            stack_memory.make_present(tid, sample.uncopied.start, len(sample.uncopied))
        stack = self._stacks.user_stack(process.space, frames)
        stack = self._completed(stack, sample.kernel_chain, sample.is_in_probe)
        flags = SampleFlag.LATE | _flags_of(frames)
        if sample.is_wait:
            self._waits.learn_stack(sample.thread, sample.weight, stack, end)
        else:
            self._rows.append(
                (sample.thread, sample.context, stack, end, flags, 1, sample.weight, *sample.counts)
            )
            if self._trace:
                self._trace.add_sample(
                    sample.thread, sample.time, sample.context, stack, end, sample.weight
                )

    def add_sleeper(self, sleeper: events.Sleeper) -> None:
        """Its wait gets no stack if it has woken before that could be read."""
        thread = self._processes.threads.get(sleeper.thread)
        if thread is None:
            return
        tid, sp = (
            thread.record.tid,
            Cursor.from_buffer_copy(sleeper.cursor).registers[STACK_POINTER],
        )
        stack = stack_memory.read(tid, sp, _SLEEPERS_STACK_BYTES)
        if stack and procfs.blocked_stack_pointer(tid) == sp:
            place = sleeper.time, sleeper.thread, schema.ROOT_CONTEXT, sleeper.ticket, 0, 0
            is_cut = len(stack) == _SLEEPERS_STACK_BYTES
            self.add_late(
                events.LateSample(*place, [], sleeper.cursor, stack, is_cut, is_wait=True)
            )

    def add_kernel_time(self, event: events.KernelTime) -> None:
        thread = self._processes.threads.get(event.thread)
        if thread and not thread.process.is_held:
            place = (event.thread, event.context, EMPTY_STACK, End.NO_USER_STACK)
            self._rows.append(
                (*place, SampleFlag.ESTIMATED, event.count, event.count * event.period)
            )
            if self._trace:
                self._trace.add_sample(
                    event.thread, event.time, *place[1:], event.count * event.period
                )

    def take(self) -> Table:
        parts = [*self._tables, schema.table_of(self._columns, self._rows)]
        self._rows, self._tables = [], []
        return tables.concatenate(parts)
