"""Looks at threads without stopping them: through /proc at sleepers, and by samples at the rest."""

import dataclasses
import resource
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tausample.bpf import events, kernel_names
from tausample.bpf.request import Request
from tausample.errors import TausampleError
from tausample.recording.schema import End
from tausample.sampler import address_space, procfs, stack_memory
from tausample.sampler.address_space import AddressSpace, Mapping
from tausample.sampler.backend import Backend, highest_frequency, open_backend
from tausample.sampler.files import Files, MappedFile
from tausample.sampler.groups import NO_PID
from tausample.sampler.options import Options
from tausample.sampler.unwinding import Unwinding
from tausample.symbolize.unwind.native import GUESSED, STACK_POINTER, Cursor


class _Effort(NamedTuple):
    period: int  # nanoseconds
    looks: int  # enough for a thread that moves
    seconds: float


# The second is for threads that hardly get a CPU, such as ranks that yield on a crowded node.
_EFFORTS = (_Effort(5_000_000, 24, 0.7), _Effort(200_000, 4, 4.0))
_ROUND = 0.02  # seconds
_STACK_BYTES = (256 << 10, 64 << 20)  # the second only if the first is too little
RUNNING = "running"


class Address(NamedTuple):
    file: MappedFile
    address: int
    is_guessed: bool


class Look(NamedTuple):
    addresses: tuple[Address, ...]  # innermost first
    end: End
    state: str

    @property
    def is_certain(self) -> bool:
        return self.end == End.ROOT and not any(each.is_guessed for each in self.addresses)


@dataclass
class Watched:
    pid: int
    tid: int
    name: str
    state: str = ""
    looks: list[Look] = field(default_factory=list)
    seen_at: int | None = None  # its CPU time when it was last seen asleep
    is_still: bool = False  # it has not run since
    is_unreadable: bool = False

    def is_known(self, effort: _Effort) -> bool:
        return self.is_still or len(self.looks) >= effort.looks


def _describe_sleep(tid: int, blocked: procfs.Blocked | None) -> str:
    letter = procfs.state(tid)
    if letter in ("T", "t"):
        return "stopped" if letter == "T" else "stopped by a debugger"
    waiting_in = procfs.read(f"/proc/{tid}/wchan").decode(errors="replace").strip("0")
    call = kernel_names.system_call(blocked.system_call) if blocked else ""
    call = "" if call.startswith("-") or call == "restart_syscall" else call
    text = "in uninterruptible sleep" if letter == "D" else "asleep"
    if call and (letter != "D" or not waiting_in):
        return f"{text} in {call}"
    return text + f" in {call}" * bool(call) + f" (kernel: {waiting_in})" * bool(waiting_in)


