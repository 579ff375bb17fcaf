"""A capture: all that a backend gave out in one real run, with the binaries that it refers to."""

import dataclasses
from collections import Counter

import msgspec
import zstandard

from support.paths import CAPTURES
from tausample.backend.interface import FeatureDeltas
from tausample.backend.uprobes import HitCosts
from tausample.columns.tables import Table
from tausample.daemon import protocol
from tausample.sampler.settings.options import Options

# Added to every pid and tid. The kernel's are lower, so a replay finds nothing in /proc, and can
# never touch a live process.
PID_OFFSET = 1 << 23


class Reading(msgspec.Struct, kw_only=True):
    """One batch, and what the backend's running sums had gained by the time of that batch."""

    drained: protocol.Drained
    losses: dict[str, int]
    timers: Table = {}
    waits: Table = {}
    features: dict[str, FeatureDeltas] = {}


class Capture(msgspec.Struct, kw_only=True):
    """One run. Times are CLOCK_MONOTONIC of the machine that made it."""

    backend: str
    reports_contexts: bool
    options: Options
    command: list[str]
    pid: int
    opened: int  # when the backend was ready
    hit_costs: HitCosts | None = None  # None if there were no uprobes
    readings: list[Reading] = []  # the last is from after `Backend.stop`
    binaries: dict[bytes, bytes] = {}  # by the path that mapping events give
    output: str = ""  # what the program printed

    @property
    def ledger(self):
        """The sums of the program's lines of the form NAME VALUE."""
        sums = Counter()
        for name, value in map(str.split, self.output.splitlines()):
            sums[name] += int(value)
        return dict(sums)

    def save(self, path):
        path.write_bytes(zstandard.compress(protocol.encode(self), level=19))


def with_offset_pids(event):
    """Returns a copy of an event that has PID_OFFSET in its pids and tids."""
    names = [name for name in ("pid", "tid", "parent_pid") if getattr(event, name, 0)]
    return dataclasses.replace(event, **{name: getattr(event, name) + PID_OFFSET for name in names})


def path_of(name):
    return CAPTURES / f"{name}.capture"


def load(path):
    """Returns the capture in a file."""
    return protocol.decode(zstandard.decompress(path.read_bytes()), Capture)
