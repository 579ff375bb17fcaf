"""The collector, which turns a backend's batches into a recording's slices."""

import select
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from tausample import runtime
from tausample.backend.interface import Backend
from tausample.catalog.collector import NO_TIME_FOR_NAMES
from tausample.catalog.notes import Note
from tausample.linux import malloc_tuning
from tausample.recording import schema
from tausample.sampler.backends.perf.backend import PerfBackend
from tausample.sampler.backends.polling import PolledProcesses
from tausample.sampler.collector import closing_notes, header
from tausample.sampler.collector.affinity import Affinity
from tausample.sampler.collector.deadline import Deadline
from tausample.sampler.collector.merge import Merge
from tausample.sampler.collector.plan import Plan
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.processes.tracker import Process, Processes
from tausample.sampler.settings.options import Messages, Options
from tausample.sampler.sources import registry
from tausample.sampler.store import clocks
from tausample.sampler.store.storage import Storage
from tausample.sampler.store.store import Store
from tausample.sampler.store.symbolization import Symbolization
from tausample.sampler.system import output
from tausample.sampler.system.parent_reader import ParentReader

# The time between two rounds of symbolization, each of which takes about half a second of CPU time.
# The first round comes after half of this.
SYMBOLIZATION_INTERVAL = 600_000_000_000
_MOST_BATCHES_IN_A_HOLD = 8
_TRIM_INTERVAL = 20_000_000_000
_MANY_SAMPLES = 20_000  # in one batch
# A slice ends with the last batch if that is no older than this when the sources have been flushed.
# The second is for the longer slices of a full node.
_FRESH_BATCH, _FRESH_ON_A_FULL_NODE = 5_000_000, 25_000_000
# Sums that were read longer than this before a slice's end are read again.
_STALE_FLUSH = 500_000_000


