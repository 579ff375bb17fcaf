"""What the perf backend's samples need beyond BPF's: stacks, contexts, and the kernel's time."""

from typing import TYPE_CHECKING

import numpy as np

from tausample.backend import events
from tausample.backend.records import PerfSampleKind, SampleKind
from tausample.catalog.estimates import UNSAMPLED_KERNEL
from tausample.catalog.python import NO_READER
from tausample.columns.tables import Array
from tausample.recording.schema import End, SampleFlag
from tausample.sampler.backends.perf.backend import PerfBackend
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.samples import perf_contexts
from tausample.sampler.sources.samples.fault_time import FaultTime
from tausample.sampler.sources.samples.sample_stacks import SampleStacks
from tausample.sampler.sources.samples.stack_copies import StackCopies
from tausample.sampler.sources.samples.unwinding import Unwinding
from tausample.sampler.store.stacks import EMPTY_STACK
from tausample.sampler.store.store import Store
from tausample.symbolize.python.stacks import PythonStack
from tausample.symbolize.unwind.batch_walker import BatchWalker
from tausample.symbolize.unwind.native import InterpreterCode

if TYPE_CHECKING:
    from tausample.sampler.sources.samples.python_readings import PythonReadings

_RUNNING, _FAULTS = SampleKind.RUNNING.value, PerfSampleKind.FAULTS.value


class PerfSamples:
    """The perf backend's part of the source of samples."""

    def __init__(
        self, store: Store, walker: BatchWalker, unwinding: Unwinding, stacks: SampleStacks
    ) -> None:
        self._store, self._stacks, self._walker = store, stacks, walker
        self._copies = StackCopies(store.processes, walker, unwinding, stacks, self._watch_python)
        self._python: PythonReadings | None = None  # until a process has an interpreter
        self._reader_has_failed = False
        self._faults = FaultTime(store.processes)
        self._kernel_times: list[events.KernelTime] = []
        # Stored batches have no reader behind them.
        self._backend = store.backend if isinstance(store.backend, PerfBackend) else None
        if self._backend:
            self._backend.use_walker(walker)

    def before_batch(self, batch: events.Batch) -> None:
        self._copies.before_batch(batch)

    def _watch_python(self, process: Process) -> InterpreterCode | None:
        """Has a process's Python frames read, if it has any. Returns what walks need of it."""
        store = self._store
        if not (self._backend and store.options.is_sampling) or self._reader_has_failed:
            return None
        if (interpreter := store.python.interpreter_of(process)) is None:
            return None
        if self._python is None:
            from tausample.sampler.sources.samples.python_readings import PythonReadings

            try:
                reader = self._backend.start_python_reader(self._walker)
            except OSError as error:
                self._reader_has_failed = True
                store.notes.add(NO_READER(error=error.strerror or str(error)))
                return None
            self._python = PythonReadings(store, reader, self._stacks.python_chains)
        return self._python.watch(process, interpreter)

    def complete(self, samples: Array) -> Array:
        """Returns the samples that are to be stored, with their stacks and contexts."""
        samples = samples if samples.flags.writeable else samples.copy()
        self._copies.walk(samples)
        if self._python:
            self._python.join(samples)
        is_running = samples["kind"] == _RUNNING
        if self._backend:
            self._backend.fit_copies(
                samples["thread"][is_running], samples["stack_need"][is_running]
            )
        is_paused = perf_contexts.fill_in_contexts(self._store, samples)
        if paused := int(np.count_nonzero(is_paused & is_running)):
            self._store.losses["samples_paused"] += paused
        is_fault = samples["kind"] == _FAULTS
        if is_fault.any():
            self._faults.add(samples[is_fault & ~is_paused])
        is_left_out = is_paused | is_fault
        return samples[~is_left_out] if is_left_out.any() else samples

    def take_kernel_time(self, event: events.KernelTime) -> None:
        """Keeps kernel time until the batch's samples of faults have been seen."""
        thread = self._store.processes.threads.get(event.thread)
        if thread is None or thread.process.is_held:
            return
        if perf_contexts.fill_in_context(self._store, event):
            self._kernel_times.append(event)
        else:
            self._store.losses["samples_paused"] += event.count

    def note_waits(self, event: events.Waited) -> None:
        if self._python:
            self._python.note_waits(event)

    def after_batch(self, batch: events.Batch) -> None:
        for process in self._store.processes.changed:
            if process.live_threads:
                self._watch_python(process)
        for event in self._kernel_times:
            process, unexplained = self._store.processes.threads[event.thread].process, event.count
            for sample, periods in self._faults.explain(event):
                walked = (int(sample[name]) for name in ("callers", "leaf", "end"))
                stack, end = self._stacks.of_faults(process, *walked)
                self._add_estimate(event, periods, int(sample["context"]), stack, end)
                unexplained -= periods
            if unexplained and self._python:
                for python, periods in self._python.kernel_stacks(event, unexplained).items():
                    self._add_beneath_python(event, periods, python)
                    unexplained -= periods
            if unexplained:
                self._add_estimate(
                    event, unexplained, event.context, EMPTY_STACK, End.NO_USER_STACK
                )
        self._kernel_times = []
        self._copies.after_batch(batch)
        if self._python:
            self._python.after_batch(batch)

    def _add_beneath_python(
        self, event: events.KernelTime, periods: int, python: PythonStack
    ) -> None:
        store = self._store
        process = store.processes.threads[event.thread].process
        above, end, _ = store.python.stack(process, [], End.ROOT, python, is_estimate=True)
        stack = store.stacks.push(above, store.stacks.unsampled_frame(UNSAMPLED_KERNEL))
        self._add_estimate(event, periods, event.context, stack, end)

    def _add_estimate(
        self, event: events.KernelTime, periods: int, context: int, stack: int, end: int
    ) -> None:
        """Adds estimated samples. They have no moment: their periods passed since the last ones."""
        store, weight = self._store, periods * event.period
        keys = event.thread, context, stack, end, SampleFlag.ESTIMATED
        store.single_samples.append((0, *keys, periods, weight))
        if store.trace:
            store.trace.add_sample(
                thread=event.thread,
                moment=event.time,
                context=context,
                stack=stack,
                end=end,
                weight=weight,
            )

    def before_remap(self, process: Process) -> None:
        self._faults.forget(process)

    def before_unmap(self, process: Process) -> None:
        self._faults.forget(process)
        if self._python:
            self._python.forget(process)

    def flush(self) -> None:
        if self._python:
            self._python.flush()

    def after_slice(self) -> None:
        self._faults.forget_old(self._store.reached)
