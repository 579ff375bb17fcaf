"""Gives the perf backend's samples their Python frames, which are read from outside.

It is imported when the first process with an interpreter is found.
"""

import contextlib
import os
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tausample.backend import events
from tausample.backend.records import PerfSampleKind
from tausample.catalog import python as notes
from tausample.columns.tables import Array
from tausample.sampler.backends.perf import python_reader
from tausample.sampler.backends.perf.python_reader import PythonReader
from tausample.sampler.processes.interpreters import Interpreter, is_greenlet
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.samples.python_chains import PythonChains
from tausample.sampler.store.store import Store
from tausample.sampler.system import procfs, yama
from tausample.symbolize.python.stacks import PythonStack
from tausample.symbolize.unwind.native import InterpreterCode

_FAULTS = PerfSampleKind.FAULTS.value
# A preemption no longer than this may be the reader's own doing. Its reading counts as any other.
_LONGEST_DISPLACEMENT = 1_000_000
# There is a note when this share of the samples lack some Python frames, and they stand for this
# many nanoseconds in each process. Imports alone, whose frames are mostly short, take less.
_LARGE_SHARE, _LONG_TIME = 0.1, 1_000_000_000


@dataclass
class _Watched:
    """A process with an interpreter."""

    interpreter: Interpreter
    code: InterpreterCode
    is_open: bool = False  # the reader can read its memory
    searched: tuple[int, int] | None = None  # for greenlet: the space's version, and its mappings


def _code_of(interpreter: Interpreter) -> InterpreterCode:
    """Where a program has Python linked in, only the largest stretch of its code counts as own."""
    loops = [bound for each in interpreter.loop_ranges[:2] for bound in each]
    own = max(interpreter.code_ranges, key=lambda each: each[1] - each[0], default=(0, 0))
    return InterpreterCode(tuple(loops), own)


def _has_own_pids(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return not os.path.samefile(f"/proc/{pid}/ns/pid", "/proc/self/ns/pid")
    return False


class PythonReadings:
    """Tells the reader of Python frames which processes to read, and takes in what it finds."""

    def __init__(self, store: Store, reader: PythonReader, chains: PythonChains) -> None:
        self._store, self._reader, self._chains = store, reader, chains
        self._watched: dict[Process, _Watched] = {}
        self._closed: set[Process] = set()  # those that the kernel has not let us read
        self._has_stayed_closed = False  # some process, to its end
        self._program_count = 0  # of all that have been watched
        self._counts = python_reader.Counts()

    # Processes.

    def watch(self, process: Process, interpreter: Interpreter) -> InterpreterCode:
        """Has a process read from now on, unless it is already. Returns what walks need of it."""
        watched = self._watched.get(process)
        if watched is None or watched.interpreter != interpreter:
            watched = self._watched[process] = _Watched(interpreter, _code_of(interpreter))
            self._program_count += 1
            self._open(process)
        space = process.space
        if watched.searched != (state := (space.version, len(space.mappings))):
            watched.searched = state
            if found := list(filter(is_greenlet, space.mappings)):
                watched.code.greenlet = found[0].start, found[0].end
        return watched.code

    def _open(self, process: Process) -> None:
        watched, pid = self._watched[process], process.record.pid
        tids = list(process.live_threads.values())
        first = tids[0] if tids else pid
        try:
            access = self._store.inspector.access(pid, first)
        except TimeoutError:
            access = None
        watched.is_open = access is not None
        if access is None:
            if procfs.is_running(first):
                self._closed.add(process)
            return
        self._closed.discard(process)
        self._reader.watch(
            pid,
            watched.interpreter.packed,
            memory_fd=access.memory_fd,
            is_nested=_has_own_pids(pid),
        )
        for tid in tids:
            self._reader.note_running(pid, tid)

    def forget(self, process: Process) -> None:
        """Takes in a process's exec or exit."""
        if self._watched.pop(process, None) is None:
            return
        self._has_stayed_closed |= process in self._closed
        self._closed.discard(process)
        pid = process.record.pid
        if self._store.processes.by_pid.get(pid) in (process, None):  # or another has its pid now
            self._reader.forget(pid)

    def _ids_of(self, thread_id: int) -> tuple[int, int]:
        """Returns the pid and tid of a thread that is read; else zeros."""
        thread = self._store.processes.threads.get(thread_id)
        if thread and (watched := self._watched.get(thread.process)) and watched.is_open:
            return thread.process.record.pid, thread.record.tid
        return 0, 0

    # Samples.

    def join(self, samples: Array) -> None:
        """Makes the `callers` of samples that are in Python the hash of both their chains."""
        thread_ids, group = np.unique(samples["thread"], return_inverse=True)
        ids = np.array(list(map(self._ids_of, thread_ids.tolist())), np.uint32)
        if not ids.any():
            return
        rows = np.empty(len(samples), python_reader.SAMPLE)
        for name in ("time", "weight", "leaf", "callers", "kind"):
            rows[name] = samples[name]
        rows["pid"], rows["tid"] = ids[group].T
        rows["keeps_frames"] = (samples["kind"] == _FAULTS) | self._store.python.keeps_interpreter
        self._reader.join(rows)
        samples["leaf"], samples["callers"] = rows["leaf"], rows["callers"]
        self._take_news()

    def _take_news(self) -> None:
        records, refusals, self._counts = self._reader.take()
        self._chains.learn(records)
        for process in map(self._store.processes.by_pid.get, refusals):
            if process and process in self._watched:
                self._open(process)

    def note_waits(self, event: events.Waited) -> None:
        if len(event.starts) and (tid := self._ids_of(event.thread)[1]):
            counts = event.is_blocked | (event.ends - event.starts > _LONGEST_DISPLACEMENT)
            self._reader.note_waits(tid, event.starts[counts], event.ends[counts])

    def kernel_stacks(self, event: events.KernelTime, periods: int) -> Counter[PythonStack]:
        """Returns the Python frames of as many of some periods in the kernel as readings show."""
        pid, tid = self._ids_of(event.thread)
        if not (tid and self._store.request.measures_waits):  # or a sleep would seem to be such
            return Counter()
        names = self._reader.place_kernel_time(
            pid, tid, since=event.since, until=event.time, periods=periods
        )
        if any(names):
            self._take_news()
        return Counter(filter(None, map(self._chains.find, names)))

    def after_batch(self, batch: events.Batch) -> None:
        self._reader.end_batch(batch.time)
        for process in list(self._closed):
            if process.live_threads:  # it may open up, as a rank does in MPI_Init
                self._open(process)
        if self._chains.drop_older_half():
            self._take_news()
            self._reader.send_again()

    def flush(self) -> None:
        """Brings the recording's counts and notes up to date."""
        self._take_news()
        counts, losses = self._counts, self._store.losses
        losses["python_readings"] = counts.readings
        losses["python_readings_dropped"] = counts.dropped
        losses["python_readings_skipped"] = counts.skipped
        losses["python_reader_cpu_time"] = counts.cpu_time
        losses["python_samples"] = counts.samples
        losses["python_samples_incomplete"] = counts.unknown
        found = []
        is_long = counts.unknown * self._reader.period > _LONG_TIME * self._program_count
        if is_long and counts.unknown >= _LARGE_SHARE * counts.samples:
            found.append(notes.MANY_UNKNOWN(share=counts.unknown / counts.samples))
        if self._closed or self._has_stayed_closed:
            found.append(notes.CLOSED_BY_YAMA() if yama.allows_only_ancestors() else notes.CLOSED())
        self._store.notes.replace("python_readings", found)
