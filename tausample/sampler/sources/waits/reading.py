"""Reads why and where a thread sleeps, through /proc, with no signal and no stop."""

import re
import time
from typing import NamedTuple

from tausample.backend import events
from tausample.recording.schema import Cause, End
from tausample.sampler.processes.address_space import AddressSpace
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.waits import gil
from tausample.sampler.sources.waits.intervals import Place
from tausample.sampler.store.store import Store
from tausample.sampler.store.waits import cause_of_call
from tausample.sampler.system import procfs
from tausample.symbolize.python.stacks import PythonStack
from tausample.symbolize.unwind.native import STACK_POINTER, Cursor

_STACK_BYTES = (16 << 10, 256 << 10, 8 << 20)  # each only if the one before is too little
_32_BIT_LIMIT = 1 << 32
# The kernel functions in which a thread waits for a disk. BPF has a flag of the task's for that.
_DISK_WAITS = re.compile(
    rb"io_schedule|folio_wait|__folio_lock|wait_on_page|__lock_page|__wait_on_buffer|__lock_buffer"
    rb"|submit_bio_wait|blk_|rq_qos_wait|balance_dirty_pages|(__)?iomap_dio_rw"
)
# The causes that a kernel function shows, for a process whose system calls are closed to us.
_BY_KERNEL_FUNCTION = (
    (Cause.SLEEP, re.compile(rb"\w*(nanosleep|sigsuspend|sigtimedwait|sys_pause)")),
    (Cause.FUTEX, re.compile(rb"_*(do_)?futex")),
    (Cause.POLL, re.compile(rb"poll_schedule|do_(sys_)?poll|do_select|ep_poll|do_epoll_wait")),
    (Cause.CHILD, re.compile(rb"do_wait$|kernel_wait4|wait_for_vfork|kernel_clone")),
    (Cause.IO, re.compile(rb"(anon_)?pipe_(read|write|wait)|unix_stream_|sk_wait_data|inet_csk_a")),
    (Cause.IO, _DISK_WAITS),
)


class Reading(NamedTuple):
    """What a thread was found waiting for. It counts only if the thread did not run meanwhile."""

    cause: Cause
    space: AddressSpace
    frames: list[int]  # innermost first
    end: End
    is_closed: bool  # the kernel has refused us the stack
    turns: bytes  # see `turns_of`
    finished_at: int
    python: PythonStack | None = None


class Glimpse(NamedTuple):
    """A sleeper's registers and stack, not yet unwound. They were read between two moments."""

    blocked: procfs.Blocked
    stack: bytes
    space: AddressSpace
    began_at: int
    ended_at: int
    python: PythonStack | None
    python_read_at: int  # that takes longer, so a short wait may have ended by then


def _read(tid: int, name: str) -> bytes:
    return procfs.read_line(f"/proc/{tid}/task/{tid}/{name}")


def turns_of(tid: int) -> bytes:
    """Returns a text that changes whenever a thread gets a CPU; empty if the kernel has none."""
    return _read(tid, "schedstat")


def _cause(tid: int, state: bytes, blocked: procfs.Blocked | None) -> Cause:
    """Returns the cause that BPF would give. Without `blocked`, the kernel function must tell."""
    if state in (b"T", b"t"):
        return Cause.STOPPED
    if blocked is None:
        function = _read(tid, "wchan")
        causes = (cause for cause, functions in _BY_KERNEL_FUNCTION if functions.match(function))
        return next(causes, Cause.UNKNOWN)
    if state == b"D" and _DISK_WAITS.match(_read(tid, "wchan")):
        return Cause.IO
    if blocked.system_call < 0:
        return Cause.PAGE_FAULT
    return Cause.OTHER if _is_32_bit(blocked) else cause_of_call(blocked.system_call)


def _or_gil(cause: Cause, store: Store, process: Process, blocked: procfs.Blocked | None) -> Cause:
    if (
        cause == Cause.FUTEX
        and blocked
        and gil.is_its_futex(store, process, blocked.first_argument)
    ):
        return Cause.GIL
    return cause


