"""What the perf backend's samples need beyond BPF's: stacks, contexts, and the kernel's time."""

import numpy as np

from tausample.backend import events
from tausample.backend.records import PerfSampleKind, SampleKind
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
from tausample.symbolize.unwind.batch_walker import BatchWalker

_RUNNING, _FAULTS = SampleKind.RUNNING.value, PerfSampleKind.FAULTS.value


class PerfSamples:
    """The perf backend's part of the source of samples."""

    def __init__(
        self, store: Store, walker: BatchWalker, unwinding: Unwinding, stacks: SampleStacks
    ) -> None:
        self._store, self._stacks = store, stacks
        self._copies = StackCopies(store.processes, walker, unwinding, stacks)
        self._faults = FaultTime(store.processes)
        self._kernel_times: list[events.KernelTime] = []
        # Stored batches have no reader behind them.
        self._backend = store.backend if isinstance(store.backend, PerfBackend) else None
        if self._backend:
            self._backend.use_walker(walker)

    def before_batch(self, batch: events.Batch) -> None:
        self._copies.before_batch(batch)

    def complete(self, samples: Array) -> Array:
        """Returns the samples that are to be stored, with their stacks and contexts."""
        samples = samples if samples.flags.writeable else samples.copy()
        self._copies.walk(samples)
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

    def after_batch(self, batch: events.Batch) -> None:
        for event in self._kernel_times:
            process, unexplained = self._store.processes.threads[event.thread].process, event.count
            for sample, periods in self._faults.explain(event):
                stack = self._stacks.of_faults(process, int(sample["callers"]), int(sample["leaf"]))
                self._add_estimate(
                    event, periods, int(sample["context"]), stack, int(sample["end"])
                )
                unexplained -= periods
            if unexplained:
                self._add_estimate(
                    event, unexplained, event.context, EMPTY_STACK, End.NO_USER_STACK
                )
        self._kernel_times = []
        self._copies.after_batch(batch)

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

    def before_unmap(self, process: Process) -> None:
        self._faults.forget(process)

    def after_slice(self) -> None:
        self._faults.forget_old(self._store.reached)
