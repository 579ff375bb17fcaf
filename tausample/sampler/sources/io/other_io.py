"""The row of other I/O: what /proc/PID/io shows beyond the calls that the runtime has counted.

The kernel adds a child's totals to its parent's when that waits for it. So whatever could not be
read from a process before its end, as from a short static program, is still found: in its parent.
"""

import math
import os
import time
from dataclasses import dataclass, field

import numpy as np

from tausample.backend.events import ThreadStarted
from tausample.catalog import io
from tausample.columns.tables import Array
from tausample.runtime.io.reader import IoCounts
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.io import kernel_totals
from tausample.sampler.store.store import Store

# The kernel counts a child's end before the backend reports it, and our own reads before we do.
# So a reading of a living process is used only when it is this old.
_SETTLING_TIME = 50_000_000
_MOST_NAMED_PROGRAMS = 8


@dataclass(eq=False)
class _Ledger:
    """One process's account with the kernel. Pairs are the bytes read and the bytes written."""

    parent: "_Ledger | None"
    # What is not to be recorded: all from before the recording, the wrapped calls of its earlier
    # programs, what its ended children account for, and what has been recorded.
    known: Array
    settled_at: int
    counts: IoCounts | None = None  # of its present program
    reading: Array = field(default_factory=lambda: np.zeros(2))  # the kernel's latest totals
    read_at: int = 0
    calls_under_way: Array | None = None  # then; the reading may have their bytes already
    has_final_reading: bool = False
    has_ended: bool = False
    was_paused: bool = False  # at some time since it was last settled


@dataclass
class _Supervised:
    """The program of `run`, whose parent is not recorded."""

    ledger: _Ledger
    supervisor: int
    earlier_children: Array
    process: Process | None = None  # once it has ended


