"""The events that a backend gives the collector, and the batches that hold them.

Times are nanoseconds of CLOCK_MONOTONIC. `thread` is the backend's number for a thread.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tausample.columns.tables import Array


@dataclass(slots=True)
class ThreadStarted:
    """A thread has become traced: it was created, or was found at attach."""

    time: int
    thread: int  # never reused in a recording, unlike tid
    pid: int
    tid: int
    parent_pid: int
    image: int  # BPF's number for the process's address space, until its next exec
    name: bytes
    cpu_time: int
    existed: bool  # it was there at attach


class CpuBinding(NamedTuple):
    """The CPUs that a thread was allowed and that it used, and how often it moved."""

    allowed_cpus: list[int]
    used_cpus: list[int]
    migrations: int


@dataclass(slots=True)
class ThreadStatus:
    """A thread's name and totals, when it has ended or the backend has stopped."""

    time: int
    thread: int
    name: bytes
    cpu_time: int
    ended: bool
    placement: CpuBinding | None = None
    peak_memory: int = 0  # its process's, in resident KB, if that ends here and the peak is known
    # From the perf backend: `cpu_time` less what samples, lost samples and KernelTime stand for.
    # It is negative if a period that another thread began has ended in this one.
    unsampled_time: int = 0


@dataclass(slots=True)
class MappingsDropped:
    """An exec has discarded the old program. The new one's mappings follow."""

    time: int
    pid: int


@dataclass(slots=True)
class Executed:
    """A process has started a new program. Its arguments and environment are zero-separated."""

    time: int
    thread: int
    image: int
    name: bytes
    arguments: bytes
    environment: bytes


@dataclass(slots=True)
class Mapped:
    """A process has mapped executable memory."""

    time: int
    pid: int
    tid: int
    start: int
    end: int
    offset: int
    device: int
    inode: int
    path: bytes


@dataclass(slots=True)
class MappingsMissed:
    """The kernel dropped records, so what is known of mappings may be out of date."""

    time: int


@dataclass(slots=True)
class StackCopySample:
    """A sample for deferred unwinding: its walk goes on from `cursor`, over a copy of the stack."""

    time: int
    thread: int
    context: int
    weight: int  # the nanoseconds that it stands for
    kernel_chain: int  # a key of Batch.kernel_chains; 0 for none
    generation: int  # the version of the address space that `frames` were walked with
    frames: list[int]  # those that BPF had walked already, innermost first
    cursor: bytes
    stack: bytes
    stack_is_cut: bool
    is_in_probe: bool = False
    is_wait: bool = False  # its weight is then the ticket of a row of waits
    counts: tuple[int, ...] = ()
    python_chain: int = 0  # a key of PythonRecords.chains; 0 for none

    @classmethod
    def of_sleeper(cls, cursor: bytes, stack: bytes, *, is_cut: bool) -> "StackCopySample":
        """Returns a sleeper's registers and stack in the form that the unwinder takes."""
        return cls(
            time=0,
            thread=0,
            context=0,
            weight=0,
            kernel_chain=0,
            generation=0,
            frames=[],
            cursor=cursor,
            stack=stack,
            stack_is_cut=is_cut,
        )


@dataclass(slots=True)
class Sleeper:
    """A thread that was blocked at attach. Its stack has yet to be read."""

    time: int
    thread: int
    ticket: int
    cursor: bytes


class SignalFlag(enum.IntFlag):
    """What is known about a signal. bpf/programs/signal_records.h has the same values."""

    IS_CAUGHT = 1  # a handler has it, and may yet put things right
    IS_FOR_OTHER = 2  # the thread only dies with its process
    OVERFLOWED = 4  # the fault is past the end of the stack
    JUMPED = 8  # the fault is at the target of a call
    OUT_OF_MEMORY = 16


@dataclass(slots=True)
class Signalled:
    """A thread took a signal that is fatal, or may turn out to be.

    Its stack comes separately, as a wait's does, in a sample with the same ticket.
    """

    time: int
    thread: int
    ticket: int = 0
    context: int = 0
    pc: int = 0
    detail: int = 0  # a fault's address, or the sender's pid and uid
    code: int = 0  # si_code
    number: int = 0
    flags: int = 0  # of SignalFlag
    status: int = 0  # as wait() gives it


