"""The structure and constants of programs/signal_records.h. A test compares the two."""

import enum

import numpy as np

from tausample.bpf import events, layouts


class SignalFlag(enum.IntFlag):
    IS_CAUGHT = 1
    IS_FOR_OTHER = 2
    OVERFLOWED = 4
    JUMPED = 8
    OUT_OF_MEMORY = 16


SIGNAL = np.dtype(
    [
        ("event", layouts.EVENT),
        *((name, "u8") for name in ("ticket", "context", "pc", "detail")),
        ("code", "i4"),
        *((name, "u4") for name in ("number", "flags", "status")),
    ]
)


def decode(record: bytes) -> events.Signalled:
    (_, thread, time), *rest = np.frombuffer(record, SIGNAL)[0].item()
    return events.Signalled(time, thread, *rest)