class OtherIo:
    """Keeps a ledger for each living process, and records what is left over in each."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ledgers: dict[int, _Ledger] = {}  # by a process's first thread
        self._supervised: _Supervised | None = None
        self._unwrapped: dict[str, None] = {}  # programs that the runtime has not reached
        if not store.is_launched:
            store.notes.add(io.ATTACHED())
        elif not store.options.preloads:
            store.notes.add(io.NOT_PRELOADED())

    def start(self, event: ThreadStarted) -> None:
        """Takes the first thread of a new process."""
        processes = self._store.processes
        parent = processes.by_pid.get(event.parent_pid)
        earlier = kernel_totals.of_process(event.tid) if event.existed else np.zeros(2)
        if earlier is None:
            self._store.losses["io_totals_unread"] += 1
            earlier = np.full(2, math.inf)
        ledger = self._ledgers[event.thread] = _Ledger(
            parent=self._ledgers.get(parent.first_thread) if parent else None,
            known=earlier,
            settled_at=max(event.time, self._store.origin),
        )
        supervisor = event.pid in processes.held_pids and kernel_totals.supervisor_of(event.pid)
        if supervisor and (children := kernel_totals.of_children(supervisor)) is not None:
            self._supervised = _Supervised(ledger, supervisor, children)

    def attach(self, process: Process, counts: IoCounts) -> None:
        """Takes the counts of a process's present program."""
        self._ledgers[process.first_thread].counts = counts

    def detach(self, process: Process) -> None:
        """Takes those counts for the last time, after an exec or the exit."""
        ledger = self._ledgers[process.first_thread]
        assert ledger.counts
        if (totals := ledger.counts.totals_at_exit()) is not None:
            ledger.reading, ledger.has_final_reading = np.maximum(ledger.reading, totals), True
        ledger.known = ledger.known + ledger.counts.explained()
        ledger.counts = ledger.calls_under_way = None

    def _note_pauses(self, process: Process, ledger: _Ledger, until: int) -> None:
        start, end = np.array([ledger.settled_at]), np.array([max(until, ledger.settled_at)])
        measured = self._store.pauses.measured_between(process, start, end)
        ledger.was_paused = bool(measured[0] < end[0] - start[0])
        ledger.settled_at = int(end[0])

    def _note_if_unwrapped(self, process: Process) -> None:
        store = self._store
        is_expected = not (store.is_launched and store.options.preloads)
        if is_expected or process.exec_time is None or store.reach.of(process).has_arena:
            return
        name = os.path.basename(process.record.executable)
        if name and len(self._unwrapped) < _MOST_NAMED_PROGRAMS:
            self._unwrapped[name] = None

    def _record(self, process: Process, ledger: _Ledger) -> None:
        """Records what the last reading has that is not known yet."""
        if process.has_left:  # another collector records it, and none of it is for its parent
            ledger.known = np.full(2, math.inf)
        rest = ledger.reading - ledger.known
        if ledger.counts and ledger.calls_under_way is not None:
            rest[ledger.counts.are_still_under_way(ledger.calls_under_way)] = 0
        if ledger.counts:
            rest -= ledger.counts.explained() + ledger.counts.promised()
        rest = np.maximum(rest, 0)
        ledger.known = ledger.known + rest
        if ledger.was_paused or not rest.any():
            return
        self._note_if_unwrapped(process)
        for direction, size in zip((io.READ, io.WRITE), rest.tolist(), strict=True):
            if size:
                self._store.tree.add_value(
                    io.OTHER_BYTES(direction=direction),
                    size,
                    thread=min(process.live_threads, default=process.first_thread),
                    moment=self._store.end_of(process),
                )

    def _settle(self, process: Process, ledger: _Ledger, until: int) -> None:
        self._note_pauses(process, ledger, until)
        self._record(process, ledger)

    def end(self, process: Process) -> None:
        """Closes the ledger of a process that has ended."""
        ledger = self._ledgers.pop(process.first_thread)
        self._settle(process, ledger, self._store.end_of(process) or self._store.reached)
        ledger.has_ended = True
        parent, ledger.parent = ledger.parent, None
        if parent and not parent.has_ended:
            parent.known = parent.known + ledger.known
        elif self._supervised and self._supervised.ledger is ledger:
            self._supervised.process = process
        elif not (ledger.has_final_reading or np.isinf(ledger.known).any()):
            self._store.losses["io_ends_unread"] += 1

    def _read(self, process: Process, ledger: _Ledger) -> bool:
        if (totals := kernel_totals.of_process(min(process.live_threads.values()))) is None:
            return False
        ledger.reading, ledger.read_at = totals, time.monotonic_ns()
        ledger.calls_under_way = None
        return True

    def _is_starting(self, process: Process, ledger: _Ledger) -> bool:
        """Whether a process's runtime has yet to say how much it has read itself."""
        has_said = ledger.counts and ledger.counts.count("own_reads")
        return self._store.reach.of(process).has_runtime and not has_said

    def _follow(self, process: Process, ledger: _Ledger) -> None:
        if ledger.read_at:
            if self._store.reached - ledger.read_at < _SETTLING_TIME:
                return
            if not self._is_starting(process, ledger):
                self._settle(process, ledger, ledger.read_at)
        if self._read(process, ledger) and ledger.counts:
            ledger.calls_under_way = ledger.counts.calls_under_way()

    def _finish(self, living: list[tuple[Process, _Ledger]]) -> None:
        """Takes the last readings. A process that gives none may be in its parent's already."""
        living.sort(key=lambda pair: pair[0].record.id)
        are_read = [self._read(process, ledger) for process, ledger in living]
        for (process, ledger), is_read in zip(reversed(living), reversed(are_read), strict=True):
            if not self._is_starting(process, ledger):
                self._settle(process, ledger, time.monotonic_ns())
            if ledger.parent and not is_read:
                explained = ledger.counts.explained() if ledger.counts else 0
                ledger.parent.known = ledger.parent.known + ledger.known + explained
        program = self._supervised
        if not (program and program.process):
            return
        if (totals := kernel_totals.of_children(program.supervisor)) is not None:
            program.ledger.reading = totals - program.earlier_children
            self._record(program.process, program.ledger)

    def flush(self, is_last: bool) -> None:
        """Records what the living processes have added, and reads them anew."""
        living = [
            (process, self._ledgers[process.first_thread])
            for process in self._store.processes.by_pid.values()
            if not process.is_held
        ]
        if is_last:
            self._finish(living)
        else:
            for process, ledger in living:
                self._follow(process, ledger)
        if self._unwrapped:
            self._store.notes.replace("io", [io.NOT_WRAPPED(programs=sorted(self._unwrapped))])