class Looking:
    def __init__(self, pids: Sequence[int]) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.threads = {
            tid: Watched(pid, tid, procfs.name(tid))
            for pid in pids
            for tid in filter(procfs.is_running, procfs.tids(pid))
        }
        self.no_samples_because: TausampleError | None = None
        self._files, self._unwinding = Files(), Unwinding(None)
        self._nowhere = MappedFile("unknown", "UNKNOWN")
        self._spaces: dict[int, AddressSpace] = {}
        self._by_id: dict[int, Watched] = {}  # the backend's
        self._adopted: set[int] = set()
        self._backend: Backend | None = None
        self._effort = _EFFORTS[0]

    def run(self) -> None:
        self._look_at_sleepers()
        for effort in _EFFORTS:
            self._effort = effort
            try:
                self._look_for_a_while()
            finally:
                if self._backend:
                    self._backend.close()
                self._backend, self._by_id, self._adopted = None, {}, set()
            if not self._backend_may_help():
                break

    def _backend_may_help(self) -> bool:
        wanting = (t for t in self.threads.values() if not t.is_known(_EFFORTS[-1]))
        return not self.no_samples_because and any(
            each.state == RUNNING and not procfs.is_closed_to_us(each.tid) for each in wanting
        )

    def _look_for_a_while(self) -> None:
        deadline = None
        while True:
            time.sleep(_ROUND)
            self._look_at_sleepers()
            self._adopt_where_needed()
            deadline = deadline or time.monotonic() + self._effort.seconds
            is_late = time.monotonic() > deadline
            for event in self._backend.drain().events if self._backend else ():
                self._apply(event)
            if is_late or all(each.is_known(self._effort) for each in self.threads.values()):
                return

    def _is_wanting(self, thread: Watched) -> bool:
        """/proc has two of a sleeper's registers, and the bpf backend has them all."""
        if thread.is_still and self._effort == _EFFORTS[0]:
            return not (thread.looks and thread.looks[-1].is_certain)
        return not thread.is_known(self._effort)

    def _adopt_where_needed(self) -> None:
        wanting = {each.pid for each in self.threads.values() if self._is_wanting(each)}
        for pid in sorted(wanting - self._adopted):
            self._adopted.add(pid)
            if procfs.is_closed_to_us(procfs.live_thread(pid) or pid):
                continue
            try:
                if not (self._backend or self.no_samples_because):
                    period = max(self._effort.period, 1_000_000_000 // highest_frequency())
                    request = Request(period, measures_waits=True)
                    self._backend, _ = open_backend(Options(), request, NO_PID)
                    self._backend.configure_timers(0, False, False)
                if self._backend:
                    self._backend.adopt(pid)
            except TausampleError as error:
                self.no_samples_because = error

    def _look_at_sleepers(self) -> None:
        for tid, thread in list(self.threads.items()):
            if not procfs.is_running(tid):
                del self.threads[tid]
            elif not thread.is_known(self._effort):
                self._look_through_proc(thread)

    def _look_through_proc(self, thread: Watched) -> None:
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
            if look := self._look_at_sleeper(thread, bytes(cursor)):
                thread.looks.append(look)
        else:
            thread.is_unreadable = procfs.is_blocked(tid)

    def _look_at_sleeper(self, thread: Watched, cursor: bytes) -> Look | None:
        """None if it has run meanwhile."""
        sp = Cursor.from_buffer_copy(cursor).registers[STACK_POINTER]
        for size in _STACK_BYTES:
            stack = stack_memory.read(thread.tid, sp, size)
            if stack and procfs.blocked_stack_pointer(thread.tid) != sp:
                return None
            if procfs.cpu_time(thread.pid, thread.tid) != thread.seen_at:
                return None
            thread.is_unreadable = not stack
            is_cut = len(stack) in (0, size)
            sample = events.LateSample(0, 0, 0, 0, 0, 0, [], cursor, stack, is_cut)
            frames, end = self._unwinding.finish(self._space_of(thread), sample)
            if end != End.COPY:
                break
        return Look(self._addresses(thread, frames), end, thread.state)

    def _look_at_sample(self, thread: Watched, sample: events.LateSample) -> Look:
        """Frames beyond the sample's copy are read a moment later, and so count as guessed."""
        space = self._space_of(thread)
        frames, end = self._unwinding.finish(space, sample)
        beyond = Cursor.from_buffer_copy(sample.cursor).registers[STACK_POINTER] + len(sample.stack)
        for size in _STACK_BYTES:
            if end == End.COPY and (rest := stack_memory.read(thread.tid, beyond, size)):
                longer = dataclasses.replace(sample, stack=sample.stack + rest)
                more, later_end = self._unwinding.finish(space, longer)
                if later_end == End.ROOT:
                    frames, end = frames + [f | GUESSED for f in more[len(frames) :]], later_end
        return Look(self._addresses(thread, frames), end, RUNNING)

    def _apply(self, event: events.Event) -> None:
        match event:
            case events.ThreadStarted() if event.tid in self.threads:
                self._by_id[event.thread] = self.threads[event.tid]
            case events.LateSample(is_wait=False) if thread := self._by_id.get(event.thread):
                if len(thread.looks) < _EFFORTS[0].looks:
                    thread.looks.append(self._look_at_sample(thread, event))
            case events.Sleeper() if thread := self._by_id.get(event.thread):
                is_wanted = not (thread.looks and thread.looks[-1].is_certain)
                if is_wanted and (look := self._look_at_sleeper(thread, event.cursor)):
                    thread.looks = [look]
            case events.MappingsDropped():
                self._spaces.pop(event.pid, None)
                for each in (each for each in self.threads.values() if each.pid == event.pid):
                    each.looks = []
            case events.Mapped() if event.pid in self._spaces:
                self._add_mappings(self._spaces[event.pid], [event])

    def _space_of(self, thread: Watched) -> AddressSpace:
        if thread.pid not in self._spaces:
            mappings = procfs.executable_mappings(thread.pid, thread.tid, time.monotonic_ns())
            self._add_mappings(self._spaces.setdefault(thread.pid, AddressSpace()), mappings)
        return self._spaces[thread.pid]

    def _add_mappings(self, space: AddressSpace, mappings: Iterable[events.Mapped]) -> None:
        for mapped in mappings:
            file = self._files.behind(mapped)
            offset = mapped.start if file.kind == "generated" else mapped.offset
            space.add(Mapping(mapped.start, mapped.end, offset, file))

    def _addresses(self, thread: Watched, frames: list[int]) -> tuple[Address, ...]:
        mappings, found = self._space_of(thread).mappings, []
        for frame in frames:
            mapping = address_space.find(mappings, address := frame & ~GUESSED)
            place = (mapping.file, mapping.own_address(address)) if mapping else (self._nowhere, 0)
            found.append(Address(*place, frame >= GUESSED))
        return tuple(found)
