"""Single events with their times, as `--trace` records them."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tausample.columns.tables import Table
from tausample.profile.measurements import Measurements


class Transfer(enum.IntEnum):
    """What a traced message did, as seen from the rank that made the call."""

    SEND = 0
    RECEIVE = 1
    PUT = 2
    GET = 3


class Gauge(NamedTuple):
    """A quantity that is read at intervals, such as a process's resident size."""

    name: str
    unit: str  # "bytes", or empty


@dataclass(frozen=True)
class Track:
    """One thread's events, each table in time order. Times are nanoseconds, as in Measurements."""

    # Columns start, end and node: timers of every kind, and waits, whose node is a leaf of the
    # tree. They nest properly, and an outer one comes before an inner one that starts with it.
    spans: Table
    # Columns time, node and weight (the nanoseconds that the sample stands for).
    samples: Table
    # Columns time, kind (a Transfer), peer (a rank), bytes, tag and communicator; -1 if not known.
    # Between two ranks, the nth send with a tag and communicator goes with the nth such receive.
    messages: Table
    # Columns time, gauge (in Timeline.gauges) and value. They are on a process's main thread.
    gauges: Table


@dataclass(frozen=True)
class Timeline:
    """The trace of the selected threads, with the profile that its nodes refer to."""

    profile: Measurements  # the tree that nodes are in, and the threads
    traced: list[int]  # the threads that have a track
    gauges: list[Gauge]
    started: float  # time 0, in seconds since the epoch
    track: Callable[[int], Track]  # reads a thread's track anew, so that none need be kept
    has_messages: bool = True  # if not, no track need be read to pair them
