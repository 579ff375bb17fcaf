"""The structures and constants of programs/records.h. A test compares the two."""

import enum

import numpy as np

MAX_FRAMES = 512
MAX_MAPPINGS = 256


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


class SiteFlag(enum.IntFlag):
    ENTERS = 1
    LOOPS_TO_ENTRY = 2
    LEAVES = 4
    IF_TAKEN = 8
    IF_TARGET_OUTSIDE = 16
    SETTLES = 32
    MARKS = 64
    READS_MEMORY = 128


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
)
STATE = np.dtype(
    _fields("u8", "begin")
    + _fields("u4", "starts_paused by_call_site root_pid collector_pid census pid_level")
    + _fields("u4", "last_thread last_image last_slot last_timer_row")
    + _fields("u8", "threads_started threads_ended " + " ".join(LOSS_COUNTERS))
)
SAMPLE = np.dtype(
    _fields("u8", "time context callers kernel_chain leaf weight")
    + _fields("u4", "thread generation end is_in_probe")
)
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
    [("timer", "u4"), *_fields("u2", "flags operand"), *_fields("u4", "bytes_before bytes_after")]
)
SLOT = np.dtype({"names": ["clock"], "formats": ["u8"], "offsets": [56], "itemsize": 128})
MARKER = np.dtype(_fields("u8", "context value") + _fields("u4", "thread site is_paused padding"))
# Not in C: where in a file a site is probed.
PROBE = np.dtype(_fields("u8", "offset semaphore site"))
TIMER_KEY = np.dtype(_fields("u8", "context thread"))
TIMER_ROW = np.dtype(
    _fields("u8", "context parent")
    + _fields("i8", "calls hits elapsed")
    + _fields("u8", "entry_sp return_address")
    + _fields("u4", "thread timer outer_row process_slot")
    + [("unreturned", "i8"), ("overlapped", "u8")]
)
