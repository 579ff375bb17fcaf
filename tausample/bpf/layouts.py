"""The structures and constants of programs/records.h. A test compares the two."""

import enum
from typing import Any

import numpy as np

MAX_FRAMES = 512
MAX_MAPPINGS = 256
MAX_COUNTERS = 8
MAX_WAIT_ROWS = 131072
CPU_WORDS = 16
CLASS_SHIFT = 24
FIRST_REPORT = 0x90000000
SCALE_BITS = 10


class EventKind(enum.IntEnum):
    THREAD_STARTED = 0
    THREAD_ADOPTED = 1
    THREAD_ENDED = 2
    THREAD_STATUS = 3
    EXECUTED = 4
    ARGUMENTS = 5
    ENVIRONMENT = 6
    CHAIN = 7
    KERNEL_CHAIN = 8
    LATE_SAMPLE = 9
    SLEEPER = 10
    SIGNAL = 11


class SampleKind(enum.IntEnum):
    RUNNING = 0
    PREEMPTED = 1
    WAIT_STACK = 2


class KernelClass(enum.IntEnum):
    SYSCALL = 0x80
    OTHER_SYSCALL = 0x81
    FAULT = 0x82
    IRQ = 0x83
    VECTOR = 0x84
    SOFTIRQ = 0x85
    TRACEPOINT = 0x86
    FUNCTION = 0x87
    SITE_PROBE = 0x88


class WaitReason(enum.IntEnum):
    PREEMPTED = 0x1000
    STOPPED = 0x1001
    DISK = 0x1002
    FAULT = 0x1003
    OTHER = 0x1004


class SiteFlag(enum.IntFlag):
    ENTERS = 1
    LOOPS_TO_ENTRY = 2
    LEAVES = 4
    IF_TAKEN = 8
    IF_TARGET_OUTSIDE = 16
    SETTLES = 32
    MARKS = 64
    READS_MEMORY = 128
    OF_LIBRARY = 256
    JUMPS = 512


def _fields(kind: str, names: str) -> list[tuple[str, str]]:
    return [(name, kind) for name in names.split()]


LOSS_COUNTERS = (
    "samples_seen",
    "samples_lost",
    "events_lost",
    "threads_lost",
    "timer_calls_lost",
    "timer_calls_overflowed",
    "markers_lost",
    "samples_paused",
    "waits_lost",
    "threads_dropped",
    "threads_without_slot",
)
TRACE_LOSSES = "trace_events_lost", "trace_messages_lost"
STATE = np.dtype(
    _fields("u8", "begin")
    + _fields("u4", "starts_paused by_call_site holds_root measures_waits takes_stacks")
    + _fields("u4", "samples_a_counter counter_count wait_rows_freed tracks_heap is_root_refused")
    + _fields("u4", "root_pid collector_pid census pid_level last_thread last_image last_slot")
    + _fields("u4", "last_timer_row last_wait_row wait_rows_made")
    + _fields("u8", "user_namespace threads_started threads_ended " + " ".join(LOSS_COUNTERS))
    + _fields("u8", " ".join(TRACE_LOSSES) + " trace_is_stopped threads_adopted samples_of_others")
)
OWNER = np.dtype(_fields("u8", "capabilities") + _fields("u4", "is_set uid gid traces"))
PROCESS = np.dtype(_fields("u8", "closed_since") + _fields("u4", "is_gone pid sealed_pid unused"))


def sample_with(counters: int) -> np.dtype[Any]:
    return np.dtype(
        _fields("u8", "time context callers kernel_chain leaf weight")
        + _fields("u4", "thread generation end")
        + _fields("u2", "is_in_probe kind")
        + [("counts", "i8", (counters,))]
    )


