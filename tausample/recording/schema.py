"""What a recording holds. Times are nanoseconds from the collector's start."""

import enum
import platform
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from tausample.catalog.contention import RivalKind
from tausample.catalog.events import Attribute, EventType
from tausample.catalog.groups import TRAITS
from tausample.catalog.notes import Note
from tausample.columns import moments
from tausample.columns.tables import Table, counter_columns
from tausample.pieces import Piece, Processor

VERSION = 2
SUFFIX = ".tsr"

ROOT_CONTEXT = 0
OVERFLOW_CONTEXT = 1
UNKNOWN_CONTEXT = 2

# Readers hold records to their types. These leave room for sums in 64 bits.
LONGEST_TIME = 1 << 56  # over two years
Time = Annotated[int, Meta(ge=-LONGEST_TIME, le=LONGEST_TIME)]
Id = Annotated[int, Meta(ge=0, lt=1 << 32)]
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Positive = Annotated[int, Meta(gt=0, lt=1 << 62)]
Number = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
Weight = Annotated[int, Meta(gt=-(1 << 31), lt=1 << 31)]
Seconds = Annotated[float, Meta(ge=-1e10, le=1e10)]
Share = Annotated[float, Meta(ge=0, le=1)]
FilePath = Annotated[str, Meta(pattern=r"^[^\0]*\Z")]
Cpus = Annotated[str, Meta(pattern=r"^([0-9]{1,4}(-[0-9]{1,4})?(,|\Z)){0,8192}\Z")]


class End(enum.IntEnum):
    """Why a stack walk ended. The numbers are those of the walkers' enum ts_end."""

    ROOT = 0
    NO_USER_STACK = 1
    DEPTH = 2
    COPY = 3
    NO_RULE = 4
    UNMAPPED = 5
    BAD_FRAME = 6
    STALE = 7
    NO_ROOM = 8


WHOLE_ENDS = (End.ROOT, End.NO_USER_STACK)
_END_TEXTS = {
    End.ROOT: "reached the root",
    End.NO_USER_STACK: "starting, in exec or exiting, with no user stack",
    End.DEPTH: "deeper than 512 frames",
    End.COPY: "past the copied stack",
    End.NO_RULE: "no unwind data",
    End.UNMAPPED: "address in no mapping",
    End.BAD_FRAME: "unreadable frame",
    End.STALE: "library just replaced",
    End.NO_ROOM: "buffer full",
}


def end_text(end: int) -> str:
    return _END_TEXTS[End(end)] if end in _END_TEXTS else f"reason {end}"


class Cause(enum.IntEnum):
    """Why a thread was off the CPU. For all but the first it was blocked."""

    PREEMPTED = 0
    UNKNOWN = 1
    SLEEP = 2
    FUTEX = 3
    IO = 4
    POLL = 5
    CHILD = 6
    PAGE_FAULT = 7
    STOPPED = 8
    OTHER = 9
    GIL = 10  # a futex of Python's global interpreter lock


class LocationKind(enum.StrEnum):
    """What runs at a location."""

    THREAD = "thread"
    STREAM = "stream"  # a queue of work on a device


class ModuleKind(enum.StrEnum):
    """Where a module's code comes from."""

    FILE = "file"
    VDSO = "vdso"
    KERNEL = "kernel"
    GENERATED = "generated"  # at run time
    PYTHON = "python"  # its path is that of a source file, as the interpreter knows it
    OVERHEAD = "overhead"  # it stands for the profiler's own code
    UNKNOWN = "unknown"  # it stands for addresses that lie in no mapping
    NOTE = "note"  # its path is a remark, which stands in place of frames


class FrameKind(enum.IntEnum):
    """What a frame stands for, and so what its address means."""

    NATIVE = 0  # the ELF file's own address, or a file offset if the file could not be read
    KERNEL = 1  # a serial number
    GENERATED = 2  # a run-time address
    PLACEHOLDER = 3  # no code, and no address
    FAULTS = 4  # as NATIVE, but it stands for the kernel's handling of the page faults there
    ESTIMATE = 5  # unsampled time, under the start routine at this address of its module
    PYTHON = 6  # a serial number for a function and line


NO_FRAME = (0, 0, 0, FrameKind.PLACEHOLDER)  # stands in for one that was lost to damage
_FRAME_KINDS: dict[str, FrameKind] = {
    ModuleKind.FILE: FrameKind.NATIVE,
    ModuleKind.VDSO: FrameKind.NATIVE,
    ModuleKind.KERNEL: FrameKind.KERNEL,
    ModuleKind.GENERATED: FrameKind.GENERATED,
    ModuleKind.PYTHON: FrameKind.PYTHON,
}


