"""Follows the profiled processes and threads through a backend's events."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from tausample import runtime
from tausample.analysis.rules import mpi_names
from tausample.backend import events
from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.sampler.processes import moved_code, rank_ids
from tausample.sampler.processes.address_space import AddressSpace, Mapping
from tausample.sampler.processes.files import Files
from tausample.sampler.settings import tau_settings
from tausample.sampler.system import procfs, ranks, worlds
from tausample.symbolize.elf.file import decode
from tausample.text import launchers
from tausample.text.ranges import as_ranges

# An ended thread's last rows, samples and CPU time arrive late. So the thread is kept for this many
# slices, and until this many other threads have ended.
_KEPT_SLICES, _KEPT_THREADS = 3, 2048
_MOST_ARGUMENT_BYTES = 4096  # BPF sends no more of a command line


@dataclass(eq=False)
class Process:
    """The collector's state for one profiled process. `record` is the part that is stored."""

    record: schema.Process
    image: int | None  # the backend's id for its program image; None in the middle of an exec
    first_thread: int
    space: AddressSpace = field(default_factory=AddressSpace)
    live_threads: dict[int, int] = field(default_factory=dict)  # id to tid
    last_with_tid: dict[int, "Thread"] = field(default_factory=dict)  # recently ended ones too
    exec_time: int | None = None  # of its last exec, within the recording
    is_held: bool = False  # it is still our own Python, waiting to exec the program
    has_left: bool = False  # another collector of this job records it; here it is a launcher
    parent: schema.Process | None = None
    has_forked: bool = False
    peak_memory: int = 0  # resident KB, by the kernel's account at its exit; 0 if not known
    is_program: bool = False  # the command that was run, or a process that was attached to
    arguments: list[str] = field(default_factory=list)  # its record has them unless it is a helper
    lineage: rank_ids.Lineage = field(default_factory=rank_ids.Lineage)
    # Mappings that may turn out to be copies of a file's code, once they have been filled.
    unconfirmed: list[events.Mapped] = field(default_factory=list)

    @property
    def is_launcher(self) -> bool:
        """Whether its program is mpirun or the like, or one of their daemons."""
        return self.record.mpi_since is None and launchers.is_launcher(self.record.executable)


@dataclass
class Thread:
    """The collector's state for one profiled thread. `record` is the part that is stored."""

    record: schema.Location
    process: Process
    cpu_time_before: int  # what it had used before the recording began


def _split_arguments(block: bytes) -> list[str]:
    """Returns the words of a command line.

    The last word of a truncated line is dropped, because redaction may not recognize half a secret.
    """
    text = decode(block)
    if len(block) == _MOST_ARGUMENT_BYTES and block[-1]:
        text = text[: max(map(text.rfind, "\0 \n"))]
    return text.rstrip("\0").split("\0")


