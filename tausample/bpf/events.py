"""What a backend tells the sampler. Times are CLOCK_MONOTONIC nanoseconds."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tausample.tables import Array


@dataclass(slots=True)
class ThreadStarted:
    time: int
    thread: int  # never reused in a recording, unlike tid
    pid: int
    tid: int
    parent_pid: int
    image: int  # names the process's mappings in BPF until its next exec
    name: bytes
    cpu_time: int
    existed: bool  # it was there at attach


class Placement(NamedTuple):
    allowed_cpus: list[int]
    used_cpus: list[int]
    migrations: int


@dataclass(slots=True)
class ThreadStatus:
    time: int
    thread: int
    name: bytes
    cpu_time: int
    ended: bool
    placement: Placement | None = None


@dataclass(slots=True)
class MappingsDropped:
    """An exec has discarded the old program. The new one's mappings follow."""

    time: int
    pid: int


@dataclass(slots=True)
class Executed:
    time: int
    thread: int
    image: int
    name: bytes
    arguments: bytes
    environment: bytes


@dataclass(slots=True)
class Mapped:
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
class LateSample:
    """A sample whose walk must go on from `cursor`, over a copy of the stack."""

    time: int
    thread: int
    context: int
    weight: int
    kernel_chain: int
    generation: int
    frames: list[int]
    cursor: bytes
    stack: bytes
    stack_is_cut: bool
    uncopied: range = range(0)  # the addresses that the copy had room for but did not reach
    is_in_probe: bool = False
    is_wait: bool = False  # its weight is then the ticket of a row of waits
    counts: tuple[int, ...] = ()


@dataclass(slots=True)
class Sleeper:
    """A thread that was blocked at attach. Its stack has yet to be read."""

    time: int
    thread: int
    ticket: int
    cursor: bytes


@dataclass(slots=True)
class Signalled:
    """A thread took a signal that is fatal, or may turn out so. Its stack comes as a wait's."""

    time: int
    thread: int
    ticket: int = 0
    context: int = 0
    pc: int = 0
    detail: int = 0
    code: int = 0
    number: int = 0
    flags: int = 0
    status: int = 0


@dataclass(slots=True)
class Waited:
    """From the perf backend: stretches off the CPU. One that goes on an earlier one counts 0."""

    time: int
    thread: int
    starts: Array
    ends: Array
    is_blocked: Array
    counts: Array


@dataclass(slots=True)
class WakeUpDelay:
    """How much of the blocked time since the last of these was spent waiting for a CPU."""

    time: int
    thread: int
    delay: int


@dataclass(slots=True)
class KernelTime:
    """Periods that passed in the kernel, where the perf backend cannot sample."""

    time: int
    thread: int
    count: int
    period: int
    context: int = 0


Event: TypeAlias = (
    ThreadStarted
    | ThreadStatus
    | MappingsDropped
    | Executed
    | Mapped
    | MappingsMissed
    | LateSample
    | KernelTime
    | Sleeper
    | Signalled
    | Waited
    | WakeUpDelay
)


class Chain(NamedTuple):
    thread: int
    frames: list[int]  # innermost first


class KernelFunction(NamedTuple):
    """A kernel frame. Its address stays in the core."""

    name: str | None
    module: str


@dataclass(slots=True)
class Batch:
    """All that happened up to `time`. Samples may refer to the chains of earlier batches."""

    time: int
    events: list[Event]  # in time order
    samples: Array  # of layouts.SAMPLE, in time order
    chains: dict[int, Chain]
    kernel_chains: dict[int, list[KernelFunction]]
    markers: Array | None = None  # of layouts.MARKER
    traced: Array | None = None  # of layouts.TRACED


class EventQueue:
    """Puts the events of several rings in order.

    Rings are read one after another, so an event can be read before its cause. Every cause of an
    event from before the reading began has been read, though; later events wait for the next.
    """

    def __init__(self) -> None:
        self.waiting: list[Event] = []

    def until(self, time: int) -> list[Event]:
        due = sorted((event for event in self.waiting if event.time <= time), key=lambda e: e.time)
        self.waiting = [event for event in self.waiting if event.time > time]
        return due
