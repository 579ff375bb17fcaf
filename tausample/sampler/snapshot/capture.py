"""Captures stacks without stopping any thread: through /proc if it sleeps, and else by samples."""

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tausample.backend import events
from tausample.backend.interface import Backend
from tausample.backend.records import SampleKind
from tausample.backend.request import Request
from tausample.bpf.kernel import kernel_names
from tausample.errors import TausampleError
from tausample.recording.schema import End
from tausample.sampler.backends.opening import highest_frequency, open_backend
from tausample.sampler.processes import address_space, moved_code
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.files import Files, MappedFile
from tausample.sampler.processes.interpreters import Interpreter
from tausample.sampler.settings.options import Options
from tausample.sampler.snapshot.observations import Address, Observation
from tausample.sampler.snapshot.python_frames import PythonFrames
from tausample.sampler.sources.samples.unwinding import Unwinding
from tausample.sampler.system import descriptors, procfs, stack_memory
from tausample.sampler.system.process_groups import NO_PID
from tausample.symbolize.python.stacks import PythonStack
from tausample.symbolize.unwind import batch_walker
from tausample.symbolize.unwind.native import GUESSED, STACK_POINTER, Cursor


class _Effort(NamedTuple):
    """How fast to sample, and for how long at most."""

    period: int  # nanoseconds
    observations: int  # enough for a thread that moves
    seconds: float


# The second is for threads that hardly get a CPU, such as ranks that yield on a crowded node.
_EFFORTS = (
    _Effort(period=5_000_000, observations=24, seconds=0.7),
    _Effort(period=200_000, observations=4, seconds=4.0),
)
_ROUND = 0.02  # seconds
_STACK_BYTES = (256 << 10, 64 << 20)  # the second only if the first is too little
_PYTHON_READINGS = 12  # of a running thread, one in each round
RUNNING = "running"


@dataclass
class WatchedThread:
    """A thread, and what has been observed of it so far."""

    pid: int
    tid: int
    name: str
    state: str = ""
    observations: list[Observation] = field(default_factory=list)
    python_readings: list[PythonStack | None] = field(default_factory=list)  # while it ran
    seen_at: int | None = None  # its CPU time when it was last seen asleep
    is_still: bool = False  # it has not run since
    is_unreadable: bool = False
    lacks_python: bool = False  # it runs in an interpreter whose memory is closed to us

    def is_known(self, effort: _Effort) -> bool:
        return self.is_still or len(self.observations) >= effort.observations


def _describe_sleep(tid: int, blocked: procfs.Blocked | None) -> str:
    """Returns the state of a thread that is not running, in words."""
    letter = procfs.state(tid)
    if letter in ("T", "t"):
        return "stopped" if letter == "T" else "stopped by a debugger"
    waiting_in = procfs.read(f"/proc/{tid}/wchan").decode(errors="replace").strip("0")
    call = kernel_names.system_call(blocked.system_call) if blocked else ""
    call = "" if call.startswith("-") or call == "restart_syscall" else call
    text = "in uninterruptible sleep" if letter == "D" else "asleep"
    if call:
        text += f" in {call}"
    if waiting_in and (letter == "D" or not call):
        text += f" (kernel: {waiting_in})"
    return text


def _events_of(batch: events.Batch) -> list[events.Event]:
    """Returns a batch's events, with the perf backend's copied samples among them."""
    if batch.stack_copies is None:
        return batch.events
    found = list(batch.events)
    for row in batch.samples[batch.samples["kind"] == SampleKind.RUNNING]:
        copy, stack = batch_walker.copy_at(batch.stack_copies, int(row["leaf"]))
        sample = events.StackCopySample.of_sleeper(bytes(copy.cursor), stack, is_cut=True)
        found.append(dataclasses.replace(sample, time=copy.time, thread=int(row["thread"])))
    return sorted(found, key=lambda event: event.time)


