"""Follows the profiled processes and threads through a backend's events."""

from collections import deque
from dataclasses import dataclass, field

from tausample import runtime
from tausample.bpf import events
from tausample.ranges import as_ranges
from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.sampler import procfs, ranks, tau_settings
from tausample.sampler.address_space import AddressSpace, Mapping
from tausample.sampler.files import Files
from tausample.symbolize.elf import decode

# An ended thread's last rows, samples and CPU time come late. It is kept for this many slices,
# and until this many others have ended.
_KEPT_SLICES, _KEPT_THREADS = 3, 2048


@dataclass(eq=False)
class Process:
    record: schema.Process
    image: int | None  # None in the middle of an exec
    first_thread: int
    space: AddressSpace = field(default_factory=AddressSpace)
    live_threads: dict[int, int] = field(default_factory=dict)  # id to tid
    last_with_tid: dict[int, "Thread"] = field(default_factory=dict)  # recently ended ones too
    is_held: bool = False  # it is still our own Python, waiting to exec the program
    has_left: bool = False  # for another collector of this job; here it counts as a launcher


@dataclass
class Thread:
    record: schema.Thread
    process: Process
    cpu_time_before: int


class Processes:
    def __init__(self, writer: Writer, origin: int, rank_variables: list[str]) -> None:
        self.files = Files()
        self.threads: dict[int, Thread] = {}
        self.by_pid: dict[int, Process] = {}
        self.held_pids: set[int] = set()
        self.address = runtime.Address("")  # the collector's own
        # The collector empties these after each batch.
        self.changed: set[Process] = set()
        self.ended: list[Process] = []
        self.old_images: list[int] = []
        self._writer, self._origin, self._rank_variables = writer, origin, rank_variables
        self._process_count = self._slice_count = 0
        self._ended_threads: deque[tuple[int, Thread]] = deque()  # each with its slice's number
        self._forgotten: dict[tuple[object, ...], schema.Process] = {}  # one of each kind

    def start_thread(self, event: events.ThreadStarted) -> None:
        process = self.by_pid.get(event.pid) or self._start_process(event)
        start = 0 if event.existed else event.time - self._origin
        record = schema.Thread(
            event.thread, process.record.id, event.tid, decode(event.name), start
        )
        self.threads[event.thread] = Thread(record, process, event.cpu_time)
        process.live_threads[event.thread] = event.tid
        process.last_with_tid[event.tid] = self.threads[event.thread]
        self._writer.define(record)

    def start_of(self, thread: Thread) -> int:
        return self._origin + thread.record.start

    def end_of(self, thread: Thread) -> int | None:
        return None if thread.record.end is None else self._origin + thread.record.end

    def _start_process(self, event: events.ThreadStarted) -> Process:
        parent = self.by_pid.get(event.parent_pid)
        self._process_count += 1
        start = 0 if event.existed else event.time - self._origin
        record = schema.Process(self._process_count, event.pid, None, start)
        process = self.by_pid[event.pid] = Process(record, event.image, event.thread)
        if parent:
            record.parent, record.command = parent.record.id, parent.record.command
            record.rank, record.rank_variable = parent.record.rank, parent.record.rank_variable
            record.environment, record.executable = (
                parent.record.environment,
                parent.record.executable,
            )
            process.has_left = parent.has_left
        if event.pid in self.held_pids:
            process.is_held = True
            self.held_pids.remove(event.pid)
        elif parent and not event.existed:
            process.space = AddressSpace(parent.space.mappings)
        else:
            folder = f"/proc/{event.tid}"
            self._describe(
                process, procfs.read(f"{folder}/cmdline"), procfs.read(f"{folder}/environ")
            )
            record.executable = procfs.executable(event.tid)
            for mapped in procfs.executable_mappings(event.pid, event.tid, event.time):
                process.space.add(self.mapping_of(mapped))
        self.changed.add(process)
        self._writer.define(record)
        return process

    def _describe(self, process: Process, arguments: bytes, environment: bytes) -> None:
        record = process.record
        if arguments:
            record.command = decode(arguments).rstrip("\0").split("\0")
        if address := runtime.Address.among(environment):
            is_of_this_job = address.invitation and address.invitation == self.address.invitation
            process.has_left = bool(is_of_this_job) and address.name != self.address.name
        self._find_rank(process, environment)

    def describe_joined(self, process: Process) -> None:
        """Before its exec: under the perf backend, a short rank is gone before it can be read."""
        self._find_rank(process, procfs.read(f"/proc/{process.record.pid}/environ"))

    def _find_rank(self, process: Process, environment: bytes) -> None:
        record = process.record
        if environment or not record.rank_variable:
            record.environment = ranks.kept_environment(environment, self._rank_variables)
        if process.has_left:
            record.rank, record.rank_variable, record.probed_since = None, None, []
        # A helper that a rank starts with a clean environment still belongs to that rank.
        elif found := ranks.find_rank(record.environment, self._rank_variables):
            record.rank, record.rank_variable = found
        self._writer.define(record)

    def update_thread(self, event: events.ThreadStatus) -> None:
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
        del process.live_threads[event.thread]
        if event.thread != process.first_thread:  # that one stands for its process
            self._ended_threads.append((self._slice_count, thread))
        if not process.live_threads:
            del self.by_pid[process.record.pid]
            self.ended.append(process)
            self._ended_threads.append((self._slice_count, self.threads[process.first_thread]))

    def forget_ended(self) -> None:
        """After each slice."""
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
        """Of the processes that ended long ago, one for each program and its settings."""
        known = dict.fromkeys(thread.process for thread in self.threads.values())
        return [*self._forgotten.values(), *(process.record for process in known)]

    def drop_mappings(self, event: events.MappingsDropped) -> None:
        process = self.by_pid.get(event.pid)
        if process is None:
            return
        if process.image is not None:
            self.old_images.append(process.image)
        process.space, process.image, process.record.executable = AddressSpace(), None, ""
        if process.is_held:
            process.is_held = False
            for thread in map(self.threads.__getitem__, process.live_threads):
                thread.record.start = process.record.start = event.time - self._origin

    def execute(self, event: events.Executed) -> None:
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

    def mapping_of(self, mapped: events.Mapped) -> Mapping:
        file = self.files.behind(mapped)
        # Generated code is known by its run-time address.
        offset = mapped.start if file.kind == "generated" else mapped.offset
        return Mapping(mapped.start, mapped.end, offset, file)

    def add_mapping(self, process: Process, mapping: Mapping) -> None:
        if not process.record.executable:  # the kernel maps it first
            process.record.executable = mapping.file.path
            self._writer.define(process.record)
        process.space.add(mapping)
        self.changed.add(process)

    def present_mappings(self, time: int) -> list[events.Mapped]:
        return [
            mapped
            for pid, process in self.by_pid.items()
            for mapped in procfs.executable_mappings(pid, max(process.live_threads.values()), time)
        ]