SAMPLE = sample_with(MAX_COUNTERS)
EVENT = np.dtype([("kind", "u4"), ("thread", "u4"), ("time", "u8")])
THREAD_EVENT = np.dtype(
    [
        ("event", EVENT),
        *_fields("u4", "pid tid parent_pid image slot process_slot"),
        ("cpu_time", "u8"),
        ("name", "S16"),
    ]
)
# The next three leave out the array that ends them, which is sent only as far as it is filled.
TEXT = np.dtype([("event", EVENT), ("size", "u8")])
CHAIN = np.dtype([("event", EVENT), ("hash", "u8")])
LATE_SAMPLE = np.dtype(
    [
        ("event", EVENT),
        ("sample", SAMPLE),
        ("cursor", "V144"),
        *_fields("u4", "depth stack_is_cut"),
        ("frames", "u8", MAX_FRAMES),
    ]
)
MAPPING = np.dtype(_fields("u8", "start end table_base") + _fields("u4", "first_row row_count"))
SPACE = np.dtype([*_fields("u4", "generation count"), ("mappings", MAPPING, MAX_MAPPINGS)])
HINT_KEY = np.dtype(_fields("u4", "first_row address is_for_stretch"))
ROW = np.dtype(_fields("u4", "address rule"))
RULE = np.dtype("V56")
SITE = np.dtype(
    [
        ("timer", "u4"),
        *_fields("u2", "flags operand"),
        *_fields("u4", "bytes_before bytes_after"),
        ("function", "V48"),
    ]
)
SLOT = np.dtype(
    _fields("u4", "thread image tid process_slot")
    + _fields("u8", "probe_context probe_sp probe_return_address runtime_context runtime_frame")
    + _fields("u8", "clock kernel_context")
    + [("counts", "u8", MAX_COUNTERS), ("heap_in_use", "u8"), ("padding", "u8", 6)]
)
THREAD = np.dtype(
    [(name, "u8", MAX_COUNTERS) for name in ("counts", "counts_sampled")]
    + [(name, "u8", CPU_WORDS) for name in ("cpus_allowed", "cpus_used")]
    + _fields("u8", "waiting_since running_since unsampled_time credit_from waits_not_walked")
    + [("places", "V32"), ("preempted", "V40")]
    + _fields("u4", "wait_row is_runnable last_cpu migrations")
    + _fields("u8", "is_untraced")
)
CPU = np.dtype(
    [
        ("outsider", "u8"),
        ("counts", "u8", MAX_COUNTERS),
        ("missed", "u4", MAX_COUNTERS),
        ("padding", "u8", 3),
    ]
)
ROW_COUNTS = np.dtype([("words", "i8", MAX_COUNTERS)])
WAIT_ROW = np.dtype(
    _fields("u8", "key context ticket")
    + _fields("i8", "count blocked runnable")
    + _fields("u4", "thread slot reason is_done")
)
SLEEPER = np.dtype([("event", EVENT), ("ticket", "u8"), ("cursor", "V144"), ("saved", "u8", 21)])
# For a site's own probe, which takes these structures for arrays of their fields' types.
SITE_PROBE_OFFSETS = {
    name: dict(layout.fields or ())[name][1] // layout[name].itemsize
    for layout, names in (
        (SLOT, "process_slot probe_context runtime_context kernel_context clock"),
        (STATE, "begin markers_lost"),
    )
    for name in names.split()
}
MARKER = np.dtype(
    _fields("u8", "context value") + _fields("u4", "thread site is_paused") + [("peer", "i4")]
)
TRACED = np.dtype(
    _fields("u8", "time subject value detail")
    + _fields("u4", "thread")
    + _fields("u2", "kind reason")
)
# Not in C: where in a file a site is probed.
PROBE = np.dtype(_fields("u8", "offset semaphore site"))
TIMER_KEY = np.dtype(_fields("u8", "context thread"))
TIMER_ROW = np.dtype(
    _fields("u8", "context parent")
    + _fields("i8", "calls hits elapsed")
    + _fields("u8", "entry_sp return_address")
    + _fields("u4", "thread timer outer_row slot")
    + [("unreturned", "i8"), ("overlapped", "u8"), ("heap_at_entry", "i8")]
    + _fields("u8", "traced")
)
