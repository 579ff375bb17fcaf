"""The store: everything that sources share."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from tausample.backend.interface import Backend
from tausample.backend.request import Request
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.recording import schema, trace_file
from tausample.recording.writer import Writer
from tausample.runtime.reader.ticks import Ticks
from tausample.sampler.processes.tracker import Process, Processes
from tausample.sampler.selection.choosing import Chooser
from tausample.sampler.selection.libraries import Family
from tausample.sampler.selection.reach import Reach
from tausample.sampler.settings.options import Options
from tausample.sampler.settings.patterns import Pattern
from tausample.sampler.store import late_slices
from tausample.sampler.store.data_sizes import DataSizes
from tausample.sampler.store.notes import Notes
from tausample.sampler.store.pauses import Pauses
from tausample.sampler.store.sample_counts import SampleCounts
from tausample.sampler.store.services import Arenas, Probing, PythonFrames, Unwinder
from tausample.sampler.store.slice_schedule import SliceSchedule
from tausample.sampler.store.stacks import Stacks
from tausample.sampler.store.timer_tree import TimerTree
from tausample.sampler.store.tracing import Tracing
from tausample.sampler.store.waits import Waits
from tausample.sampler.system.inspector import Inspector
from tausample.sampler.system.x86_64_holding import Holds

_P = TypeVar("_P")


class Store:
    """What sources read from and write into. Times are CLOCK_MONOTONIC unless noted."""

    def __init__(
        self,
        *,
        options: Options,
        request: Request,
        backend: Backend,
        writer: Writer,
        processes: Processes,
        origin: int,
        is_launched: bool,
        command: Sequence[str],
        expected_libraries: Sequence[tuple[str, Family]],
        preparations: Sequence[object],
        say: Callable[[str], None],
        show_progress: Callable[[str, float], None],
    ) -> None:
        # What was asked for.
        self.options, self.request, self.backend = options, request, backend
        self.is_launched = is_launched  # and not attached to
        self.command = command  # empty when attaching
        self.chooser = Chooser(list(map(Pattern, options.probes)), options.select_file)
        self.expected_libraries = expected_libraries  # that the runtime is unlikely to reach
        self._preparations = preparations
        self.say, self.show_progress = say, show_progress  # to the terminal, at once

        # The state of the program.
        self.processes = processes
        self.reach = Reach(is_launched, options.preloads, options.wants_uprobes)
        self.ticks = Ticks()
        self.pauses = Pauses(processes, self.ticks, origin, options.starts_paused)
        self.holds = Holds()  # stops processes until the collector has caught up with them
        self.inspector = Inspector()
        self.origin = origin  # the recording's times count from here
        # How far the program's time has come: to the last batch, or to the end of all processes.
        self.reached = origin

        # What goes into the recording.
        self.writer, self.schedule = writer, SliceSchedule(origin)
        self.stacks = Stacks(writer)
        self.sample_counts = SampleCounts(self.stacks)
        self.data_sizes = DataSizes(processes)
        self.tree = TimerTree(writer, len(request.counters))
        self.waits = Waits()
        self.sample_columns = late_slices.MOMENT | schema.with_counters(
            schema.SAMPLES, len(request.counters)
        )
        self.samples: list[Table] = []  # for the next slice, with those columns
        self.single_samples: list[tuple[int, ...]] = []  # the same, as rows
        # Events that stand in for a process's last ones, in case the collector is killed first.
        self.provisional_events: dict[Process, list[Table]] = {}
        self.losses: Counter[str] = Counter()  # since the start; catalog/ has their wording
        self.notes = Notes()
        self.trace: Tracing | None = None
        if options.traces:
            path = trace_file.path_beside(writer.path)
            self.trace = Tracing(options, path, processes, origin)

        # What sources provide for one another.
        self.arenas, self.probing = Arenas(), Probing()
        self.python = PythonFrames(self.stacks)
        self.unwinder: Unwinder
        # With counters: the stack `[estimate] ROUTINE` of each thread that has ended in this slice.
        self.start_stacks: dict[int, int] = {}
        self.bpf_timer_ids: dict[int, int] = {}  # for the timers that BPF numbers in its own way

    def preparation(self, kind: type[_P]) -> _P:
        """Returns a source's preparation, by its class."""
        return next(each for each in self._preparations if isinstance(each, kind))

    def end_of(self, process: Process) -> int | None:
        """Returns when a process ended; None while it lives."""
        if process.live_threads:
            return None
        ends = map(self.processes.end_of, process.last_with_tid.values())
        return max(filter(None, ends), default=None)

    def gather_single_samples(self) -> None:
        """Moves the single samples into `samples`. A row may leave out counters that are 0."""
        if rows := self.single_samples:
            zeros = (0,) * len(self.sample_columns)
            whole_rows = [row + zeros[len(row) :] for row in rows]
            self.samples.append(schema.table_of(self.sample_columns, whole_rows))
            self.single_samples = []

    def write_slices(self, end: int, is_last: bool) -> None:
        """Writes all that was added since the last call, in several slices if it is late."""
        bounds = self.schedule.bounds_until(end)
        self.gather_single_samples()
        samples, self.samples = self.samples or [schema.table_of(self.sample_columns, [])], []
        whole = self.tree.slice_of(
            start=bounds[0] - self.origin,
            end=end - self.origin,
            samples=samples[0] if len(samples) == 1 else tables.concatenate(samples),
            waits=self.waits.take(),
            is_last=is_last,
        )
        self.sample_counts.add(whole.samples)
        self.data_sizes.read(whole.samples)
        pauses = list(map(self.pauses.take, bounds, bounds[1:]))
        self.pauses.forget_ended()
        if self.waits.held:
            self.waits.forget_held_before(bounds[0])

        def life_of(thread_id: int) -> tuple[int, int]:
            if (thread := self.processes.threads.get(thread_id)) is None:
                return bounds[0], end
            return self.processes.start_of(thread), self.processes.end_of(thread) or end

        provisional = [each for parts in self.provisional_events.values() for each in parts]
        for piece in late_slices.divide(
            whole, bounds=bounds, origin=self.origin, pauses=pauses, life_of=life_of
        ):
            if piece.end == whole.end:
                self.writer.set_provisional_events(piece, provisional)
            has_rows = any(tables.length(getattr(piece, name)) for name in schema.SLICE_TABLES)
            if piece.end > piece.start or has_rows:
                self.writer.write_slice(piece)