class Processes:
    """The table of profiled processes and threads, which writes their records as they change."""

    def __init__(self, writer: Writer, origin: int, rank_variables: list[str]) -> None:
        self.files = Files()
        self.threads: dict[int, Thread] = {}
        self.by_pid: dict[int, Process] = {}
        self.held_pids: set[int] = set()  # about to be adopted, and waiting to exec the program
        self.address = runtime.Address("")  # the collector's own
        # The collector empties these after each batch.
        self.changed: set[Process] = set()
        self.ended: list[Process] = []
        self.old_images: list[int] = []
        self._writer, self._origin = writer, origin
        self._rank_finder = rank_ids.RankFinder(rank_variables)
        self._process_count = self._slice_count = 0
        self._unconfirmed: set[Process] = set()  # those with such mappings
        self._ended_threads: deque[tuple[int, Thread]] = deque()  # each with its slice's number
        self._forgotten: dict[tuple[object, ...], schema.Process] = {}  # one of each kind

    def set_address(self, address: runtime.Address) -> None:
        """Sets the collector's own address. A process with another has left for that collector."""
        self.address = address

    @contextlib.contextmanager
    def expecting_held(self, pid: int) -> Iterator[None]:
        """Marks `pid` as waiting to exec its program, if it is adopted within the block."""
        self.held_pids.add(pid)
        try:
            yield
        finally:
            self.held_pids.discard(pid)

    def set_adoption_times(self, thread_ids: Iterable[int], times: dict[int, int]) -> None:
        """Has newly adopted threads start when they were adopted. `times` is by pid.

        A backend reports what it adopts as if it had been there since the recording began. The
        descendants of an adopted process get the earliest of the times.
        """
        earliest = min(times.values())
        for thread in map(self.threads.__getitem__, thread_ids):
            process = thread.process.record
            start = times.get(process.pid, earliest) - self._origin
            thread.record.start = thread.record.start or start
            process.start = process.start or start

    def start_thread(self, event: events.ThreadStarted) -> None:
        """Takes in a new thread, and its process if that is new too."""
        process = self.by_pid.get(event.pid) or self._start_process(event)
        start = 0 if event.existed else event.time - self._origin
        record = schema.Location(
            event.thread, process.record.id, event.tid, decode(event.name), start
        )
        self.threads[event.thread] = Thread(record, process, event.cpu_time)
        process.live_threads[event.thread] = event.tid
        process.last_with_tid[event.tid] = self.threads[event.thread]
        self._writer.define(record)

    def start_of(self, thread: Thread) -> int:
        """Returns a thread's start on the monotonic clock."""
        return self._origin + thread.record.start

    def end_of(self, thread: Thread) -> int | None:
        """Returns a thread's end on the monotonic clock; None while it lives."""
        return None if thread.record.end is None else self._origin + thread.record.end

    def _start_process(self, event: events.ThreadStarted) -> Process:
        parent = self.by_pid.get(event.parent_pid)
        self._process_count += 1
        start = 0 if event.existed else event.time - self._origin
        record = schema.Process(self._process_count, event.pid, None, start)
        process = self.by_pid[event.pid] = Process(record, event.image, event.thread)
        if parent:
            record.parent, record.command = parent.record.id, parent.record.command
            record.executable = parent.record.executable
            process.lineage = rank_ids.inherit(record, parent.record, parent.lineage)
            process.has_left, process.parent = parent.has_left, parent.record
            parent.has_forked = True
        else:
            process.is_program = event.existed and procfs.parent(event.pid) not in self.by_pid
        if event.pid in self.held_pids:
            process.is_held = process.is_program = True
            self.held_pids.remove(event.pid)
        elif parent and not event.existed:
            process.space = AddressSpace(parent.space.mappings)
            for mapped in parent.unconfirmed:
                process.unconfirmed.append(replace(mapped, pid=event.pid, tid=event.tid))
                self._unconfirmed.add(process)
        else:
            folder = f"/proc/{event.tid}"
            self._describe(
                process, procfs.read(f"{folder}/cmdline"), procfs.read(f"{folder}/environ")
            )
            record.executable = procfs.executable(event.tid)
            process.space = moved_code.present_space(event.pid, event.tid, self.files)
        self.changed.add(process)
        self._writer.define(record)
        return process

    def _describe(self, process: Process, arguments: bytes, environment: bytes) -> None:
        if arguments:
            process.arguments = _split_arguments(arguments)
        if address := runtime.Address.among(environment):
            job = address.launcher_file
            is_of_this_job = bool(job) and job == self.address.launcher_file
            process.has_left = is_of_this_job and address.name != self.address.name
        self._find_rank(process, procfs.variables_in(environment))
        self._record_command(process)

    def _record_command(self, process: Process) -> None:
        """Stores the whole command line of the program and of ranks, and only a helper's name."""
        if not (words := process.arguments):
            return
        if launchers.is_launcher(words[0]):
            is_helper = not process.is_program or launchers.is_daemon(words[0])
        else:
            is_helper = not (process.is_program or self._is_rank(process))
        # A process that sets its own title has its arguments in its first word.
        name = words[0] if words[1:] else words[0].partition(" ")[0]
        process.record.command = [name] if is_helper else words
        self._writer.define(process.record)

    def _is_rank(self, process: Process) -> bool:
        """Whether a process is a rank itself, as opposed to a helper that has inherited the rank.

        The rank itself is the first process to have the number, or one that loads MPI.
        """
        record, parent = process.record, process.parent
        if record.rank is None or parent is None:
            return record.rank is not None
        if any(mpi_names.is_api_library(each.file.path) for each in process.space.mappings):
            return True
        if launchers.is_launcher(parent.executable):
            return True
        own = record.rank, record.rank_variable
        if own == (parent.rank, parent.rank_variable):
            return False
        # Under the perf backend, the parent's own exec may not have been read yet.
        variables = procfs.environment(parent.pid)
        return own != ranks.find_rank(variables, self._rank_finder.variables)

    def describe_joined(self, process: Process, path: str) -> None:
        """Reads a joining rank's environment before its exec of the program at `path`.

        Under the perf backend, a short rank would be gone before it could be read afterwards.
        """
        if launchers.is_daemon(path):
            process.arguments = [path]
        self._find_rank(process, procfs.environment(process.record.pid))

    def describe_late(self, process: Process, environment: bytes) -> None:
        """Takes the environment that a process has sent, if it ended before /proc could be read."""
        if environment and not process.arguments:
            self._find_rank(process, procfs.variables_in(environment))

    def find(self, pid: int, *, alive_at: int) -> Process | None:
        """Returns the process that had a pid at some moment. It may have ended lately."""
        processes = (thread.process for thread in reversed(self.threads.values()))
        started = (each for each in processes if self._origin + each.record.start <= alive_at)
        return next((each for each in started if each.record.pid == pid), None)

    def _find_rank(self, process: Process, environment: dict[str, str]) -> None:
        record, parent = process.record, self._living_parent(process)
        if parent:
            self._notice_spawning(parent)
            if worlds.singleton_variable(process.arguments):
                parent.lineage.singleton = parent.record
                self.note_mpi_start(parent)
        self._rank_finder.update(
            record,
            process.lineage,
            arguments=process.arguments,
            environment=environment,
            parent_pid=process.parent.pid if process.parent else None,
        )
        if process.has_left:
            rank_ids.clear(record, process.lineage)
            record.probed_since = []
        self._writer.define(record)

    def note_mpi_start(self, process: Process) -> None:
        """Records that a process has started MPI. Readers tell singletons from launchers by it."""
        record = process.record
        if record.mpi_since is None and not process.has_left:
            record.mpi_since = max(process.exec_time or 0, record.start)
            self._writer.define(record)

    def note_mpi_calls(self, process: Process, *, init: int, finalize: int | None) -> None:
        """Records when a process called MPI_Init and MPI_Finalize. The first of each counts."""
        record = process.record
        if record.mpi_init is None or (record.mpi_finalize is None and finalize is not None):
            record.mpi_init = init if record.mpi_init is None else record.mpi_init
            record.mpi_finalize = finalize
            self._writer.define(record)

    def _living_parent(self, process: Process) -> Process | None:
        parent = self.by_pid.get(process.parent.pid) if process.parent else None
        return parent if parent and parent.record is process.parent else None

    def _notice_spawning(self, server: Process) -> None:
        """Gives a singleton a rank and a world once its MPI server, `server`, starts a process.

        Until then the singleton is like a program without MPI, and nothing beside it is a launcher.
        """
        if not launchers.is_launcher(server.record.executable):
            return
        # Under the perf backend, the server's own exec may not have been read yet.
        variable = worlds.singleton_variable(
            server.arguments or procfs.arguments(server.record.pid)
        )
        singleton = self._living_parent(server)
        if not (variable and singleton) or singleton.record.rank_variable == variable:
            return
        singleton.lineage.singleton = singleton.record
        for process in self.by_pid.values():
            if process is not server and process.lineage.singleton is singleton.record:
                rank_ids.join_singleton(process.record, singleton.record, variable)
                self._record_command(process)
                self._writer.define(process.record)
                self.changed.add(process)

    def update_thread(self, event: events.ThreadStatus) -> None:
        """Takes in a thread's name, CPU time and CPU binding, and its exit if it has ended."""
        thread = self.threads.get(event.thread)
        if thread is None:
            return
        thread.record.name = decode(event.name) or thread.record.name
        if placement := event.placement:
            record = thread.record
            record.allowed_cpus, record.used_cpus = (
                as_ranges(cpus) or None for cpus in placement[:2]
            )
            record.migrations = placement.migrations
        thread.record.cpu_time = event.cpu_time - thread.cpu_time_before
        self._writer.define(thread.record)
        if not event.ended or thread.record.end is not None:
            return
        thread.record.end = event.time - self._origin
        process = thread.process
        process.peak_memory = event.peak_memory or process.peak_memory
        del process.live_threads[event.thread]
        if event.thread != process.first_thread:  # that one stands for its process
            self._ended_threads.append((self._slice_count, thread))
        if not process.live_threads:
            del self.by_pid[process.record.pid]
            self.ended.append(process)
            self._ended_threads.append((self._slice_count, self.threads[process.first_thread]))

    def forget_ended(self) -> None:
        """Drops the threads and processes that ended long ago. Call it after each slice."""
        self._slice_count += 1
        ended = self._ended_threads
        while len(ended) > _KEPT_THREADS and ended[0][0] + _KEPT_SLICES < self._slice_count:
            _, thread = ended.popleft()
            process = thread.process
            del self.threads[thread.record.id]
            if process.last_with_tid.get(thread.record.tid) is thread:
                del process.last_with_tid[thread.record.tid]
            if thread.record.id == process.first_thread:
                self._forget(process)

    def _forget(self, process: Process) -> None:
        record = process.record
        process.last_with_tid.clear()
        if record.pid not in self.by_pid:
            self.files.forget_generated(record.pid)
        settings = [each for each in record.environment.items() if tau_settings.is_setting(each[0])]
        kind = record.executable, record.rank_variable, record.parent is None, *settings
        self._forgotten[kind] = record

    def records(self) -> list[schema.Process]:
        """Returns the records of the processes seen so far.

        Of those that ended long ago, there is only one for each program and its settings.
        """
        known = dict.fromkeys(thread.process for thread in self.threads.values())
        return [*self._forgotten.values(), *(process.record for process in known)]

    def drop_mappings(self, event: events.MappingsDropped) -> None:
        """Takes in the start of an exec, at which a process loses its address space."""
        process = self.by_pid.get(event.pid)
        if process is None:
            return
        if process.image is not None:
            self.old_images.append(process.image)
        process.space, process.image, process.record.executable = AddressSpace(), None, ""
        process.arguments, process.unconfirmed = [], []
        process.exec_time = event.time - self._origin
        if not process.is_program:
            process.record.command = []
        if process.is_held:
            process.is_held = False
            for thread in map(self.threads.__getitem__, process.live_threads):
                thread.record.start = process.record.start = event.time - self._origin

    def execute(self, event: events.Executed) -> None:
        """Takes in the end of an exec, with the new program's arguments and environment."""
        if thread := self.threads.get(event.thread):
            process = thread.process
            process.image = event.image
            # Whichever thread calls exec takes over the process's id.
            process.live_threads[event.thread] = process.record.pid
            if process.last_with_tid.get(thread.record.tid) is thread:
                del process.last_with_tid[thread.record.tid]
            process.last_with_tid[process.record.pid] = thread
            thread.record.name = decode(event.name)
            self._writer.define(thread.record)
            self._describe(process, event.arguments, event.environment)
            self.changed.add(process)

    def mappings_of(self, process: Process, mapped: events.Mapped) -> list[Mapping]:
        """Returns the mappings that a mapping event stands for.

        As a rule there is one. But a part that is a copy of a file's code stays that file's.
        """
        mappings, is_confirmed = moved_code.mappings_of(mapped, self.files, process.space)
        process.unconfirmed = [
            each
            for each in process.unconfirmed
            if not mapped.start <= each.start < each.end <= mapped.end
        ]
        if not is_confirmed:
            process.unconfirmed.append(mapped)
            self._unconfirmed.add(process)
        return mappings

    def take_unconfirmed_mappings(self) -> list[events.Mapped]:
        """Returns the mappings that were still being filled, to be applied again.

        That must happen before any later sample is attributed.
        """
        waiting, self._unconfirmed = self._unconfirmed, set()
        return [each for process in waiting if process.live_threads for each in process.unconfirmed]

    def add_mapping(self, process: Process, mapping: Mapping) -> None:
        """Adds one of the mappings that `mappings_of` has returned."""
        if not process.record.executable:  # the kernel maps it first
            process.record.executable = mapping.file.path
            process.record.command = process.record.command or [mapping.file.path]
            self._writer.define(process.record)
        process.space.add(mapping)
        if process.record.rank is not None and mpi_names.is_api_library(mapping.file.path):
            self._record_command(process)
        self.changed.add(process)

    def present_mappings(self, time: int) -> list[events.Mapped]:
        """Returns every process's executable mappings, as /proc has them."""
        return [
            mapped
            for pid, process in self.by_pid.items()
            for mapped in procfs.executable_mappings(pid, max(process.live_threads.values()), time)
        ]