def frame_kind(module_kind: str) -> FrameKind:
    """The kind of the frames in a module of this kind."""
    return _FRAME_KINDS.get(module_kind, FrameKind.PLACEHOLDER)


class Provider(enum.StrEnum):
    """What measures a timer."""

    UPROBE = "uprobe"
    COMPILER = "compiler"
    API = "api"
    WRAPPER = "wrapper"
    KERNEL = "kernel"


class TimerGroup(enum.StrEnum):
    """What a timer measures."""

    FUNCTION = "function"
    MANUAL = "manual"
    PHASE = "phase"
    OPENMP = "openmp"
    KERNEL = "kernel"
    MPI = "mpi"
    SHMEM = "shmem"
    LIBRARY = "library"


class Awaited(enum.IntEnum):
    """What a call of MPI can have waited for. The numbers are those of enum ts_awaited."""

    NOTHING = 0  # as with a file's request, or a communicator of one
    PEER = 1
    GROUP = 2


class SampleFlag(enum.IntFlag):
    """How a row of samples came about."""

    LATE = 1  # deferred unwinding finished it
    GUESSED = 2  # some frame was found without unwind data
    ESTIMATED = 4  # no sample was taken: the kernel time of the perf backend, or the next
    BY_START_ROUTINE = 8  # the rest of a period at a thread's end


FRAMES = {"id": "u4", "module": "u4", "address": "u8", "guessed": "u1", "kind": "u1"}
STACKS = {"id": "u4", "caller": "u4", "frame": "u4"}
CONTEXTS = {"context": "u8", "parent": "u8", "timer": "u4"}
SAMPLE_KEYS = {"thread": "u4", "context": "u8", "stack": "u4", "end": "u1", "flags": "u1"}
SAMPLES = SAMPLE_KEYS | {"count": "i8", "time": "i8"}
TIMER_KEYS = {"thread": "u4", "context": "u8"}
TIMER_TOTALS = TIMER_KEYS | {"calls": "i8", "time": "i8"}
CALL_SITES = {"context": "u8", "frame": "u4"}
EVENT_KEYS = TIMER_KEYS | {"event": "u4"}
EVENTS = EVENT_KEYS | moments.COLUMNS
WAIT_KEYS = TIMER_KEYS | {"stack": "u4", "end": "u1", "cause": "u1"}
WAITS = WAIT_KEYS | {"count": "i8", "time": "i8"}
PAUSES = {"thread": "u4", "time": "i8"}
BLOCKING_KEYS = TIMER_KEYS | {"awaited": "u1", "size": "i8"}
BLOCKING_CALLS = BLOCKING_KEYS | {"calls": "i8", "time": "i8", "shortest": "i8"}
COLLECTIVE_KEYS = {"group": "i8", "number": "i8", "thread": "u4"}
COLLECTIVES = COLLECTIVE_KEYS | {"context": "u8", "size": "i8"}
COLLECTIVES |= {"members": "u4", "time": "i8", "rarity": "u1"}
DELAY_KEYS = TIMER_KEYS | {"stack": "u4", "end": "u1"}
DELAYS = DELAY_KEYS | {"time": "i8"}
SCOPES = {"frame": "u4", "kind": "u1", "function": "u4", "file": "u4", "line": "u4", "start": "i8"}


def with_counters(columns: dict[str, str], count: int) -> dict[str, str]:
    return columns | dict.fromkeys(counter_columns(count), "i8")


def table_of(columns: dict[str, str], rows: list[tuple[Any, ...]]) -> Table:
    records = np.array(rows, np.dtype(list(columns.items())))
    return {name: records[name] for name in columns}


