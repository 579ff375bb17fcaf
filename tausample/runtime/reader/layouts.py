"""The structures and constants of abi/arena.h and abi/slot.h. A test compares the two."""

import enum
from typing import Any

import numpy as np

MAX_THREADS = 4096
MAX_COUNTERS = 8
PAGES = 16384
ROWS_IN_PAGE = 32
NAME_BYTES = 16 << 20
TOGGLES = 4096
LOG_ENTRIES = 32768
LOG_ROW_BITS = 20
MAX_SECTIONS = 8
INDEX_PAGE = 0x80000000


class Kind(enum.IntEnum):
    """What a row of the arena holds: enum ts_row_kind."""

    FREE = 0
    TIMER = 1
    FLAT = 2
    EVENT = 3
    CONTEXT_EVENT = 4
    METADATA = 5
    OVERLAP = 6
    NEVER_STARTED = 7
    UNSUPPORTED = 8
    SHADOWED = 9
    UNKNOWN_MPI = 10
    PRIVATE = 11
    COUNTS = 12
    REPORT = 13
    FIRST_FEATURE = ord("a")  # from here on, the kind is the code of a feature's letter


class FlatState(enum.IntEnum):
    """Whether the runtime measures a timer: enum ts_flat_state."""

    ON = 0
    THROTTLED = 1
    EXCLUDED = 2


class EntryState(enum.IntEnum):
    """Whether a thread has an entry of the arena: enum ts_entry_state."""

    FREE = 0
    CLAIMED = 1
    READY = 2


def _structure(size: int, **fields: tuple[int, Any]) -> np.dtype[Any]:
    """Returns a dtype with only the fields that the collector uses, each at its offset."""
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype(
        {"names": list(fields), "offsets": offsets, "formats": formats, "itemsize": size}
    )


def _words(kind: str, names: str) -> list[tuple[str, str]]:
    return [(name, kind) for name in names.split()]


FRAME = _structure(24, context=(0, "u8"))
TOTAL = _structure(
    128,
    frame=(0, FRAME),
    calls=(24, "i8"),
    elapsed=(32, "i8"),
    state=(56, "u4"),
    first=(32, "f8"),
    sum=(40, "f8"),
    squares=(48, "f8"),
    min=(56, "f8"),
    max=(64, "f8"),
    whole_sum=(32, "i8"),
    low_squares=(40, "u8"),
    high_squares=(48, "u8"),
    least=(56, "i8"),
    most=(64, "i8"),
    subject=(72, "u8"),
    parent=(80, "u8"),
    call_site=(88, "u8"),
    unreturned=(112, "u4"),
    name=(120, "u4"),
    kind=(124, "u2"),
)
SLOT = _structure(192, thread=(0, "u4"), tid=(8, "u4"), runtime_context=(40, "u8"))
ENTRY = _structure(
    256, slot=(0, SLOT), started=(192, "i8"), log_length=(200, "i8"), state=(208, "u4")
)
SETTINGS = np.dtype(
    _words("u8", "begin clock throttle_calls throttle_ticks salt shortest_logged")
    + _words("u4", "image slot_count uses_tsc by_call_site counter_count log_count")
)
COUNTS = np.dtype(
    _words("i8", "calls_lost calls_in_signals values_not_finite toggles name_bytes call_ticks")
    + _words("i8", "mpi_init mpi_finalize")
    + _words("u4", "pid entries pages padding")
)
TOGGLE = np.dtype(_words("u8", "time clock"))
SECTION = np.dtype(_words("u8", "kind offset size"))
_HEADER_BYTES = SETTINGS.itemsize + COUNTS.itemsize + MAX_SECTIONS * SECTION.itemsize
ARENA = np.dtype(
    [
        ("settings", SETTINGS),
        ("counts", COUNTS),
        ("sections", SECTION, MAX_SECTIONS),
        ("padding", "u1", 4096 - _HEADER_BYTES),
        ("toggles", TOGGLE, TOGGLES),
        ("entries", ENTRY, MAX_THREADS),
        ("owners", "u4", PAGES),
        ("names", "u1", NAME_BYTES),
        ("pages", TOTAL, PAGES * ROWS_IN_PAGE),
    ]
)
