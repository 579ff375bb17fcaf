"""Turns a backend's batches into a recording's slices."""

import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tausample import __version__
from tausample.bpf import events
from tausample.recording import schema
from tausample.recording.writer import SHORTEST_SLICE, Writer
from tausample.sampler import output, procfs, ranks
from tausample.sampler.address_space import AddressSpace
from tausample.sampler.backend import Backend
from tausample.sampler.links import Links
from tausample.sampler.naming import Naming
from tausample.sampler.options import Options
from tausample.sampler.patterns import Pattern
from tausample.sampler.probes import Probes
from tausample.sampler.processes import Processes
from tausample.sampler.samples import Samples
from tausample.sampler.stacks import Stacks
from tausample.sampler.unwinding import Unwinding
from tausample.sampler.user import as_calling_user
from tausample.tables import Array

LONGEST_SLICE = 1_000_000_000
NAMING_INTERVAL = 180_000_000_000
_MAX_NOTES = 100


class Collector:
    """`command` is empty when attaching to `pid`."""

    def __init__(
        self,
        backend: Backend,
        options: Options,
        directory: Path,
        command: Sequence[str],
        pid: int,
        show_progress: Callable[[str, float], None],
    ) -> None:
        self.backend, self._show_progress = backend, show_progress
        self._chosen_variable = options.rank_variable
        self.status = schema.Status()
        self.origin = self._slice_start = self._named_at = time.monotonic_ns()
        variables, host = ranks.rank_variables(options.rank_variable), socket.gethostname()
        header = schema.Header(
            *(
                host,
                time.time(),
                __version__,
                backend.name,
                list(command),
                None if command else pid,
            ),
            *(options.period, list(options.probes), variables, procfs.describe_machine()),
        )
        path = directory / f"{output.safe_name(host)}-{pid}{schema.SUFFIX}"
        self._writer = Writer(path, header, as_calling_user)
        self.processes = Processes(self._writer, self.origin, variables)
        self.processes.held_pid = pid if command else None
        stacks = Stacks(self._writer)
        self._unwinding = Unwinding(backend.unwind_maps)
        self._samples = Samples(self.processes, stacks, self._unwinding)
        self._naming = Naming(stacks, self._writer)
        self._contexts: set[int] = set()
        self._unfiled: Array = np.zeros(0)
        self.links = None
        if backend.uprobes:
            patterns = list(map(Pattern, options.probes))
            probes = Probes(patterns, backend.uprobes, stacks, self._writer, show_progress)
            probes.open_named_files(self.processes.files)
            self.links = Links(probes, backend.uprobes, self._writer, self.note, self.origin)

    def note(self, text: str) -> None:
        if text not in self.status.notes and len(self.status.notes) < _MAX_NOTES:
            self.status.notes.append(text)

    @property
    def slice_end(self) -> int:
        """A short run gets fine slices; a long one is not woken more than it needs."""
        length = (self._slice_start - self.origin) // 32
        return self._slice_start + min(max(length, SHORTEST_SLICE), LONGEST_SLICE)

    def take_batch(self) -> None:
        batch = self.backend.drain()
        self._unfiled = batch.samples
        self._samples.learn_chains(batch)
        for event in batch.events:
            self._apply(event)
        self._file_samples_before(batch.time + 1)
        self._samples.forget_chains(batch, self.processes.ended)
        self._follow_processes()

    def _file_samples_before(self, moment: int) -> None:
        count = int(self._unfiled["time"].searchsorted(np.uint64(moment)))
        self._samples.add(self._unfiled[:count])
        self._unfiled = self._unfiled[count:]

    def _apply(self, event: events.Event) -> None:
        processes = self.processes
        match event:
            case events.LateSample():
                self._samples.add_late(event)
            case events.KernelTime():
                self._samples.add_kernel_time(event)
            case events.Mapped() if process := processes.by_pid.get(event.pid):
                mapping = processes.mapping_of(event)
                if process.space.is_replaced_by(mapping):
                    self._file_samples_before(event.time)
                processes.add_mapping(process, mapping)
            case events.MappingsDropped():
                self._file_samples_before(event.time)
                processes.drop_mappings(event)
            case events.MappingsMissed():
                for mapped in processes.present_mappings(event.time):
                    self._apply(mapped)
            case events.ThreadStarted():
                processes.start_thread(event)
            case events.ThreadStatus():
                processes.update_thread(event)
            case events.Executed():
                processes.execute(event)

    def _follow_processes(self) -> None:
        processes = self.processes
        processes.old_images += [each.image for each in processes.ended if each.image is not None]
        for image in processes.old_images:
            self._unwinding.drop(image)
        self._unwinding.publish(processes.changed, processes.by_pid.values())
        if self.links:
            self.links.leave_changing_files()
            for process in processes.changed:
                self.links.cover(process)
        for process in processes.ended:
            process.space = AddressSpace()
            if self.links:
                self.links.uncover(process)
        processes.changed, processes.ended, processes.old_images = set(), [], []

    def write_slice(self) -> None:
        totals = self.backend.read_timers()
        for context in zip(*(totals[name].tolist() for name in schema.CONTEXTS), strict=True):
            if context[0] not in self._contexts:
                self._contexts.add(context[0])
                self._writer.add_row("contexts", context)
        timers = {name: totals[name].astype(kind) for name, kind in schema.TIMER_TOTALS.items()}
        now = time.monotonic_ns()
        span = self._slice_start - self.origin, now - self.origin
        self._writer.write_slice(schema.Slice(*span, self._samples.take(), timers))
        self._slice_start = now
        counters = Counter(self.backend.counters())
        counters.update(self._samples.left_out)
        self.status.counters = dict(counters)
        self._writer.write_status(self.status)
        if now - self._named_at > NAMING_INTERVAL:
            self._naming.start()
            self._named_at = now
        self._naming.advance()
        if self.links and not self.status.ended:
            self.links.renew_orphans()

    def stop(self, why: str) -> None:
        """Saves everything but the names, and then lets go of the kernel."""
        self.backend.stop()
        self.take_batch()
        self.status.ended = why
        self.write_slice()
        if self.links:
            self.links.uncover_all()

    def finish(self) -> None:
        try:
            for text in self.links.probes.warnings() if self.links else ():
                self.note(text)
            used = {
                thread.process.record.rank_variable for thread in self.processes.threads.values()
            }
            if self._chosen_variable and self._chosen_variable not in used:
                self.note(f"No process had a rank in {self._chosen_variable}.")
            self._writer.write_status(self.status)
            self._naming.finish(self._show_progress)
        finally:
            self._writer.close()