@dataclass
class Header:
    """How one collector was started, and on what machine."""

    host: str
    started: Annotated[float, Meta(ge=0, le=1e10)]  # seconds since the epoch
    tool_version: str
    backend: str
    command: list[str]  # empty when attached
    attached_pid: int | None
    period: Count | None
    probes: list[str]
    rank_variables: list[str]  # the most telling first
    machine: dict[str, str]
    architecture: str = field(default_factory=platform.machine, kw_only=True)
    metadata: dict[str, str] = field(default_factory=dict)  # the user's, and TAU's settings
    presentation: dict[str, Any] = field(default_factory=dict)  # how much TAU profiles show
    counters: list[str] = field(default_factory=list)
    # By name: pairs of a weight and an index in `counters`, to be added up.
    metrics: dict[str, list[tuple[Weight, Id]]] = field(default_factory=dict)
    # The metrics whose names stand for both modes, but which left out the kernel's.
    user_mode_metrics: list[str] = field(default_factory=list)
    counts_by_sampling: bool = False  # only samples have counts, and timers get their sums
    sample_source: str | None = None  # a counter, if `period` is in its events and not in time
    measures_waits: bool = False
    cores: list[int] = field(default_factory=list)  # for each CPU, the first one of its core
    usable_cpus: Cpus | None = None  # those of the collector's cpuset
    joined: bool = False  # the launcher started this collector, by way of the node's first rank
    through_daemon: bool = False
    # In seconds: how far this clock is ahead of the file system's, give or take the second.
    clock_offset: Seconds | None = None
    clock_uncertainty: Seconds | None = None
    ntp_error: Seconds | None = None  # the most that it is off true time, if it is kept in step


@dataclass
class Process:
    """A profiled process."""

    id: Id
    pid: Id
    parent: Id | None
    start: Time
    command: list[str] = field(default_factory=list)
    executable: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    rank: Id | None = None  # within its world
    rank_variable: str | None = None
    # Pairs of timer and time, for the timers that may have missed calls before that time.
    probed_since: list[tuple[Id, Time]] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)  # the program's own
    # What the timers missed of its MPI, OpenSHMEM or OpenMP, and why. Readers add the value `who`.
    untimed: list[Note] = field(default_factory=list)
    world: str | None = None  # a key that the ranks of one MPI_COMM_WORLD share, on all nodes
    # If it has started MPI: when the program that did so began, which is at its last exec.
    mpi_since: Time | None = None
    # When it called MPI_Init and MPI_Finalize, or OpenSHMEM's like, if the runtime timed those.
    mpi_init: Time | None = None
    mpi_finalize: Time | None = None


@dataclass
class Location:
    """Where work runs: a thread, or a stream on a device. Only threads add to wall time."""

    id: Id
    process: Id
    tid: Id  # for a stream, its number on its device
    name: str
    start: Time
    end: Time | None = None
    cpu_time: Number | None = None  # by the kernel's own clock, within the recording
    allowed_cpus: Cpus | None = None  # as in 0-3,7; at its end
    used_cpus: Cpus | None = None
    migrations: Number | None = None
    kind: LocationKind = LocationKind.THREAD
    device: Id | None = None  # of a stream


@dataclass
class Usage:
    """The kernel's counts for a thread that has spent notable time there, as last read."""

    id: Id  # the thread's
    reads: Count
    writes: Count
    bytes_read: Count
    bytes_written: Count
    bytes_from_storage: Count
    bytes_to_storage: Count
    faults: Count  # the minor ones
    peak_pages: Count  # the most that its process has had resident


@dataclass
class Module:
    """An executable, a library, or another source of code."""

    id: Id
    kind: ModuleKind
    path: FilePath
    build_id: Annotated[str, Meta(pattern=r"^[0-9a-f]*\Z")] | None = None
    size: int | None = None
    modified: Number | None = None  # nanoseconds since the epoch


@dataclass
class Timer:
    """A function or region whose calls are counted and timed."""

    id: Id
    name: str
    group: TimerGroup
    frame: Id  # of its entry; 0 if it is no function
    provider: Provider = Provider.UPROBE
    file: str | None = None  # the position that the program gave in its name
    line: Id = 0
    tau_groups: str | None = None
    cost: Time = 0  # what measuring one call takes
    throttled: int | None = None  # when that was noticed or decided
    unreturned: Number = 0
    shows_loops: bool = False

    @property
    def is_of_library(self) -> bool:
        return TRAITS[self.group].is_call and not self.frame

    @property
    def label(self) -> str:
        """A library's hundreds of functions are probed together, and spoken of together."""
        if self.group == TimerGroup.OPENMP:
            return "OpenMP"
        return (TRAITS[self.group].api or self.name) if self.is_of_library else self.name


@dataclass
class Event:
    """A quantity whose values are recorded. `catalog` has the kinds."""

    id: Id
    kind: str
    unit: str
    attributes: dict[str, Attribute]
    has_context: bool
    cost: Time = 0
    throttled: int | None = None
    stack: Id = 0  # of the calls that caused it, where those are kept apart

    @classmethod
    def of(cls, id: int, type: EventType, *, has_context: bool, stack: int = 0) -> "Event":
        return cls(id, type.kind, type.unit, type.attributes, has_context, stack=stack)

    @property
    def type(self) -> EventType:
        return EventType(self.kind, self.unit, self.attributes)

    @property
    def name(self) -> str:
        """TAU's name for it."""
        return self.type.name