def _is_32_bit(blocked: procfs.Blocked) -> bool:
    return max(blocked.sp, blocked.pc) < _32_BIT_LIMIT


def _unwind(
    store: Store, space: AddressSpace, blocked: procfs.Blocked, stack: bytes, size: int
) -> tuple[list[int], End]:
    """Unwinds a sleeper from the two registers that /proc shows. `size` bytes were asked for."""
    cursor = Cursor(blocked.pc, known=1 << STACK_POINTER, exact=1)
    cursor.registers[STACK_POINTER] = blocked.sp
    sample = events.StackCopySample.of_sleeper(bytes(cursor), stack, is_cut=len(stack) in (0, size))
    return store.unwinder.finish(space, sample)


def _walk(
    store: Store, process: Process, tid: int, blocked: procfs.Blocked
) -> tuple[list[int], End]:
    for size in _STACK_BYTES:
        stack = store.inspector.read(process.record.pid, tid, blocked.sp, size)
        frames, end = _unwind(store, process.space, blocked, stack, size)
        if end != End.COPY or not stack:
            break
    return frames, end


def read_sleeper(store: Store, process: Process, tid: int) -> Reading | None:
    """Reads a thread. Returns None if it is not asleep. May raise TimeoutError, as Inspector does.

    The stack is left out of a recording that has no samples, as it is under BPF.
    """
    turns, state = turns_of(tid), _read(tid, "stat").rpartition(b")")[2][1:2]
    if state in (b"", b"R", b"Z", b"X"):
        return None
    line = store.inspector.system_call_line(process.record.pid, tid)
    blocked = procfs.parse_blocked(line or b"")
    if line is not None and not (blocked and blocked.sp):  # it has woken, or is exiting
        return None
    cause = _or_gil(_cause(tid, state, blocked), store, process, blocked)
    frames: list[int] = []
    end, python = End.ROOT, None
    if blocked and store.options.is_sampling and not _is_32_bit(blocked):
        frames, end = _walk(store, process, tid, blocked)
        if store.python.loops_in(process, frames) or end != End.ROOT:
            python = store.python.read(process, tid, may_have_woken=True)
    return Reading(
        cause=cause,
        space=process.space,
        frames=frames,
        end=end,
        is_closed=line is None,
        turns=turns,
        finished_at=time.monotonic_ns(),
        python=python,
    )


def stack_of(
    store: Store,
    process: Process,
    space: AddressSpace,
    native: tuple[list[int], End],
    python: PythonStack | None,
) -> tuple[int, End]:
    """Returns the stack and end for what was read of a sleeper, when its process had `space`."""
    frames, end = native
    if space is not process.space:
        return store.stacks.user_stack(space, frames), end
    if python is None and (loops := store.python.loops_in(process, frames)):
        python = PythonStack.unknown(loops)
    joined = store.python.stack(process, frames, end, python)
    return joined.stack, End(joined.end)


def glimpse(store: Store, process: Process, tid: int) -> Glimpse | None:
    """Reads a thread that sleeps in a system call, as quickly as can be. May raise TimeoutError."""
    pid, began_at = process.record.pid, time.monotonic_ns()
    blocked = procfs.parse_blocked(store.inspector.system_call_line(pid, tid) or b"")
    if not blocked or blocked.system_call < 0 or _is_32_bit(blocked):
        return None
    stack = store.inspector.read(pid, tid, blocked.sp, _STACK_BYTES[0])
    ended_at = time.monotonic_ns()
    python = store.python.read(process, tid, may_have_woken=True)
    return Glimpse(blocked, stack, process.space, began_at, ended_at, python, time.monotonic_ns())


def place_of(store: Store, process: Process, seen: Glimpse, *, asleep_until: int) -> Place:
    """Returns the stack and cause of a glimpse."""
    native = _unwind(store, seen.space, seen.blocked, seen.stack, _STACK_BYTES[0])
    cause = _or_gil(cause_of_call(seen.blocked.system_call), store, process, seen.blocked)
    python = seen.python if seen.python_read_at <= asleep_until else None
    return Place(*stack_of(store, process, seen.space, native, python), cause)
