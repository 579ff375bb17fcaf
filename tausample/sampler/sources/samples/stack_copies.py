"""Walks the perf backend's stack copies in batches, and lets its reader walk the later ones.

The reader's threads walk a sample in its ring if its process's mappings are published and current.
Any other sample comes with a copy. Python runs for a copy only if it needs an unwind table that has
not been read, or a heuristic rule that is not known yet.
"""

from collections.abc import Callable

import numpy as np

from tausample.backend import events, records
from tausample.columns import tables
from tausample.columns.tables import Array
from tausample.sampler.processes.tracker import Process, Processes
from tausample.sampler.sources.samples.sample_stacks import SampleStacks
from tausample.sampler.sources.samples.unwinding import Unwinding
from tausample.symbolize.unwind import batch_walker, native
from tausample.symbolize.unwind.batch_walker import BatchWalker


class StackCopies:
    """Gives each copied sample its leaf, its chain of callers and its end."""

    def __init__(
        self,
        processes: Processes,
        walker: BatchWalker,
        unwinding: Unwinding,
        stacks: SampleStacks,
        interpreter_of: Callable[[Process], native.InterpreterCode | None],
    ) -> None:
        self._interpreter_of = interpreter_of
        self._processes, self._walker = processes, walker
        self._unwinding, self._stacks = unwinding, stacks
        self._copies: Array | None = None
        self._unpublished: set[Process] = set()  # those whose samples came with copies

    def before_batch(self, batch: events.Batch) -> None:
        self._copies = batch.stack_copies
        self._stacks.add_chains(self._walker.take_chains())

    def walk(self, samples: Array) -> None:
        """Completes the samples that have copies, in place."""
        if self._copies is None or not len(
            rows := np.flatnonzero(samples["end"] == records.COPIED)
        ):
            return
        by_thread, starts = tables.grouped({"id": samples["thread"][rows], "row": rows}, ["id"])
        offsets = samples["leaf"][by_thread["row"]]
        walked = np.zeros(len(rows), native.WALKED)
        bounds = starts.tolist(), [*starts[1:].tolist(), len(rows)]
        for thread_id, start, end in zip(by_thread["id"][starts].tolist(), *bounds, strict=True):
            thread = self._processes.threads.get(thread_id)
            if thread and not thread.process.is_held:
                self._walk_all(thread.process, self._copies, offsets[start:end], walked[start:end])
                self._unpublished.add(thread.process)
        for name in ("leaf", "callers", "end", "stack_need"):
            samples[name][by_thread["row"]] = walked[name]
        self._stacks.add_chains(self._walker.take_chains())

    def _walk_all(self, process: Process, copies: Array, offsets: Array, walked: Array) -> None:
        code, done = self._unwinding.code_of(process.space), 0
        interpreter = self._interpreter_of(process)
        while True:
            done += self._walker.walk(
                copies,
                offsets[done:],
                owner=process.first_thread,
                regions=code.regions,
                walked=walked[done:],
                interpreter=interpreter,
            )
            if done == len(offsets):
                return
            if walked["end"][done] == native.NEED_TABLE:
                code.read_table(int(walked["leaf"][done]))
                continue
            copy, stack = batch_walker.copy_at(copies, int(offsets[done]))
            frames, end, _, need = self._unwinding.walk_copy(
                process.space, copy, stack, interpreter
            )
            walked[done] = frames[0], self._stacks.name_chain(process, frames[1:]), need, end, 0
            done += 1

    def after_batch(self, batch: events.Batch) -> None:
        for process in self._processes.ended:
            self._walker.withdraw(process.record.pid, as_of=batch.time)
        for process in self._unpublished:
            # An unconfirmed mapping may change its meaning with no record from the kernel.
            if process.live_threads and not process.unconfirmed:
                self._walker.publish(
                    process.record.pid,
                    owner=process.first_thread,
                    regions=self._unwinding.code_of(process.space).regions,
                    tables=[mapping.file.table for mapping in process.space.mappings],
                    as_of=batch.time,
                    interpreter=self._interpreter_of(process),
                )
        self._unpublished, self._copies = set(), None