# Those that dump core.
CRASH_SIGNALS = (
    "SIGQUIT",
    "SIGILL",
    "SIGTRAP",
    "SIGABRT",
    "SIGBUS",
    "SIGFPE",
    "SIGSEGV",
    "SIGXCPU",
    "SIGXFSZ",
    "SIGSYS",
)


@dataclass
class FatalSignal:
    """The signal that ended a process, and where the process was."""

    id: Id  # the process's
    thread: Id
    time: Time
    signal: str
    meaning: str  # as strsignal() has it
    reason: str | None = None
    address: int | None = None  # of a memory fault
    sender: int | None = None  # a pid
    ending: str | None = None  # another signal or an exit status, if a handler had it first
    took_it: bool = True  # otherwise the thread only stands for its process
    context: int = UNKNOWN_CONTEXT
    stack: int = 0
    end: int = End.NO_USER_STACK

    @property
    def is_crash(self) -> bool:
        return self.signal in CRASH_SIGNALS or self.reason is not None


@dataclass
class TraceStatus:
    """How much `--trace` has written and lost."""

    events: int = 0  # a call is one
    lost: int = 0
    messages_lost: int = 0  # among those
    bytes: int = 0
    ranks: str | None = None  # as in 0-3,7; None for all
    stopped: Time | None = None  # if that was before the recording did
    why_stopped: str | None = None


@dataclass
class Rival:
    """Something that took CPU time for which the job's threads waited."""

    kind: RivalKind
    name: str | None
    time: Time


@dataclass
class Contention:
    """Why the job's threads waited for a CPU, and what interrupted them. Launchers are left out."""

    preempted: Time = 0  # of all threads
    # The part of that whose rivals were looked for, and the part that came before the first look.
    examined: Time = 0
    unexamined: Time = 0
    rivals: list[Rival] = field(default_factory=list)
    quota: Annotated[float, Meta(gt=0, lt=1e9)] | None = None  # in CPUs, if it held the job back
    # Pairs of a CPU and the share of its time that was taken, where that is notable.
    interrupts: list[tuple[Id, Share]] = field(default_factory=list)
    stolen: list[tuple[Id, Share]] = field(default_factory=list)
    commonest_softirq: str | None = None


@dataclass
class Status:
    """A collector's losses and notes so far, and how it ended."""

    counters: dict[str, Number] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    estimated_counters: list[Id] = field(default_factory=list)  # multiplexed, and so scaled
    advice: Note | None = None  # what the backend lacks, and how to get it
    ended: str | None = None  # why; None while running, or if the collector was killed
    exit_status: int | None = None
    trace: dict[str, Any] | None = None  # a TraceStatus
    sampled_counters: list[Id] = field(default_factory=list)  # in part estimated from samples
    contention: Contention | None = None  # None if none was notable


@dataclass
class HotCode:
    """Pieces of machine code that have many samples, each after its module's id."""

    processor: Processor
    pieces: list[tuple[Id, Piece]]
    data_bytes: Count | None = None  # the most that a busy process has held so far


@dataclass
class Slice:
    """What happened in one span of time."""

    start: int
    end: int
    samples: Table
    timers: Table
    events: Table = field(default_factory=lambda: table_of(EVENTS, []))
    pauses: Table = field(default_factory=lambda: table_of(PAUSES, []))
    waits: Table = field(default_factory=lambda: table_of(WAITS, []))
    blocking_calls: Table = field(default_factory=lambda: table_of(BLOCKING_CALLS, []))
    collectives: Table = field(default_factory=lambda: table_of(COLLECTIVES, []))
    delays: Table = field(default_factory=lambda: table_of(DELAYS, []))


Record = Process | Location | Module | Timer | Event | FatalSignal | Usage
RECORD_LISTS: dict[str, type[Record]] = {
    "processes": Process,
    "locations": Location,
    "modules": Module,
    "timers": Timer,
    "events": Event,
    "fatal_signals": FatalSignal,
    "usages": Usage,
}
DEFINED_TABLES = {
    "frames": FRAMES,
    "stacks": STACKS,
    "contexts": CONTEXTS,
    "call_sites": CALL_SITES,
}
SLICE_TABLES = {
    "samples": SAMPLES,
    "timers": TIMER_TOTALS,
    "events": EVENTS,
    "pauses": PAUSES,
    "waits": WAITS,
    "blocking_calls": BLOCKING_CALLS,
    "collectives": COLLECTIVES,
    "delays": DELAYS,
}
