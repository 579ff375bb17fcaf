"""The base class of sources that read a part of each process's arena.

An arena is the memory that a process's runtime measures into, and shares with the collector.
sources/runtime/ hands the arenas out, and calls every ArenaSource for each of them.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from tausample.columns.tables import Array
from tausample.runtime.reader.arena import Arena
from tausample.sampler.processes.tracker import Process, Thread
from tausample.sampler.sources.base import Source
from tausample.sampler.store.store import Store
from tausample.sampler.system import procfs

_CLOCK_ERROR = 1_000_000  # the most that a time which is converted from ticks is off


class PythonLine(NamedTuple):
    """A line of Python that the runtime has reported."""

    frame: int
    is_users: bool  # it is no library's


class ProcessArena:
    """One process's arena, and the threads that its entries belong to."""

    def __init__(
        self,
        store: Store,
        process: Process,
        arena: Arena,
        on_thread: Callable[["ProcessArena", int], None],
    ) -> None:
        """`on_thread` is called with each entry whose thread has been found."""
        self._store, self._on_thread = store, on_thread
        self.process, self.arena = process, arena
        self.threads: dict[int, Thread] = {}  # by entry
        self.hidden: set[int] = set()  # the context hashes of timers that a select file excludes
        # Names a word for which runtime.python.is_line holds. sources/python/ replaces it.
        self.python_line: Callable[[int], PythonLine] = lambda word: PythonLine(0, is_users=False)

    def _thread_of(self, entry: int) -> Thread | None:
        processes = self._store.processes
        bpf_id, tid, started = self.arena.identity(entry)
        if bpf_id:
            thread = processes.threads.get(bpf_id)
            return thread if thread and thread.process is self.process else None
        pid, own_pid = self.process.record.pid, self.arena.count("pid")
        if own_pid != pid:  # it is in another PID namespace
            tid = pid if tid == own_pid else procfs.outer_tids(pid).get(tid, 0)
        thread = self.process.last_with_tid.get(tid)
        end = thread and processes.end_of(thread)
        if end and end < self._store.ticks.time_of(started) - _CLOCK_ERROR:
            return None  # that is an earlier thread with the same tid
        return thread

    def find_threads(self, tid: int | None = None) -> None:
        """Matches new entries to threads; given a `tid`, perhaps only that thread's.

        A thread that is too new for the backend to have reported it is found by a later call.
        """
        arena = self.arena
        has_our_ids = arena.count("pid") == self.process.record.pid
        for entry in arena.ready_entries_of(tid) if tid and has_our_ids else arena.ready_entries():
            if entry not in self.threads and (thread := self._thread_of(entry)):
                self.threads[entry] = thread
                self._on_thread(self, entry)


class ArenaSource(Source):
    """A source that has a section in arenas, or rows of its own among their totals."""

    def sections(self, process: Process) -> Mapping[str, int]:
        """Returns the bytes that it needs in a process's arena, by the section's letter."""
        return {}

    def attach(self, owner: ProcessArena, sections: Collection[str]) -> None:
        """Called for a new arena, which has these sections, before the process gets it."""

    def before_totals(
        self, owner: ProcessArena, *, ended: Collection[int], exec_time: int | None, is_last: bool
    ) -> None:
        """Called before an arena's timers are read. `ended` has the entries of ended threads.

        Every context that it finds in the arena now is defined by that reading.
        """

    def read(self, owner: ProcessArena, thread_ids: Array, is_last: bool) -> None:
        """Called after an arena's timers are read. `thread_ids` is indexed by entry."""

    def detach(self, owner: ProcessArena) -> None:
        """Called after an arena's last reading, when its process has exited or called exec."""