class Collector:
    """Records one node: drains the backend, drives the sources, and writes time slices.

    `command` is empty when attaching to `pid`. `joined` means that an MPI launcher has started the
    collector, and that ranks register with it as they start. `advice` says what the backend lacks.

    A session calls `begin`, then `take_batch` and `write_slice` in its loop, then `stop` and
    `finish`. Times are CLOCK_MONOTONIC, and the recording's count from `origin`.
    """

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
        advice: Note | None = None,
    ) -> None:
        self.backend, self.options, self._is_joined = backend, options, joined
        self.status, self.deadline = schema.Status(advice=advice), Deadline()
        self.origin = self._drained_at = self._polled_at = time.monotonic_ns()
        self._is_batch_due = False
        # The processes that the backend could not adopt.
        self.polled = PolledProcesses(plan.request.measures_waits)
        self._waiters: select.poll | None = None
        self._on_waiters: Callable[[], None] = lambda: None
        description = header.describe(
            backend=backend, options=options, plan=plan, command=command, pid=pid, joined=joined
        )
        clocks.describe(description, directory)
        self._storage = Storage(
            options=options,
            path=directory / output.file_name(pid),
            header=description,
            status=self.status,
            say=say,
        )
        self.processes = Processes(self._storage.writer, self.origin, description.rank_variables)
        self.processes.held_pids = {pid} if command else set()
        store = self._store = Store(
            options=options,
            request=plan.request,
            backend=backend,
            writer=self._storage.writer,
            processes=self.processes,
            origin=self.origin,
            is_launched=bool(command),
            command=plan.command,
            expected_libraries=plan.expected_libraries,
            preparations=plan.preparations,
            say=say.say,
            show_progress=(lambda *_: None) if joined else say.progress,  # not from every node
        )
        for note in options.warnings:
            self.note(note)
        self._sources = [each(store) for each in registry.source_types() if each.is_wanted(store)]
        for source in self._sources:
            source.on_open(self._sources)
        self._merge = Merge(
            store,
            self._sources,
            on_launcher=self._storage.expect_nodes,
            on_sigterm=lambda: self.deadline.warn(is_for_the_job=False),
        )
        self._symbolization = Symbolization(store)
        self._symbolization_due = self.origin + SYMBOLIZATION_INTERVAL // 2
        self._trim_due = self.origin + _TRIM_INTERVAL
        self._affinity = None if options.collector_cpus else Affinity(description.cores)
        stand_ins = "" if store.backend.bpf else options.needs.runtime_features_without_bpf
        stand_ins += "".join(each.runtime_features for each in self._sources)
        self.requests = runtime.Requests(
            wraps_mpi=options.preloads,
            waits_for_probes=store.probing.needs_handshake,
            features=options.needs.runtime_features + stand_ins,
        )

    # The status and the notes.

    @property
    def advice(self) -> Note | None:
        """What the backend lacks, and how to get it."""
        return self.status.advice

    @property
    def has_stopped(self) -> bool:
        return self.status.ended is not None

    def set_exit_status(self, exit_status: int) -> None:
        self.status.exit_status = exit_status

    def note(self, note: Note) -> None:
        """Adds a note to the recording, unless it has that note already."""
        self._store.notes.add(note)

    def withdraw_note(self, note: Note) -> None:
        self._store.notes.withdraw(note)

    def _write_status(self) -> None:
        self.status.notes = self._store.notes.all()
        self._store.writer.write_status(self.status)

    # The files.

    @property
    def directory(self) -> Path:
        """The recording's folder. It changes if it is deleted and cannot get its name back."""
        return self._storage.directory

    @property
    def is_out_of_room(self) -> bool:
        """Whether so much is waiting for disk space that the recording must stop."""
        return self._storage.is_out_of_room

    @property
    def is_all_written(self) -> bool:
        """False while some of the recording is waiting in memory for disk space."""
        return not self._store.writer.failure

    def copy_spool(self) -> None:
        """Copies the --spool file to the recording, in case the collector is killed."""
        self._storage.copy_spool()

    def empty_spool(self) -> None:
        """Moves the --spool file to the recording for good."""
        self._storage.empty_spool()

    # What starting processes need. store/services.py describes each call.

    @property
    def has_uprobes(self) -> bool:
        return self._store.probing.is_available

    def serve_arena(self, connection: socket.socket, process: Process) -> None:
        self._store.arenas.serve(connection, process)

    def note_giving_up(self, process: Process, environment: bytes) -> None:
        self._store.arenas.note_giving_up(process, environment)

    def watch_for_waiters(self, listener: socket.socket, on_waiters: Callable[[], None]) -> None:
        """Has `on_waiters` called before a batch is applied, if `listener` has connections.

        It can then tell `note_wait` which of the batch's waits were for the collector. BPF needs
        none of this, since its waits have stacks.
        """
        if not self.backend.bpf:
            self._waiters, self._on_waiters = select.poll(), on_waiters
            self._waiters.register(listener, select.POLLIN)

    def note_wait(self, tid: int, began: int, end: int) -> None:
        """Takes a span in which a thread waits for the collector. A later call may shorten it."""
        if not self.backend.bpf:
            self._store.waits.expect_held(tid, began, end)

    def read_through_parent(self, connection: socket.socket) -> None:
        """Takes a socket on which an ancestor of the program reads it for us."""
        self._store.inspector.parent = ParentReader(connection)

    def answer_handshake(self, process: Process, is_still_waiting: Callable[[], bool]) -> None:
        self._store.probing.answer_handshake(process, is_still_waiting)

    def probe_before_exec(self, process: Process, path: str) -> MappedFile | None:
        return self._store.probing.attach_before_exec(process, path)

    def insist_on_matches(self) -> None:
        self._store.probing.insist_on_matches()

    # Batches and slices.

    def begin(self) -> None:
        """Starts --delay from now. It may be called again while no program has run yet."""
        options = self.options
        begin = time.monotonic_ns() + int(options.delay * 1e9) if options.delay else 0
        if self.backend.bpf:
            self.backend.bpf.configure_timers(begin, options.starts_paused, options.by_call_site)
        self._store.pauses.restart(begin)

    @property
    def slice_end(self) -> int:
        """When `write_slice` is next due."""
        return self._store.schedule.due

    @property
    def next_visit(self) -> int:
        """When `take_batch` is next due, unless the backend wakes the session before that."""
        if self._is_batch_due:
            return self._drained_at
        due = self.slice_end
        for source in self._sources:
            if source.poll_interval:
                due = min(due, self._polled_at + source.poll_interval)
        return due

    def _is_launcher(self, pid: int) -> bool:
        """Each line that a rank prints wakes one, so its sleeps are no reason for a batch."""
        return pid in self.processes.by_pid and self.processes.by_pid[pid].is_launcher

    def put_off_batch(self) -> bool:
        """Moves `next_visit` on if its batch would be of no use, and returns whether it did."""
        now, backend = time.monotonic_ns(), self.backend
        if self._is_batch_due or now >= self.slice_end or not isinstance(backend, PerfBackend):
            return False
        if not (self._affinity and self._is_node_full):
            return False
        if not all(each.can_wait() for each in self._sources if each.poll_interval):
            return False
        if not backend.can_wait(cpu_count=self._affinity.cpu_count, may_sleep=self._is_launcher):
            return False
        self._polled_at = now
        return True

    def take_batch(self) -> None:
        """Applies all that the backend has to report.

        A source may stop a starting rank to attach its probes. Ranks that start meanwhile get
        theirs in further batches, before the first is released to communicate with them.
        """
        holds, self._is_batch_due = self._store.holds, False
        try:
            for _ in range(_MOST_BATCHES_IN_A_HOLD):
                held_before, batch = len(holds.pids), self.backend.drain()
                batch.events += self.polled.poll(batch.time)
                self._drained_at = self._polled_at = batch.time
                if len(batch.samples) > _MANY_SAMPLES:
                    malloc_tuning.keep_large()
                if self._waiters and self._waiters.poll(0):
                    self._on_waiters()
                self._merge.take(batch)
                if len(holds.pids) == held_before:
                    break
        finally:
            holds.release()

    def _flush(self, is_last: bool) -> None:
        for source in self._sources:
            source.flush(is_last)

    def _gather_slice(self, is_last: bool) -> int:
        """Has the sources add what they have measured, and returns the time that it reaches.

        Running sums reach the moment at which they are read, but samples and exits are known only
        up to the last batch. The collector may be held up anywhere, so it checks that they agree.
        """
        flushed_at = time.monotonic_ns()
        self._flush(is_last)
        if is_last:
            return time.monotonic_ns() if self.processes.by_pid else self._store.reached
        fresh = _FRESH_ON_A_FULL_NODE if self._is_node_full else _FRESH_BATCH
        if time.monotonic_ns() - self._drained_at > fresh:
            self.take_batch()
            self._is_batch_due = True  # so that the session acts on this batch's exits at once
            if self._drained_at - flushed_at > _STALE_FLUSH or not self.processes.by_pid:
                self._flush(is_last)
        return self._store.reached

    @property
    def _is_node_full(self) -> bool:
        """Whether slices and batches must be rare, because their time is taken from the ranks.

        A hot uprobe costs far more than they do, and is throttled only at a slice's end.
        """
        if not self._affinity or self.options.wants_uprobes:
            return False
        return self._affinity.is_crowded_out(self.processes.by_pid.values())

    def write_slice(self) -> None:
        """Writes all that has happened since the last call, and then the status."""
        store, is_last = self._store, self.has_stopped
        end = max(self._gather_slice(is_last), store.schedule.start)
        store.write_slices(end, is_last)
        store.schedule.advance(start=end, now=time.monotonic_ns(), is_node_full=self._is_node_full)

        losses = Counter(self.backend.losses())
        losses.update(+store.losses)
        self.status.counters = dict(losses)
        store.notes.replace("overlaps", store.tree.overlap_notes())
        for source in self._sources:
            source.update_status(self.status, is_last)
        self._write_status()
        self._storage.look_after(store.trace)

        if time.monotonic_ns() > self._symbolization_due:
            self.start_symbolization()
        self._symbolization.advance()
        if self._affinity:
            self._affinity.avoid(self.processes.by_pid.values())
        self.deadline.forget_if_survived()
        if not is_last:
            for source in self._sources:
                source.after_slice()
            self.processes.forget_ended()
            self._close_unused_files()
            if end > self._trim_due:
                malloc_tuning.give_back()
                self._trim_due = end + _TRIM_INTERVAL

    def _close_unused_files(self) -> None:
        files = self.processes.files
        if not files.are_many or any(source.needs_unmapped_files for source in self._sources):
            return
        living = self.processes.by_pid.values()
        needed = {mapping.file for process in living for mapping in process.space.mappings}
        needed.update(self._store.stacks.unnamed, *(each.files_in_use() for each in self._sources))
        is_busy = self._symbolization.is_busy
        files.close_unless(lambda file: file in needed or (is_busy and file.module is not None))

    # Symbolization, which runs in the background.

    def start_symbolization(self) -> None:
        """Begins to name the frames that are new, unless a round is under way."""
        self._symbolization.start()
        self._symbolization_due = time.monotonic_ns() + SYMBOLIZATION_INTERVAL

    def advance_symbolization(self) -> bool:
        """Lets the round go on, and returns whether all its names are stored."""
        self._symbolization.advance()
        return not self._symbolization.is_busy

    def store_finished_names(self) -> None:
        """Stores the names from the binaries that are done, while the round goes on."""
        self._symbolization.store_finished()

    # The end. `saw_the_program` is False for a launcher's collector whose ranks all ran elsewhere.

    def _set_closing_notes(self, saw_the_program: bool) -> None:
        notes = []
        if saw_the_program:
            notes = closing_notes.on_what_matched_nothing(
                self.options,
                self.processes,
                of_sources=(note for each in self._sources for note in each.unmatched_notes()),
                is_joined=self._is_joined,
            )
        notes += closing_notes.on_unused_settings(self.options, self.processes)
        self._store.notes.replace("closing", notes)

    def save_early(self, saw_the_program: bool = True) -> None:
        """Saves all that the recording would hold if it ended now, except for symbol names."""
        self._set_closing_notes(saw_the_program)
        for source in self._sources:
            source.before_early_save()
        self.write_slice()
        self._storage.copy_spool()

    def stop(self, why: str) -> None:
        """Saves everything but the names, and then lets go of the program and the kernel."""
        self._waiters = None
        self.backend.stop()
        self.polled.stop()
        self.take_batch()
        self.status.ended = why
        self.write_slice()
        for source in self._sources:
            source.close()

    def finish(self, saw_the_program: bool = True) -> None:
        """Adds the closing notes and the names, and closes the files."""
        store = self._store
        try:
            self._set_closing_notes(saw_the_program)
            self._write_status()
            self._storage.copy_spool()
            if not self._symbolization.finish(
                store.show_progress, lambda: self.deadline.is_past_for_symbolization
            ):
                self.note(NO_TIME_FOR_NAMES())
                self._write_status()
        finally:
            self._storage.close(store.trace, store.schedule.start - self.origin)
