"""What a recording holds. Times are nanoseconds from the collector's start."""

import enum
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from tausample import moments
from tausample.tables import Table, counter_columns

VERSION = 1
SUFFIX = ".tsr"

ROOT_CONTEXT = 0
OVERFLOW_CONTEXT = 1
UNKNOWN_CONTEXT = 2
CALL_GROUPS = ("mpi", "shmem", "library")
_LIBRARIES = {"mpi": "MPI", "shmem": "OpenSHMEM"}

# Readers hold records to their types. These leave room for sums in 64 bits.
LONGEST_TIME = 1 << 56  # over two years
Time = Annotated[int, Meta(ge=-LONGEST_TIME, le=LONGEST_TIME)]
Id = Annotated[int, Meta(ge=0, lt=1 << 32)]
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Positive = Annotated[int, Meta(gt=0, lt=1 << 62)]
Number = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
Weight = Annotated[int, Meta(gt=-(1 << 31), lt=1 << 31)]
Seconds = Annotated[float, Meta(ge=-1e10, le=1e10)]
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


class SampleFlag(enum.IntFlag):
    LATE = 1  # the later walk finished it
    GUESSED = 2  # some frame was found without unwind data
    ESTIMATED = 4  # no sample was taken: the kernel time of the perf backend


FRAMES = {"id": "u4", "module": "u4", "address": "u8", "guessed": "u1"}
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
SCOPES = {"frame": "u4", "kind": "u1", "function": "u4", "file": "u4", "line": "u4", "start": "i8"}


def with_counters(columns: dict[str, str], count: int) -> dict[str, str]:
    return columns | dict.fromkeys(counter_columns(count), "i8")


def table_of(columns: dict[str, str], rows: list[tuple[Any, ...]]) -> Table:
    records = np.array(rows, np.dtype(list(columns.items())))
    return {name: records[name] for name in columns}


@dataclass
class Header:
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
    metadata: dict[str, str] = field(default_factory=dict)  # the user's, and TAU's settings
    presentation: dict[str, Any] = field(default_factory=dict)  # how much TAU profiles show
    counters: list[str] = field(default_factory=list)
    # By name: pairs of a weight and an index in `counters`, to be added up.
    metrics: dict[str, list[tuple[Weight, Id]]] = field(default_factory=dict)
    sample_source: str | None = None  # a counter, if `period` is in its events and not in time
    measures_waits: bool = False
    cores: list[int] = field(default_factory=list)  # for each CPU, the first one of its core
    joined: bool = False  # the launcher started this collector, by way of the node's first rank
    through_daemon: bool = False
    # In seconds: how far this clock is ahead of the file system's, give or take the second.
    clock_offset: Seconds | None = None
    clock_uncertainty: Seconds | None = None
    ntp_error: Seconds | None = None  # the most that it is off true time, if it is kept in step


@dataclass
class Process:
    id: Id
    pid: Id
    parent: Id | None
    start: Time
    command: list[str] = field(default_factory=list)
    executable: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    rank: Id | None = None
    rank_variable: str | None = None
    # Pairs of timer and time, for the timers that may have missed calls before that time.
    probed_since: list[tuple[Id, Time]] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)  # the program's own


@dataclass
class Thread:
    id: Id
    process: Id
    tid: Id
    name: str
    start: Time
    end: Time | None = None
    cpu_time: Number | None = None  # by the kernel's own clock, within the recording
    allowed_cpus: Cpus | None = None  # as in 0-3,7; at its end
    used_cpus: str | None = None
    migrations: Number | None = None


@dataclass
class Module:
    id: Id
    kind: str  # "file", "vdso", "kernel", "generated", "overhead" or "unknown"
    path: FilePath
    build_id: Annotated[str, Meta(pattern=r"^[0-9a-f]*\Z")] | None = None
    size: int | None = None
    modified: Number | None = None  # nanoseconds since the epoch


@dataclass
class Timer:
    id: Id
    name: str
    group: str  # "function", "manual", "phase", "openmp", "kernel", or one of CALL_GROUPS
    frame: Id  # of its entry; 0 if it is no function
    provider: str = "uprobe"  # or "compiler", "api", "wrapper" or "kernel"
    file: str | None = None  # the position that the program gave in its name
    line: Id = 0
    tau_groups: str | None = None
    cost: Time = 0  # what measuring one call takes
    throttled: int | None = None  # when that was noticed or decided
    unreturned: Number = 0
    shows_loops: bool = False

    @property
    def is_of_library(self) -> bool:
        return self.group in CALL_GROUPS and not self.frame

    @property
    def label(self) -> str:
        """A library's hundreds of functions are probed together, and spoken of together."""
        return _LIBRARIES.get(self.group, self.name) if self.is_of_library else self.name


@dataclass
class Event:
    id: Id
    name: str
    has_context: bool
    cost: Time = 0
    throttled: int | None = None
    stack: Id = 0  # of the calls that caused it, where those are kept apart


# Those that dump core.
CRASH_SIGNALS = (
    *("SIGQUIT", "SIGILL", "SIGTRAP", "SIGABRT", "SIGBUS"),
    *("SIGFPE", "SIGSEGV", "SIGXCPU", "SIGXFSZ", "SIGSYS"),
)


@dataclass
class Death:
    """Of a process, by a signal."""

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
    events: int = 0  # a call is one
    lost: int = 0
    messages_lost: int = 0  # among those
    bytes: int = 0
    ranks: str | None = None  # as in 0-3,7; None for all
    stopped: Time | None = None  # if that was before the recording did
    why_stopped: str | None = None


@dataclass
class Status:
    counters: dict[str, Number] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    timer_notes: list[str] = field(default_factory=list)  # on the program's use of timers
    estimated_counters: list[Id] = field(default_factory=list)  # multiplexed, and so scaled
    advice: str | None = None  # what the backend lacks, and how to get it
    ended: str | None = None  # why; None while running, or if the collector was killed
    exit_status: int | None = None
    trace: dict[str, Any] | None = None  # a TraceStatus


@dataclass
class Slice:
    start: int
    end: int
    samples: Table
    timers: Table
    events: Table = field(default_factory=lambda: table_of(EVENTS, []))
    pauses: Table = field(default_factory=lambda: table_of(PAUSES, []))
    waits: Table = field(default_factory=lambda: table_of(WAITS, []))


Record = Process | Thread | Module | Timer | Event | Death
RECORD_LISTS: dict[str, type[Record]] = {
    "processes": Process,
    "threads": Thread,
    "modules": Module,
    "timers": Timer,
    "events": Event,
    "deaths": Death,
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
}
