"""Sums the events of `--io` and of MPI-IO into bytes, calls, time and bandwidth."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

from tausample.catalog import io, messages
from tausample.catalog.events import EventKind, EventType
from tausample.profile import events
from tausample.profile.measurements import Measurements

# MPI-IO ends in system calls, so the two must never be added up.
OF_SYSTEM_CALLS = (io.BYTES, io.TIME, io.BANDWIDTH)
OF_MPI = (messages.FILE_BYTES, messages.FILE_BANDWIDTH)


@dataclass
class Flow:
    """The sums of the calls in one direction."""

    bytes: float = 0
    calls: int = 0
    microseconds: float = 0
    timed_calls: int = 0
    rates: float = 0  # the sum of the calls' own bandwidths
    rated_calls: int = 0

    def add(self, event: EventType, count: int, total: float) -> None:
        if event.is_a(io.BYTES, messages.FILE_BYTES):
            self.bytes += total
            self.calls += count
        elif event.is_a(io.TIME):
            self.microseconds += total
            self.timed_calls += count
        else:
            self.rates += total
            self.rated_calls += count

    def __add__(self, other: "Flow") -> "Flow":
        return Flow(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def time(self) -> float | None:
        """The nanoseconds in the calls, or None if their time was not recorded."""
        return self.microseconds * 1e3 if self.timed_calls else None

    @property
    def bandwidth(self) -> float | None:
        """The rate in MB/s. Where the time was not recorded, it is the mean of the calls' own."""
        if self.microseconds:
            return self.bytes * self.timed_calls / max(self.calls, 1) / self.microseconds
        return self.rates / self.rated_calls if self.rated_calls else None


@dataclass
class Traffic:
    """The reads and writes of one file, or of all files together."""

    reads: Flow = field(default_factory=Flow)
    writes: Flow = field(default_factory=Flow)

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.reads + other.reads, self.writes + other.writes)


# The first key is a timer's node or `events.ALL_CONTEXTS`. The second is a file, or None for all.
Sums = dict[int, dict[str | None, Traffic]]


def was_recorded(data: Measurements) -> bool:
    """Whether the profile has any I/O, though what is selected may have none."""
    kinds = (*OF_SYSTEM_CALLS, io.OTHER_BYTES, *OF_MPI)
    return any(name.type.is_a(*kinds) for name in data.event_names)


def other_bytes(data: Measurements) -> dict[str, float]:
    """Returns the bytes that only /proc has shown, by direction, over all threads."""
    found: dict[str, float] = {}
    for index, name in enumerate(data.event_names):
        if name.type.is_a(io.OTHER_BYTES):
            rows = data.events
            if total := float(rows["sum"][rows["event"] == index].sum()):
                direction = str(name.type.attributes.get("direction"))
                found[direction] = found.get(direction, 0) + total
    return found


def sums(data: Measurements, kinds: Sequence[EventKind]) -> Sums:
    """Returns the traffic of all threads. `kinds` is OF_SYSTEM_CALLS or OF_MPI."""
    types = [name.type for name in data.event_names]
    found: Sums = defaultdict(lambda: defaultdict(Traffic))
    if not any(each.is_a(*kinds) for each in types):
        return found
    totals = events.totals(data, by_thread=False)
    columns = (totals[name].tolist() for name in ("event", "node", "count", "sum"))
    for index, node, count, total in zip(*columns, strict=True):
        if (event := types[index]).is_a(*kinds):
            file = event.attributes.get("file")
            traffic = found[node][None if file is None else str(file)]
            is_write = event.attributes.get("direction") == io.WRITE
            (traffic.writes if is_write else traffic.reads).add(event, count, total)
    return found