@dataclass(slots=True)
class Waited:
    """Off-CPU intervals of one thread, from the perf backend.

    A batch has one for each thread that has switched, with the intervals that have ended, if any.
    `time` is the last switch, so if that is past their ends, the thread is off the CPU since then.

    A wait that goes on is also reported now and then, in an event of its own whose one interval
    ends at the batch's time. An interval that continues one already reported has a count of 0, so
    that a long wait is counted once.
    """

    time: int
    thread: int
    starts: Array
    ends: Array
    is_blocked: Array
    counts: Array


@dataclass(slots=True)
class WakeUpDelay:
    """From the perf backend: time that seemed blocked, but was spent waiting for a CPU.

    It covers the time since the thread's previous WakeUpDelay.
    """

    time: int
    thread: int
    delay: int


@dataclass(slots=True)
class KernelTime:
    """Sampling periods that a thread spent in the kernel, where the perf backend cannot sample."""

    time: int
    thread: int
    count: int
    period: int
    since: int = 0  # when the thread's time was last accounted for
    context: int = 0


@dataclass(slots=True)
class ThreadCounts:
    """From the perf backend: a thread's counts by counter, at its end or the recording's."""

    time: int
    thread: int
    family: int  # the threads that share a total have the same
    sampled: Array  # what its samples stand for, with those from pauses
    exact: Array | None  # the totals of its own events, if it has any
    weight: int  # for its share of its family's rest, in nanoseconds


@dataclass(slots=True)
class FamilyCounts:
    """From the perf backend: what a family has counted beyond its threads' known counts."""

    time: int
    family: int
    rests: dict[int, int]  # since the start, by the index of each counter that has a total
    live_weight: int  # the sum over the threads that have had no ThreadCounts


Event: TypeAlias = (
    ThreadStarted
    | ThreadStatus
    | MappingsDropped
    | Executed
    | Mapped
    | MappingsMissed
    | StackCopySample
    | KernelTime
    | Sleeper
    | Signalled
    | Waited
    | WakeUpDelay
    | ThreadCounts
    | FamilyCounts
)


class Chain(NamedTuple):
    """The callers in a stack. BPF sends each chain once, and samples refer to it by its hash."""

    thread: int
    frames: list[int]  # innermost first


class KernelFunction(NamedTuple):
    """A kernel frame, by name only: its address never leaves the BPF backend."""

    name: str | None
    module: str


class PythonChain(NamedTuple):
    """The Python frames of a stack. BPF sends them once, like a chain of callers."""

    frames: bytes  # each a struct ts_python_frame, innermost first
    is_whole: bool


class PythonSite(NamedTuple):
    """A call site with the innermost Python frame above it."""

    return_address: int
    key: int  # of the code object's description
    instruction: int


class PythonRecords(NamedTuple):
    """What BPF has seen of Python for the first time. The dictionaries' keys are hashes."""

    descriptions: list[bytes]  # of code objects
    chains: dict[int, PythonChain]
    # The hashes of a Chain and of a PythonChain, by the one that a sample has as its `callers`.
    joined: dict[int, tuple[int, int]]
    sites: dict[int, PythonSite]  # by the hash that a timer has as its return address


@dataclass(slots=True)
class Batch:
    """All that happened up to `time`. Samples may refer to the chains of earlier batches."""

    time: int
    events: list[Event]  # in time order
    samples: Array  # of records.SAMPLE, in time order
    chains: dict[int, Chain]
    kernel_chains: dict[int, tuple[KernelFunction, ...]]
    markers: Array | None = None  # of records.MARKER
    traced: Array | None = None  # of records.TRACED
    stack_copies: Array | None = None  # bytes: each a struct ts_copy, and then its stack
    python: PythonRecords | None = None


class EventQueue:
    """Puts the events of several rings in time order.

    Rings are read one after another, so an event can be read before its cause. But for an event
    from before the reading began, every cause has been read. Later events wait for the next batch.
    """

    def __init__(self) -> None:
        self.waiting: list[Event] = []

    def until(self, time: int) -> list[Event]:
        """Removes and returns the events up to `time`, in order."""
        due = sorted((event for event in self.waiting if event.time <= time), key=lambda e: e.time)
        self.waiting = [event for event in self.waiting if event.time > time]
        return due
