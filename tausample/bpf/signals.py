"""Decodes the record of a fatal signal. A test compares it with programs/signal_records.h."""

import numpy as np

from tausample.backend import events
from tausample.bpf import layouts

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
