"""The layouts of the arrays in a batch.

BPF writes these records itself, so each mirrors a structure in bpf/programs/records.h. A test
compares the two.
"""

import enum
from typing import Any

import numpy as np

MAX_COUNTERS = 8


class SampleKind(enum.IntEnum):
    """Why a stack was taken."""

    RUNNING = 0  # the sampling clock or counter fired
    PREEMPTED = 1  # the thread lost its CPU; the weight is how long it waited for one
    WAIT_STACK = 2  # the thread blocked; the weight is the ticket of a row of waits


class PerfSampleKind(enum.IntEnum):
    """The further kinds that the perf backend has. Neither stands for any time of its own."""

    FAULTS = 16  # so many page faults have happened; the weight is the most time that they took
    COUNTED = 17  # a counter of --metrics has counted what is in `counts`


def fields(kind: str, names: str) -> list[tuple[str, str]]:
    """Returns the fields of a dtype for several space-separated names of one type."""
    return [(name, kind) for name in names.split()]


def sample_with(counters: int) -> np.dtype[Any]:
    """Returns the layout of a sample in a recording with that many counters."""
    return np.dtype(
        fields("u8", "time context callers kernel_chain leaf weight")
        + fields("u4", "thread generation end")
        + fields("u2", "is_in_probe kind")
        + [("counts", "i8", (counters,))]
    )


def perf_sample_with(counters: int) -> np.dtype[Any]:
    """Returns the layout of the perf backend's samples.

    `stack_need` is the size that a stack copy must have for the sample, or 0 if that is unknown.
    """
    return np.dtype([*sample_with(counters).descr, ("stack_need", "u8")])


# The end of a sample whose stack is yet to be walked. Its leaf is an offset in Batch.stack_copies.
COPIED = 254
# The generation of a sample that was walked with exactly the mappings of its time.
EXACT_GENERATION = (1 << 32) - 1
# Set in a timer's return address if that is the hash of an events.PythonSite.
PYTHON_SITE_BIT = 1 << 63
SAMPLE = sample_with(MAX_COUNTERS)
# A single value, such as that of a USDT marker, a tracepoint's field or the size of a message.
MARKER = np.dtype(
    fields("u8", "context value") + fields("u4", "thread site is_paused") + [("peer", "i4")]
)
# An event of --trace.
TRACED = np.dtype(
    fields("u8", "time subject value detail") + fields("u4", "thread") + fields("u2", "kind reason")
)
