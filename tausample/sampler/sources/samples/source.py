"""Adds samples to the store under their stacks, and with them the waits that come as samples."""

import numpy as np

from tausample.backend import events
from tausample.backend.records import PerfSampleKind, SampleKind
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.recording import schema
from tausample.recording.schema import SampleFlag
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.samples.perf_samples import PerfSamples
from tausample.sampler.sources.samples.sample_stacks import SampleStacks, flags_of
from tausample.sampler.sources.samples.unwinding import Unwinding
from tausample.sampler.store.store import Store
from tausample.sampler.system import procfs, stack_memory
from tausample.symbolize.python.stacks import PythonStack
from tausample.symbolize.unwind.batch_walker import BatchWalker
from tausample.symbolize.unwind.native import STACK_POINTER, Cursor

_SLEEPERS_STACK_BYTES = 256 << 10
# Plain numbers, because an enum's operators, and numpy's look at an enum, run in Python.
_RUNNING, _WAIT_STACK = SampleKind.RUNNING.value, SampleKind.WAIT_STACK.value
_COUNTED = PerfSampleKind.COUNTED.value
_DEFERRED = SampleFlag.LATE.value


class SampleSource(Source):
    """The source of samples.

    They come in arrays, and cost no Python call each. A sample that BPF could not finish comes as
    an event, and is unwound here.
    """

    event_types = (
        events.StackCopySample,
        events.KernelTime,
        events.Sleeper,
        events.Waited,
    )

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        bpf = store.backend.bpf
        walker = None if bpf else BatchWalker()
        self._unwinding = Unwinding(bpf.unwind_maps if bpf else None, walker)
        store.unwinder = self._unwinding
        self._stacks = SampleStacks(store, self._unwinding)
        self._perf = PerfSamples(store, walker, self._unwinding, self._stacks) if walker else None
        self._counters = tables.counter_columns(len(store.request.counters))

    def before_batch(self, batch: events.Batch) -> None:
        self._stacks.learn_chains(batch)
        if self._perf:
            self._perf.before_batch(batch)

    def after_batch(self, batch: events.Batch) -> None:
        processes = self.store.processes
        if self._perf:
            self._perf.after_batch(batch)
        self._stacks.python_chains.after_batch()
        self._stacks.forget_chains(processes.ended)
        for image in processes.old_images:
            self._unwinding.drop(image)
        for process in processes.ended:
            if process.image is not None:
                self._unwinding.drop(process.image)
        self._unwinding.publish(processes.changed, processes.by_pid.values())

    def before_remap(self, process: Process) -> None:
        if self._perf:
            self._perf.before_remap(process)

    def before_unmap(self, process: Process, exec_time: int | None) -> None:
        if self._perf:
            self._perf.before_unmap(process)

    def flush(self, is_last: bool) -> None:
        if self._perf:
            self._perf.flush()

    def after_slice(self) -> None:
        if self._perf:
            self._perf.after_slice()

    def _process_of(self, thread_id: int, count: int) -> Process | None:
        """Returns the process that a thread's samples belong to, or counts them as left out."""
        thread = self.store.processes.threads.get(thread_id)
        if thread is None or thread.process.is_held:
            self.store.losses["samples_before_start" if thread else "samples_lost"] += count
            return None
        return thread.process

    # Arrays.

    def on_samples(self, samples: Array) -> None:
        store = self.store
        if self._perf and not len(samples := self._perf.complete(samples)):
            return
        columns = {name: samples[name] for name in ("thread", "context", "kind", "weight")}
        columns |= dict(zip(self._counters, samples["counts"].T, strict=False))
        versions = self._space_versions_of(samples)
        found = self._stacks.of_samples(samples, versions)
        if store.trace and store.trace.is_on:
            store.trace.add_from_samples(samples, found["stack"], found["end"])
        columns |= {name: found[name] for name in ("stack", "end", "flags")}
        if self._perf:
            columns["flags"] = columns["flags"] | _DEFERRED
        is_counted = columns["kind"] == _COUNTED
        columns |= {"count": (~is_counted).astype(np.int64), "moment": samples["time"]}
        columns["time"] = columns["weight"].astype(np.int64)
        is_running, is_wanted = (columns["kind"] == _RUNNING) | is_counted, versions != 0
        running = {name: columns[name].astype(kind) for name, kind in store.sample_columns.items()}
        store.samples.append(tables.take(running, is_running & is_wanted))
        if lacking := self._stacks.lacking_python:
            is_lacking = np.isin(columns["stack"], list(lacking)) & is_running & is_wanted
            store.losses["python_samples_incomplete"] += int(is_lacking.sum())
        if (is_wait := ~is_running & is_wanted).any():
            self._add_waits(tables.take(columns, is_wait))

    def _space_versions_of(self, samples: Array) -> Array:
        """Returns the version of each sample's address space; 0 if the sample is to be dropped."""
        group, examples = tables.groups({"thread": samples["thread"]}, ["thread"])
        counts = np.bincount(group, samples["kind"] == _RUNNING).astype(int)
        threads = samples["thread"][examples].tolist()
        processes = map(self._process_of, threads, counts.tolist())
        versions = [process.space.version if process else 0 for process in processes]
        return np.array(versions, np.uint64)[group]

    def _add_waits(self, samples: Table) -> None:
        """Takes the samples that stand for a preemption, and those that give a wait's stack.

        The weight of the latter is the wait's ticket.
        """
        is_stack = samples["kind"] == _WAIT_STACK
        samples["ticket"] = np.where(is_stack, samples["weight"], 0)
        # Preemptions are summed within each slice, and dated by the slice's last moment among them.
        moments = samples["moment"].astype(np.int64)
        first, last = int(moments[0]), int(moments[-1])
        slice_ends = np.array([*self.store.schedule.cuts_between(first - 1, last), last])
        samples["moment"] = slice_ends[slice_ends.searchsorted(moments)]
        keys = ("thread", "context", "stack", "end", "kind", "ticket", "moment")
        sums = tables.sum_by({name: samples[name] for name in (*keys, "count", "time")}, keys)
        for thread, context, stack, end, kind, ticket, moment, count, time in zip(
            *(column.tolist() for column in sums.values()), strict=True
        ):
            if kind == _WAIT_STACK:
                self.store.waits.learn_stack(thread, ticket, stack, end)
            else:
                self.store.waits.add(
                    thread,
                    context,
                    cause=schema.Cause.PREEMPTED,
                    count=count,
                    time=time,
                    stack=(stack, end),
                    moment=moment,
                )

    # Single events.

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.StackCopySample():
                python = self._stacks.python_chains.find(event.python_chain)
                self._add_stack_copy(event, python)
            case events.KernelTime() if self._perf:
                self._perf.take_kernel_time(event)
            case events.Waited() if self._perf:
                self._perf.note_waits(event)
            case events.Sleeper() if self.store.options.is_sampling:
                self._add_sleeper(event)

    def _add_stack_copy(self, sample: events.StackCopySample, python: PythonStack | None) -> None:
        store = self.store
        if (process := self._process_of(sample.thread, 0 if sample.is_wait else 1)) is None:
            return
        # A new program's first copy has its tables read, which its Python frames must not wait for.
        self._stacks.python_chains.publish(process)
        frames, native_end = self._unwinding.finish(process.space, sample)
        store.processes.changed.add(process)
        if python is None and self._stacks.python_chains.is_walked:
            python = self._stacks.python_chains.stand_in(process, frames)
            if python and not sample.is_wait:
                store.losses["python_samples_incomplete"] += 1
        stack, end, _ = store.python.stack(process, frames, native_end, python)
        stack = self._stacks.with_kernel_part(stack, sample.kernel_chain, sample.is_in_probe)
        if sample.is_wait:
            store.waits.learn_stack(sample.thread, sample.weight, stack, end)
            return
        keys = sample.thread, sample.context, stack, end, _DEFERRED | flags_of(frames)
        store.single_samples.append((sample.time, *keys, 1, sample.weight, *sample.counts))
        if store.trace:
            store.trace.add_sample(
                thread=sample.thread,
                moment=sample.time,
                context=sample.context,
                stack=stack,
                end=end,
                weight=sample.weight,
            )

    def _add_sleeper(self, sleeper: events.Sleeper) -> None:
        """Reads the stack of a thread that was blocked at attach, unless it has woken since."""
        if (thread := self.store.processes.threads.get(sleeper.thread)) is None:
            return
        tid = thread.record.tid
        stack_pointer = Cursor.from_buffer_copy(sleeper.cursor).registers[STACK_POINTER]
        stack = stack_memory.read(tid, stack_pointer, _SLEEPERS_STACK_BYTES)
        python = self._python_of_sleeper(thread.process, tid) if stack else None
        if stack and procfs.blocked_stack_pointer(tid) == stack_pointer:
            self._add_stack_copy(
                events.StackCopySample(
                    time=sleeper.time,
                    thread=sleeper.thread,
                    context=schema.ROOT_CONTEXT,
                    weight=sleeper.ticket,
                    kernel_chain=0,
                    generation=0,
                    frames=[],
                    cursor=sleeper.cursor,
                    stack=stack,
                    stack_is_cut=len(stack) == _SLEEPERS_STACK_BYTES,
                    is_wait=True,
                ),
                python,
            )

    def _python_of_sleeper(self, process: Process, tid: int) -> PythonStack | None:
        """Reads a sleeper's Python frames, which hold only if it has not run meanwhile."""
        if self.store.python.interpreter_of(process) is None:
            return None
        before = procfs.cpu_time(process.record.pid, tid)
        try:
            python = self.store.python.read(process, tid)
        except TimeoutError:
            return None
        return python if procfs.cpu_time(process.record.pid, tid) == before else None
