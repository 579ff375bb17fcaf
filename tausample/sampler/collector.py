"""Turns a backend's batches into a recording's slices."""

import dataclasses
import signal
import socket
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tausample import __version__, tables
from tausample.bpf import events, layouts
from tausample.recording import schema, trace_file
from tausample.recording.writer import SHORTEST_SLICE
from tausample.runtime.ticks import Ticks
from tausample.sampler import clocks, closing_notes, output, own_heap, procfs, ranks
from tausample.sampler.address_space import AddressSpace
from tausample.sampler.affinity import Affinity
from tausample.sampler.backend import Backend
from tausample.sampler.call_reports import CallReports
from tausample.sampler.choosing import Chooser
from tausample.sampler.deadline import Deadline
from tausample.sampler.deaths import Deaths
from tausample.sampler.gauges import Gauges
from tausample.sampler.in_process import InProcess, Services
from tausample.sampler.io_readings import IoReadings
from tausample.sampler.links import Links
from tausample.sampler.marker_sites import MarkerPattern
from tausample.sampler.naming import Naming
from tausample.sampler.options import Messages, Options
from tausample.sampler.patterns import Pattern
from tausample.sampler.pauses import Pauses
from tausample.sampler.perf_contexts import PerfContexts
from tausample.sampler.plan import Plan
from tausample.sampler.probe_readings import ProbeReadings
from tausample.sampler.probes import Probes
from tausample.sampler.processes import Process, Processes
from tausample.sampler.runtime_timers import RuntimeTimers
from tausample.sampler.samples import Samples
from tausample.sampler.stacks import Stacks
from tausample.sampler.storage import Storage
from tausample.sampler.timer_tree import TimerTree
from tausample.sampler.tracing import Tracing
from tausample.sampler.unwinding import Unwinding
from tausample.sampler.waits import Waits
from tausample.tables import Array

LONGEST_SLICE = 1_500_000_000
# The first comes after half of this. Each takes about half a second of CPU time.
NAMING_INTERVAL = 600_000_000_000
_MAX_NOTES = 100
_TOO_MANY_NOTES = f"Warnings after the first {_MAX_NOTES} are left out."
_NO_TIME_FOR_NAMES = (
    "After SIGTERM there was no time to store all names. Reports find the rest while the binaries "
    "are there, and `tausample symbolize` stores them."
)
_DEBUGGED = (
    "A debugger is on a process with probes. Set no breakpoint on a probed function's entry or "
    "exits: calls are then missed, and the program can die of SIGTRAP once the probes are gone."
)


