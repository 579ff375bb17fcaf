"""The structures and constants of programs/records.h, for Python.

That header explains the fields, and a test compares the two. The records that reach the collector
unchanged are in backend/records.py.
"""

import enum

import numpy as np

from tausample.backend.records import MAX_COUNTERS, SAMPLE, fields

MAX_FRAMES = 512
MAX_MAPPINGS = 256
MAX_WAIT_ROWS = 131072
CPU_WORDS = 16
CLASS_SHIFT = 24
FIRST_REPORT = 0x90000000
SCALE_BITS = 10


class EventKind(enum.IntEnum):
    """The kind of a record in the ring of events."""

    THREAD_STARTED = 0
    THREAD_ADOPTED = 1
    THREAD_ENDED = 2
    THREAD_STATUS = 3
    EXECUTED = 4
    ARGUMENTS = 5
    ENVIRONMENT = 6
    CHAIN = 7
    KERNEL_CHAIN = 8
    STACK_COPY_SAMPLE = 9
    SLEEPER = 10
    SIGNAL = 11
    PYTHON_CHAIN = 12
    JOINED_CHAIN = 13
    PYTHON_SITE = 14
    DESCRIPTION_PIECE = 15


class KernelClass(enum.IntEnum):
    """The top bits of a kernel timer's number. The low bits say which of its class it is."""

    SYSCALL = 0x80
    OTHER_SYSCALL = 0x81
    FAULT = 0x82
    IRQ = 0x83
    VECTOR = 0x84
    SOFTIRQ = 0x85
    TRACEPOINT = 0x86
    FUNCTION = 0x87
    BCC = 0x88


class WaitReason(enum.IntEnum):
    """Why a thread was off the CPU. A reason below these is the number of a system call."""

    PREEMPTED = 0x1000
    STOPPED = 0x1001
    DISK = 0x1002
    FAULT = 0x1003
    OTHER = 0x1004
    GIL = 0x1005


class SiteFlag(enum.IntFlag):
    """What a probe point does when it is hit."""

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
    BY_CALL_SITE = 1024
    SITE_IS_BODY = 2048


LOSS_COUNTERS = (
    "samples_seen",
    "samples_lost",
    "samples_skipped",
    "events_lost",
    "threads_lost",
    "timer_calls_lost",
    "timer_calls_overflowed",
    "markers_lost",
    "samples_paused",
    "waits_lost",
    "threads_dropped",
    "threads_without_slot",
    "python_walks_dropped",
)
TRACE_LOSSES = "trace_events_lost", "trace_messages_lost"
STATE = np.dtype(
    fields("u8", "begin")
    + fields("u4", "starts_paused by_call_site holds_root measures_waits takes_stacks")
    + fields("u4", "samples_a_counter counter_count wait_rows_freed is_root_refused")
    + fields(
        "u4", "root_pid collector_pid is_final_scan pid_level last_thread last_image last_slot"
    )
    + fields("u4", "last_timer_row last_wait_row wait_rows_made python_epoch")
    + fields("u8", "user_namespace threads_started threads_ended " + " ".join(LOSS_COUNTERS))
    + fields("u8", " ".join(TRACE_LOSSES) + " trace_is_stopped threads_adopted samples_of_others")
)
OWNER = np.dtype(fields("u8", "capabilities") + fields("u4", "is_set uid gid traces"))
PROCESS = np.dtype(fields("u8", "closed_since") + fields("u4", "is_gone pid sealed_pid unused"))


EVENT = np.dtype([("kind", "u4"), ("thread", "u4"), ("time", "u8")])
THREAD_EVENT = np.dtype(
    [
        ("event", EVENT),
        *fields("u4", "pid tid parent_pid image slot process_slot"),
        *fields("u8", "cpu_time peak_pages"),
        ("name", "S16"),
    ]
)
# The next three leave out the array that ends them, which is sent only as far as it is filled.
TEXT = np.dtype([("event", EVENT), ("size", "u8")])
CHAIN = np.dtype([("event", EVENT), ("hash", "u8")])
STACK_COPY_SAMPLE = np.dtype(
    [
        ("event", EVENT),
        ("sample", SAMPLE),
        ("cursor", "V144"),
        *fields("u4", "depth stack_is_cut"),
        ("frames", "u8", MAX_FRAMES),
    ]
)
MAPPING = np.dtype(fields("u8", "start end table_base") + fields("u4", "first_row row_count"))
SPACE = np.dtype([*fields("u4", "generation count"), ("mappings", MAPPING, MAX_MAPPINGS)])
HINT_KEY = np.dtype(fields("u4", "first_row address is_for_stretch"))
ROW = np.dtype(fields("u4", "address rule"))
RULE = np.dtype("V56")
SITE = np.dtype(
    [
        ("timer", "u4"),
        *fields("u2", "flags operand"),
        *fields("u4", "bytes_before bytes_after"),
        ("function", "V48"),
    ]
)
SLOT = np.dtype(
    fields("u4", "thread image tid process_slot")
    + fields("u8", "probe_context probe_sp probe_return_address runtime_context runtime_frame")
    + fields("u8", "clock kernel_context")
    + [("counts", "u8", MAX_COUNTERS), ("edge_gauge", "u8"), ("padding", "u8", 6)]
)
THREAD = np.dtype(
    [(name, "u8", MAX_COUNTERS) for name in ("counts", "counts_sampled")]
    + [(name, "u8", CPU_WORDS) for name in ("cpus_allowed", "cpus_used")]
    + fields("u8", "waiting_since running_since unsampled_time ran_before_wait")
    + fields("u8", "credit_from waits_not_walked")
    + [("recent_waits", "V32"), ("preempted", "V40")]
    + fields("u4", "wait_row is_runnable last_cpu migrations")
    + fields("u8", "is_untraced python_state")
)
CPU = np.dtype(
    [
        ("untraced_task", "u8"),
        ("counts", "u8", MAX_COUNTERS),
        ("missed", "u4", MAX_COUNTERS),
        ("ticks", "u8"),
        ("padding", "u8", 2),
    ]
)
ROW_COUNTS = np.dtype([("words", "i8", MAX_COUNTERS)])
WAIT_ROW = np.dtype(
    fields("u8", "key context ticket")
    + fields("i8", "count blocked runnable")
    + fields("u4", "thread slot reason is_done")
)
SLEEPER = np.dtype([("event", EVENT), ("ticket", "u8"), ("cursor", "V144"), ("saved", "u8", 21)])
# For a program of --bcc, which treats these structures as arrays of their fields' types.
SITE_PROBE_OFFSETS = {
    name: dict(layout.fields or ())[name][1] // layout[name].itemsize
    for layout, names in (
        (SLOT, "process_slot probe_context runtime_context kernel_context clock"),
        (STATE, "begin markers_lost"),
    )
    for name in names.split()
}
# Not in C: the offsets in a file of a probe's instruction and semaphore, and its probe point.
PROBE = np.dtype(fields("u8", "offset semaphore site"))
TIMER_KEY = np.dtype(fields("u8", "context thread"))
TIMER_ROW = np.dtype(
    fields("u8", "context parent")
    + fields("i8", "calls hits elapsed")
    + fields("u8", "entry_sp return_address")
    + fields("u4", "thread timer outer_row slot")
    + [("unreturned", "i8"), ("overlapped", "u8")]
    + fields("u8", "call_site traced")
)
