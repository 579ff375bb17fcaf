"""Gives each thread's start routine the CPU time that is in none of the thread's samples.

An inherited clock begins a fresh period in each thread, and on each CPU. So the part of a period
that is left at a thread's end gives no sample, and that is all the time of a short thread.
"""

import contextlib
import os
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tausample import runtime
from tausample.backend import events
from tausample.catalog import estimates
from tausample.recording import schema
from tausample.recording.schema import End, FrameKind, SampleFlag
from tausample.sampler.processes import address_space
from tausample.sampler.processes.tracker import Process, Thread
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.short_threads import start_log
from tausample.sampler.sources.short_threads.start_log import Start, StartLog
from tausample.sampler.store.stacks import EMPTY_STACK
from tausample.sampler.store.store import Store

# A smaller share of a thread's CPU time is below the error of its samples, and gets no row.
_LEAST_SHARE = 0.01
_FLAGS = (SampleFlag.ESTIMATED | SampleFlag.BY_START_ROUTINE).value
# A new thread logs its start once it runs. One that has not done so by now never will.
_LONGEST_START = 2_000_000_000


@dataclass
class _Starts:
    """What is known of how the threads of one program image were started."""

    logs: list[StartLog]
    read_in: int = 0  # the time of the batch during which the logs were last read
    awaited: dict[int, events.ThreadStarted] = field(default_factory=dict)  # by thread
    # By tid, each with its `read_in`. The log runs ahead of the batches.
    unclaimed: dict[int, tuple[Start, int]] = field(default_factory=dict)
    by_thread: dict[int, Start] = field(default_factory=dict)
    # By stack: what samples have stood for beyond their threads' CPU time.
    excess: Counter[int] = field(default_factory=Counter)


class ShortThreadSource(Source):
    """The source of the rows `[estimate] ROUTINE`."""

    event_types = (events.ThreadStarted, events.ThreadStatus)
    runtime_features = runtime.LOG_THREAD_STARTS

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        request = store.request
        return store.backend.bpf is None and bool(request.period) and not request.source

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._starts: dict[Process, _Starts] = {}
        self._awaiting: set[Process] = set()
        self._rows: list[dict[str, int]] = []
        self._batch_time = 0

    def before_batch(self, batch: events.Batch) -> None:
        self._batch_time = batch.time

    def on_event(self, event: events.Event) -> None:
        processes = self.store.processes
        match event:
            case events.ThreadStarted(existed=False) if process := processes.by_pid.get(event.pid):
                starts = self._starts_of(process)
                if starts.logs:
                    starts.awaited[event.thread] = event
                    self._awaiting.add(process)
            case events.ThreadStatus() if thread := processes.threads.get(event.thread):
                if thread.record.end is None and not thread.process.is_held:
                    self._add_rest(thread, event)

    def _starts_of(self, process: Process) -> _Starts:
        if process not in self._starts:
            inspector, pid = self.store.inspector, process.record.pid
            addresses = start_log.addresses_in(process.space)
            self._starts[process] = _Starts([StartLog(inspector, pid, at) for at in addresses])
        return self._starts[process]

    def _read_logs(self, process: Process, starts: _Starts) -> None:
        """Reads a process's logs, at most once in a batch."""
        if starts.read_in == self._batch_time or not process.live_threads:
            return
        starts.read_in = self._batch_time
        tid = next(iter(process.live_threads.values()))  # the oldest is the likeliest to live
        with contextlib.suppress(TimeoutError):
            for log in starts.logs:
                for own_tid, start in log.read_new(tid).items():
                    starts.unclaimed[own_tid] = start, starts.read_in

    def _claim(self, starts: _Starts, started: events.ThreadStarted) -> None:
        if found := starts.unclaimed.pop(started.tid, None):
            starts.by_thread[started.thread] = found[0]
            del starts.awaited[started.thread]

    def _take_start(self, thread: Thread) -> Start | None:
        """Returns and forgets how a thread was started, if its process has logged that."""
        if (starts := self._starts.get(thread.process)) is None:
            return None
        if started := starts.awaited.get(thread.record.id):
            self._read_logs(thread.process, starts)
            self._claim(starts, started)
            starts.awaited.pop(thread.record.id, None)
        return starts.by_thread.pop(thread.record.id, None)

    def _frame_of(self, thread: Thread, start: Start | None) -> int:
        stacks, process = self.store.stacks, thread.process
        for address in [*start.callables, start.function] if start else ():
            if mapping := address_space.find(process.space.mappings, address):
                own = mapping.own_address(address)
                return stacks.frame_in(mapping.file, own, kind=FrameKind.ESTIMATE)
        if thread.record.tid == process.record.pid:
            program = os.path.basename(process.record.executable) or thread.record.name
            return stacks.note_frame(estimates.MAIN_THREAD + program)
        return stacks.note_frame(estimates.row_name("threads of unknown start"))

    def _add_rest(self, thread: Thread, status: events.ThreadStatus) -> None:
        store, start, rest = self.store, self._take_start(thread), status.unsampled_time
        if store.request.counters:
            frame = self._frame_of(thread, start)
            store.start_stacks[status.thread] = store.stacks.push(EMPTY_STACK, frame)
        began = store.processes.start_of(thread)
        if abs(rest) <= _LEAST_SHARE * status.cpu_time or status.time <= began:
            return
        life = np.array([began]), np.array([status.time])
        measured = int(store.pauses.measured_between(thread.process, *life)[0])
        rest = min(rest * measured // (status.time - began), measured)
        stack = store.stacks.push(EMPTY_STACK, self._frame_of(thread, start))
        # Threads that take turns on a CPU can hand on a begun period, so one may get too much.
        excess = self._starts_of(thread.process).excess
        rest -= excess.pop(stack, 0)
        if rest <= 0:
            excess[stack] = -rest
            return
        row = {"thread": status.thread, "context": schema.ROOT_CONTEXT, "stack": stack}
        row |= {"end": End.ROOT, "moment": status.time}
        self._rows.append(row | {"flags": _FLAGS, "count": 1, "time": rest})
        if store.trace:
            store.trace.add_sample(**row, weight=rest)

    def after_batch(self, batch: events.Batch) -> None:
        for process in list(self._awaiting):
            self._match(process, self._starts[process])
        if self._rows:
            columns = self.store.sample_columns
            rows = [tuple(row.get(name, 0) for name in columns) for row in self._rows]
            self.store.samples.append(schema.table_of(columns, rows))
            self._rows = []

    def _match(self, process: Process, starts: _Starts) -> None:
        """Finds the starts of a process's live threads, before the log wraps round or is gone."""
        if starts.awaited:
            self._read_logs(process, starts)
        for started in list(starts.awaited.values()):
            self._claim(starts, started)
            if started.time < self._batch_time - _LONGEST_START:
                starts.awaited.pop(started.thread, None)
        # The thread of an entry from an earlier reading has been reported, if it ever is.
        unclaimed = starts.unclaimed.items()
        starts.unclaimed = {tid: each for tid, each in unclaimed if each[1] == self._batch_time}
        if not (starts.awaited or starts.unclaimed):
            self._awaiting.remove(process)

    def before_unmap(self, process: Process, exec_time: int | None) -> None:
        self._starts.pop(process, None)
        self._awaiting.discard(process)
        self.store.inspector.forget(process.record.pid)
