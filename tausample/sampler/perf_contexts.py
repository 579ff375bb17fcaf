"""Does for the perf backend what BPF does at each sample and switch: finds the timer and pauses."""

import numpy as np

from tausample import tables
from tausample.bpf import events
from tausample.recording import schema
from tausample.runtime.ticks import Ticks
from tausample.sampler.in_process import InProcess
from tausample.sampler.pauses import Pauses
from tausample.sampler.processes import Processes
from tausample.sampler.tracing import Tracing
from tausample.sampler.waits import Waits


class PerfContexts:
    def __init__(
        self, processes: Processes, in_process: InProcess, pauses: Pauses, ticks: Ticks
    ) -> None:
        self._processes, self._in_process = processes, in_process
        self._pauses, self._ticks = pauses, ticks

    def fill_in(self, event: events.LateSample | events.KernelTime) -> bool:
        """False for one from a pause."""
        if (thread := self._processes.threads.get(event.thread)) is None:
            return True
        log = self._in_process.log_of(thread)
        is_paused = self._pauses.is_paused(thread.process, event.time)
        if is_paused is None:
            event.context = schema.UNKNOWN_CONTEXT
        elif log and isinstance(event, events.KernelTime):
            event.context = log.take_steady_context()
        elif log:
            event.context = log.context_at(self._ticks.at(event.time))
        return not is_paused

    def file_waits(self, event: events.Waited, waits: Waits, trace: Tracing | None) -> None:
        thread = self._processes.threads.get(event.thread)
        if thread is None or thread.process.is_held or not len(event.starts):
            return
        # Before its exec, a launched program is still ourselves.
        starts = np.maximum(event.starts, self._processes.start_of(thread))
        times = self._pauses.measured_between(
            thread.process, starts, np.maximum(event.ends, starts)
        )
        contexts = np.full(len(starts), schema.ROOT_CONTEXT, np.uint64)
        if log := self._in_process.log_of(thread):
            contexts = log.contexts_at(self._ticks.at_each((starts + event.ends) // 2))
        waits.add_switches(
            event.thread, contexts, event.is_blocked, event.counts * (times > 0), times
        )
        if trace:
            causes = np.where(event.is_blocked, schema.Cause.UNKNOWN, schema.Cause.PREEMPTED)
            single = {"time": event.ends, "length": times, "context": contexts, "cause": causes}
            single |= {"thread": np.full(len(times), event.thread), "stack": times * 0}
            trace.add_waits(tables.take(single | {"end": times * 0 + schema.End.ROOT}, times > 0))