class Capture:
    """Observes the threads of some processes. `run` fills in `threads`.

    `no_samples_because` is set if a backend was needed, and could not be opened.
    """

    def __init__(self, pids: Sequence[int], keeps_interpreter_frames: bool = False) -> None:
        descriptors.raise_limit()
        self.threads = {
            tid: WatchedThread(pid, tid, procfs.name(tid))
            for pid in pids
            for tid in filter(procfs.is_running, procfs.tids(pid))
        }
        self.no_samples_because: TausampleError | None = None
        self._files, self._unwinding = Files(), Unwinding(None)
        self._nowhere = MappedFile("unknown", "UNKNOWN")
        self.python = PythonFrames(Address(self._nowhere, 0, False), keeps_interpreter_frames)
        self._spaces: dict[int, AddressSpace] = {}
        self._by_id: dict[int, WatchedThread] = {}  # the backend's
        self._adopted: set[int] = set()
        self._backend: Backend | None = None
        self._effort = _EFFORTS[0]

    def run(self) -> None:
        self._observe_sleepers()
        for effort in _EFFORTS:
            self._effort = effort
            try:
                self._observe_for_a_while()
            finally:
                if self._backend:
                    self._backend.close()
                self._backend, self._by_id, self._adopted = None, {}, set()
            if not self._backend_may_help():
                break
        for thread in self.threads.values():
            self._add_python_to_samples(thread)

    def _backend_may_help(self) -> bool:
        incomplete = (t for t in self.threads.values() if not t.is_known(_EFFORTS[-1]))
        return not self.no_samples_because and any(
            each.state == RUNNING and not procfs.is_closed_to_us(each.tid) for each in incomplete
        )

    def _observe_for_a_while(self) -> None:
        deadline = None
        while True:
            time.sleep(_ROUND)
            self._observe_sleepers()
            self._adopt_where_needed()
            deadline = deadline or time.monotonic() + self._effort.seconds
            is_late = time.monotonic() > deadline
            for event in _events_of(self._backend.drain()) if self._backend else ():
                self._apply(event)
            are_read = [self._read_running_python(each) for each in self.threads.values()]
            are_known = (each.is_known(self._effort) for each in self.threads.values())
            if is_late or (all(are_read) and all(are_known)):
                return

    def _interpreter_of(self, thread: WatchedThread) -> Interpreter | None:
        return self.python.interpreter_of(thread.pid, thread.tid, self._space_of(thread))

    def _read_running_python(self, thread: WatchedThread) -> bool:
        """Adds a reading of a running thread's Python frames. Returns whether it has enough."""
        has_run = thread.state == RUNNING or any(o.state == RUNNING for o in thread.observations)
        if not has_run or not (interpreter := self._interpreter_of(thread)):
            return True
        thread.lacks_python = self.python.is_closed(interpreter, thread.pid, thread.tid)
        if thread.lacks_python:
            return True
        thread.python_readings.append(self.python.read_running(interpreter, thread.pid, thread.tid))
        return len(thread.python_readings) >= _PYTHON_READINGS

    def _add_python_to_samples(self, thread: WatchedThread) -> None:
        if thread.python_readings and (interpreter := self._interpreter_of(thread)):
            samples = [each for each in thread.observations if each.state == RUNNING]
            thread.observations = [
                *(each for each in thread.observations if each.state != RUNNING),
                *self.python.of_running(interpreter, samples, thread.python_readings, RUNNING),
            ]

    def _needs_backend(self, thread: WatchedThread) -> bool:
        """Whether /proc is not enough. It has two of a sleeper's registers, and BPF has all."""
        if thread.is_still and self._effort == _EFFORTS[0]:
            return not (thread.observations and thread.observations[-1].is_certain)
        return not thread.is_known(self._effort)

    def _adopt_where_needed(self) -> None:
        incomplete = {each.pid for each in self.threads.values() if self._needs_backend(each)}
        for pid in sorted(incomplete - self._adopted):
            self._adopted.add(pid)
            if procfs.is_closed_to_us(procfs.live_thread(pid) or pid):
                continue
            try:
                if not (self._backend or self.no_samples_because):
                    period = max(self._effort.period, 1_000_000_000 // highest_frequency())
                    request = Request(period, measures_waits=True)
                    self._backend, _ = open_backend(Options(), request, NO_PID)
                    if self._backend.bpf:
                        self._backend.bpf.configure_timers(
                            begin=0, starts_paused=False, by_call_site=False
                        )
                if self._backend:
                    self._backend.adopt(pid)
            except TausampleError as error:
                self.no_samples_because = error

    def _observe_sleepers(self) -> None:
        for tid, thread in list(self.threads.items()):
            if not procfs.is_running(tid):
                del self.threads[tid]
            elif not thread.is_known(self._effort):
                self._observe_through_proc(thread)

    def _observe_through_proc(self, thread: WatchedThread) -> None:
        tid, cpu_time = thread.tid, procfs.cpu_time(thread.pid, thread.tid)
        if not procfs.is_blocked(tid):
            thread.state, thread.seen_at = RUNNING, None
            return
        if cpu_time == thread.seen_at:
            thread.is_still = True
            return
        blocked = procfs.blocked_at(tid)
        thread.state, thread.seen_at = _describe_sleep(tid, blocked), cpu_time
        if blocked:
            cursor = Cursor(blocked.pc, known=1 << STACK_POINTER, exact=1)
            cursor.registers[STACK_POINTER] = blocked.sp
            if observation := self._observe_sleeper(thread, bytes(cursor)):
                thread.observations.append(observation)
        else:
            thread.is_unreadable = procfs.is_blocked(tid)

    def _observe_sleeper(self, thread: WatchedThread, cursor: bytes) -> Observation | None:
        """Unwinds a sleeping thread from its registers. Returns None if it has run meanwhile."""
        sp = Cursor.from_buffer_copy(cursor).registers[STACK_POINTER]
        interpreter = self._interpreter_of(thread)
        for size in _STACK_BYTES:
            stack = stack_memory.read(thread.tid, sp, size)
            python = interpreter and self.python.read(interpreter, thread.pid, thread.tid)
            if stack and procfs.blocked_stack_pointer(thread.tid) != sp:
                return None
            if procfs.cpu_time(thread.pid, thread.tid) != thread.seen_at:
                return None
            thread.is_unreadable = not stack
            is_cut = len(stack) in (0, size)
            sample = events.StackCopySample.of_sleeper(cursor, stack, is_cut=is_cut)
            frames, end = self._unwinding.finish(self._space_of(thread), sample)
            if end != End.COPY:
                break
        native = self._observation(thread, frames, end, thread.state)
        if interpreter and python:
            return self.python.joined(interpreter, native, python, is_guessed=False)
        return native

    def _observe_sample(self, thread: WatchedThread, sample: events.StackCopySample) -> Observation:
        """Unwinds a sample. Frames beyond its stack copy are read later, and count as guessed."""
        space = self._space_of(thread)
        frames, end = self._unwinding.finish(space, sample)
        beyond = Cursor.from_buffer_copy(sample.cursor).registers[STACK_POINTER] + len(sample.stack)
        for size in _STACK_BYTES:
            if end == End.COPY and (rest := stack_memory.read(thread.tid, beyond, size)):
                longer = dataclasses.replace(sample, stack=sample.stack + rest)
                more, later_end = self._unwinding.finish(space, longer)
                if later_end == End.ROOT:
                    frames, end = frames + [f | GUESSED for f in more[len(frames) :]], later_end
        return self._observation(thread, frames, end, RUNNING)

    def _apply(self, event: events.Event) -> None:
        match event:
            case events.ThreadStarted() if event.tid in self.threads:
                self._by_id[event.thread] = self.threads[event.tid]
            case events.StackCopySample(is_wait=False) if thread := self._by_id.get(event.thread):
                if len(thread.observations) < _EFFORTS[0].observations:
                    thread.observations.append(self._observe_sample(thread, event))
            case events.Sleeper() if thread := self._by_id.get(event.thread):
                is_wanted = not (thread.observations and thread.observations[-1].is_certain)
                if is_wanted and (observation := self._observe_sleeper(thread, event.cursor)):
                    thread.observations = [observation]
            case events.MappingsDropped():
                self._spaces.pop(event.pid, None)
                self.python.forget(event.pid)
                for each in (each for each in self.threads.values() if each.pid == event.pid):
                    each.observations, each.python_readings = [], []
            case events.Mapped() if event.pid in self._spaces:
                space = self._spaces[event.pid]
                for mapping in moved_code.mappings_of(event, self._files, space)[0]:
                    space.add(mapping)

    def _space_of(self, thread: WatchedThread) -> AddressSpace:
        if thread.pid not in self._spaces:
            self._spaces[thread.pid] = moved_code.present_space(thread.pid, thread.tid, self._files)
        return self._spaces[thread.pid]

    def _observation(
        self, thread: WatchedThread, frames: list[int], end: End, state: str
    ) -> Observation:
        space, interpreter, found = self._space_of(thread), self._interpreter_of(thread), []
        for frame in frames:
            mapping = address_space.find(space.mappings, address := frame & ~GUESSED)
            file = mapping.file if mapping else self._nowhere
            own_address = mapping.own_address(address) if mapping else 0
            found.append(Address(file, own_address, is_guessed=frame >= GUESSED))
        parts = [interpreter.part_at(space, f & ~GUESSED) for f in frames] if interpreter else []
        return Observation(tuple(found), end, state, tuple(parts))