class Collector:
    """`command` is empty when attaching to `pid`. With `joined`, ranks come to it one by one."""

    def __init__(
        self,
        backend: Backend,
        options: Options,
        plan: Plan,
        directory: Path,
        command: Sequence[str],
        pid: int,
        say: Messages,
        joined: bool = False,
    ) -> None:
        show_progress = (lambda *_: None) if joined else say.progress  # not from every node
        self.backend, self._say, self._show_progress = backend, say, show_progress
        self.options, self._ticks = options, Ticks()
        self.status = schema.Status(notes=[*options.warnings, *plan.kernel.warnings][:_MAX_NOTES])
        self.origin = self._slice_start = self._drained_at = time.monotonic_ns()
        self._naming_due = self.origin + NAMING_INTERVAL // 2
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
            *(plan.request.period, list(options.probes), variables, procfs.describe_machine()),
            *(options.metadata, options.presentation),
            [each.name for each in plan.metrics.counters],
            plan.metrics.sums,
            options.sample_source if plan.metrics.source else None,
            *(options.measures_waits, procfs.cores()),
            joined=joined,
            through_daemon=backend.is_served,
        )
        clocks.describe(header, directory)
        path = directory / output.file_name(pid)
        self.storage = Storage(options, path, header, self.status, say)
        self._writer = self.storage.writer
        self._affinity = None if options.collector_cpus else Affinity(header.cores)
        self.deadline, self._is_joined = Deadline(), joined
        self.processes = Processes(self._writer, self.origin, variables)
        self.processes.held_pids = {pid} if command else set()
        self._trace: Tracing | None = None
        if options.traces:
            path = trace_file.path_beside(self._writer.path)
            self._trace = Tracing(options, path, backend, self.processes, self.origin)
        stacks = self._stacks = Stacks(self._writer)
        trace = self._trace
        self._unwinding = Unwinding(backend.unwind_maps)
        self._waits, counter_count = Waits(), len(plan.metrics.counters)
        self._samples = Samples(
            self.processes, stacks, self._unwinding, self._waits, counter_count, trace
        )
        self._naming = Naming(stacks, self._writer)
        self._unfiled: Array = np.zeros(0)
        self._tree = TimerTree(self._writer, self.origin, counter_count)
        self._pauses = Pauses(self.processes, self._ticks, self.origin, options.starts_paused)
        self._reports = CallReports(self._tree, self.processes, self._pauses, self._writer)
        self._can_probe_libraries = bool(
            plan.request.probes_libraries and backend.uprobes and backend.uprobes.has_multi
        )
        self._is_preloaded = plan.is_preloaded
        chooser = Chooser(
            list(map(Pattern, options.probes)),
            options.select_file,
            self._is_preloaded,
            self._can_probe_libraries,
        )
        self.links = probes = None
        if kernel := backend.uprobes:
            markers = list(map(MarkerPattern, options.markers))
            probes = Probes(chooser, markers, kernel, stacks, self._tree, show_progress)
            probes.open_named_files(self.processes.files)
            probes.expect(plan.library_paths, self.processes.files)
            self.links = Links(probes, kernel, self._writer, self.note, self.origin)
        self._probe_readings = ProbeReadings(
            options, self.links, plan.kernel, self.processes, stacks, self._tree
        )
        timers = RuntimeTimers(self._tree, stacks, chooser, probes)
        services = Services(
            *(self.processes, self._tree, timers, stacks, self._pauses, self._reports, self._ticks),
            *(self._writer, self.note, counter_count, backend.counts_of, trace),
        )
        self.in_process = InProcess(options, backend.slots_fd, services)
        self._perf = PerfContexts(self.processes, self.in_process, self._pauses, self._ticks)
        self._io = IoReadings(backend.io, self._tree)
        self._deaths = Deaths(
            self.processes, stacks, self._waits, self._tree, self._writer, self.origin
        )
        self._gauges = Gauges(options.gauges, self._tree, trace)
        self.status.notes += self._gauges.warnings

    def begin(self) -> None:
        """The delay counts from now."""
        options = self.options
        begin = time.monotonic_ns() + int(options.delay * 1e9) if options.delay else 0
        self.backend.configure_timers(begin, options.starts_paused, options.by_call_site)
        self._pauses.restart(begin)

    def note(self, text: str) -> None:
        notes = self.status.notes
        if text not in notes and _TOO_MANY_NOTES not in notes:
            notes.append(text if len(notes) < _MAX_NOTES else _TOO_MANY_NOTES)

    @property
    def slice_end(self) -> int:
        """A short run gets fine slices; a long one is not woken more than it needs."""
        length = (self._slice_start - self.origin) // 16
        return self._slice_start + min(max(length, SHORTEST_SLICE), LONGEST_SLICE)

    @property
    def next_visit(self) -> int:
        interval = self.in_process.log_interval
        return min(self.slice_end, self._drained_at + interval) if interval else self.slice_end

    def take_batch(self) -> None:
        batch = self.backend.drain()
        self._drained_at = batch.time
        if len(batch.samples) > own_heap.MANY_SAMPLES:
            own_heap.keep_for_many_samples()
        self.in_process.read_logs()
        self._unfiled = batch.samples
        self._samples.learn_chains(batch)
        for event in batch.events:
            self._apply(event)
        self._file_samples_before(batch.time + 1)
        if batch.markers is not None and len(batch.markers):
            is_report = batch.markers["site"] >= layouts.FIRST_REPORT
            self._probe_readings.add_markers(batch.markers[~is_report])
            self._reports.add_markers(batch.markers[is_report], layouts.FIRST_REPORT)
        if self._trace:
            if batch.traced is not None:
                self._trace.add_from_bpf(batch.traced, self._waits, self._probe_readings.marked)
            self._trace.follow(self.processes.changed, self.processes.ended)
            self._trace.reach(batch.time)
        self._samples.forget_chains(batch, self.processes.ended)
        self._follow_processes()

    def _file_samples_before(self, moment: int) -> None:
        count = int(self._unfiled["time"].searchsorted(np.uint64(moment)))
        self._samples.add(self._unfiled[:count])
        self._unfiled = self._unfiled[count:]

    def _apply(self, event: events.Event) -> None:
        processes = self.processes
        match event:
            case events.LateSample() if self._find_context(event):
                self._samples.add_late(event)
            case events.KernelTime() if self._find_context(event):
                self._samples.add_kernel_time(event)
            case events.Sleeper() if self.options.is_sampling:
                self._samples.add_sleeper(event)
            case events.Signalled() if thread := processes.threads.get(event.thread):
                if log := self.in_process.log_of(thread):
                    event.context = log.context_at(self._ticks.at(event.time))
                if event.number == signal.SIGTERM:
                    self.deadline.warn(ends_recording=False)
                self._deaths.add(event)
            case events.Waited():
                self._perf.file_waits(event, self._waits, self._trace)
            case events.WakeUpDelay():
                self._waits.move_wake_up_delay(event.thread, event.delay)
            case events.Mapped() if process := processes.by_pid.get(event.pid):
                mapping = processes.mapping_of(event)
                if process.space.is_replaced_by(mapping):
                    self._file_samples_before(event.time)
                    self.in_process.read(process)
                processes.add_mapping(process, mapping)
            case events.MappingsDropped():
                self._file_samples_before(event.time)
                if process := processes.by_pid.get(event.pid):
                    self._leave_program(process, event.time)
                processes.drop_mappings(event)
            case events.MappingsMissed():
                for mapped in processes.present_mappings(event.time):
                    self._apply(mapped)
            case events.ThreadStarted():
                self._start_thread(event)
            case events.ThreadStatus():
                processes.update_thread(event)
            case events.Executed():
                processes.execute(event)

    def _start_thread(self, event: events.ThreadStarted) -> None:
        is_new_process = event.pid not in self.processes.by_pid
        self.processes.start_thread(event)
        if is_new_process:
            if parent := self.processes.by_pid.get(event.parent_pid):
                self.in_process.read_pauses(parent)
            self._pauses.start(self.processes.by_pid[event.pid], parent, event.time)

    def _find_context(self, event: events.LateSample | events.KernelTime) -> bool:
        """False for one from a pause."""
        if self.backend.slots_fd is not None or self._perf.fill_in(event):
            return True
        self._samples.left_out["samples_paused"] += getattr(event, "count", 1)
        return False

    def _leave_program(self, process: Process, exec_time: int | None = None) -> None:
        """Names its timers and call sites while its mappings are still known."""
        self.in_process.finish(process, exec_time)
        if self.options.by_call_site or (self.links and self.links.probes.times_libraries):
            self._read_totals()

    def _read_totals(self) -> None:
        timers, waits = self.backend.read_totals()
        if tables.length(timers):
            self._probe_readings.add_timers(timers)
        if waits:
            self._waits.add_rows(waits, self.status.ended is not None)

    def _follow_processes(self) -> None:
        processes = self.processes
        processes.old_images += [each.image for each in processes.ended if each.image is not None]
        for image in processes.old_images:
            self._unwinding.drop(image)
        self._unwinding.publish(processes.changed, processes.by_pid.values())
        if self.links:
            self.links.leave_changing_files()
            for process in processes.changed:
                if process.live_threads or process in processes.ended:
                    (self.links.uncover if process.has_left else self.links.cover)(process)
        self.in_process.make_room()
        for process in processes.ended:
            self._leave_program(process)
            process.space = AddressSpace()
            if self.links:
                self.links.uncover(process)
        processes.changed, processes.ended, processes.old_images = set(), [], []

    def write_slice(self) -> None:
        is_last = self.status.ended is not None
        self._io.read()
        self.in_process.read_all(is_last)
        self._read_totals()
        self._deaths.write()
        now = time.monotonic_ns()
        if self.options.gauges:
            running = (each for each in self.processes.by_pid.values() if not each.is_held)
            self._gauges.read([each for each in running if not self._pauses.is_paused(each, now)])
        span = self._slice_start - self.origin, now - self.origin
        piece = self._tree.slice_of(*span, self._samples.take(), self._waits.take(), is_last)
        piece.pauses = self._pauses.take(self._slice_start, now)
        self._writer.write_slice(piece)
        self._slice_start = now
        counters = Counter(self.backend.counters())
        counters.update(self._samples.left_out)
        counters.update(self.in_process.losses + self._reports.losses + self._io.losses)
        if self._probe_readings.values_not_finite:
            counters["values_not_finite"] += self._probe_readings.values_not_finite
        if self._trace:
            traced = self._trace.commit(self._tree, counters, is_last)
            self.status.trace = dataclasses.asdict(traced)
        self.status.counters = dict(counters)
        self.status.estimated_counters = self.backend.estimated_counters
        self.status.timer_notes = self._tree.warnings() + self.in_process.warnings()
        self._writer.write_status(self.status)
        self.storage.make_room(self._trace)
        if now > self._naming_due:
            self.start_naming()
        self._naming.advance()
        if self.links and not is_last:
            self._throttle_unless_debugged(self.links)
            self.links.renew_orphans()
        if self._affinity:
            self._affinity.avoid(self.processes.by_pid.values())
        self.deadline.forget_if_survived()
        if not is_last:
            self.processes.forget_ended()
            self._close_unused_files()

    def _throttle_unless_debugged(self, links: Links) -> None:
        """A debugger takes a probe's trap for the program's code, and may put it back later."""
        is_debugged = links.has_debugger()
        self._probe_readings.throttle(may_remove=not is_debugged)
        if is_debugged and _DEBUGGED not in self.status.notes:
            self.note(_DEBUGGED)
            if _DEBUGGED in self.status.notes:
                self._say.say(f"warning: {_DEBUGGED}")

    def _close_unused_files(self) -> None:
        files = self.processes.files
        if not files.are_many or self.options.tracks_memory:  # a leak may lie in any of them
            return
        living = self.processes.by_pid.values()
        needed = {mapping.file for process in living for mapping in process.space.mappings}
        needed |= self._stacks.unnamed.keys() | (self.links.files if self.links else set())
        is_naming = self._naming.is_busy
        files.close_unless(lambda file: file in needed or (is_naming and file.module is not None))

    def start_naming(self) -> None:
        self._naming.start()
        self._naming_due = time.monotonic_ns() + NAMING_INTERVAL

    def advance_naming(self) -> bool:
        """Whether what was started is stored."""
        self._naming.advance()
        return not self._naming.is_busy

    def stop(self, why: str) -> None:
        """Saves everything but the names, and then lets go of the kernel."""
        self.backend.stop()
        self.take_batch()
        self.status.ended = why
        self.write_slice()
        if self.links:
            self.links.uncover_all()

    def _closing_notes(self, saw_the_program: bool) -> Iterator[str]:
        options, processes, links = self.options, self.processes, self.links
        if saw_the_program:
            yield from closing_notes.on_what_matched_nothing(
                options, processes, links, self._is_joined
            )
        yield from closing_notes.on_unused_settings(options, processes)
        if not (self._can_probe_libraries or (links and links.probes.times_libraries)):
            yield from closing_notes.on_untimed_libraries(
                self.backend, processes, self._is_preloaded
            )

    def finish(self, saw_the_program: bool = True) -> None:
        """A launcher's collector may have seen none of it."""
        try:
            for text in self._closing_notes(saw_the_program):
                self.note(text)
            self._writer.write_status(self.status)
            self.storage.copy_spool()
            if not self._naming.finish(
                self._show_progress, lambda: self.deadline.is_past_for_naming
            ):
                self.note(_NO_TIME_FOR_NAMES)
                self._writer.write_status(self.status)
        finally:
            self.storage.close(self._trace, self._slice_start - self.origin)
