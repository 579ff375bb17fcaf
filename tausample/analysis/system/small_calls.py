"""What many small reads or writes cost each thread, beyond what moving their bytes has to."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from tausample.analysis.system import io_calls
from tausample.analysis.system.io_calls import DIRECTIONS, Direction
from tausample.analysis.system.states import State, ThreadStates
from tausample.catalog import io
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import events
from tausample.profile.measurements import Measurements

# Calls are small below this mean size, which is half of stdio's usual buffer.
_SMALL_BYTES, _LEAST_CALLS = 2048, 1000
# What the same bytes take in large calls: a copy, or a transfer to or from storage.
_COPIED_IN_A_SECOND, _STORED_IN_A_SECOND = 2e9, 2e8
# The names of what is no file, as `--io` and TAU give them.
_NO_FILE = re.compile(
    r"/dev/(?!shm/)|(pipe|std(in|out|err)|\w+fd|inotify|other files)$|(\w+ )?socket\b|memfd:"
)
# No more CPU time than this is put down to one call.
_MOST_SECONDS_A_CALL = 100e-6


class SmallCalls(NamedTuple):
    """The small calls in one direction. The arrays are by thread id."""

    lost: Array  # seconds
    blocked: Array  # the seconds in those calls that are not among the thread's work
    calls: Array
    bytes: Array
    is_exact: bool  # otherwise the counts are lower bounds
    file: str | None = None  # the one that cost most


def _are_small(calls: Array, bytes: Array) -> Array:
    marks: Array = (calls >= _LEAST_CALLS) & (bytes < _SMALL_BYTES * calls)
    return marks


def may_exist(data: Measurements) -> bool:
    """Whether the counts allow for small calls. It needs no pass over the rows."""
    usage = data.system.usage
    return any(name.type.is_a(io.BYTES) for name in data.event_names) or (
        bool(usage) and any(_are_small(usage[d.calls], usage[d.bytes]).any() for d in DIRECTIONS)
    )


def from_counts(data: Measurements, states: ThreadStates, direction: Direction) -> SmallCalls:
    """Estimates from the samples and the kernel's counts, which every run has."""
    calls, bytes = io_calls.counted(data, direction.calls), io_calls.counted(data, direction.bytes)
    seconds, is_small = states.seconds, _are_small(calls, bytes)
    running = seconds[direction.running] + io_calls.unsampled_seconds(data, states)[direction]
    running = np.minimum(running, _MOST_SECONDS_A_CALL * calls)
    waits_for_storage = io_calls.wait_for_storage(data, states, direction) & is_small
    blocked = waits_for_storage * (seconds[direction.blocked] + seconds[State.BLOCKED_UNKNOWN])
    needed = bytes / np.where(waits_for_storage, _STORED_IN_A_SECOND, _COPIED_IN_A_SECOND)
    lost = (running + blocked - needed).clip(min=0) * is_small
    return SmallCalls(lost, blocked, calls, bytes, is_exact=False)


def _traffic(data: Measurements, direction: Direction) -> tuple[Table, list[str]]:
    """Returns the calls, bytes and seconds of each thread and file, and the files by number."""
    types, files = [name.type for name in data.event_names], dict[str, int]()
    numbers = np.array(
        [
            files.setdefault(str(each.attributes["file"]), len(files))
            if "file" in each.attributes and each.attributes.get("direction") == direction.name
            else -1
            for each in types
        ]
    )
    rows = events.of_kind(data, io.BYTES, io.TIME, io.BANDWIDTH)
    rows = tables.take(rows, numbers[rows["event"]] >= 0)
    is_size, is_time, is_rate = (
        np.array([each.is_a(kind) for each in types])[rows["event"]]
        for kind in (io.BYTES, io.TIME, io.BANDWIDTH)
    )
    columns = {
        "thread": rows["thread"],
        "file": numbers[rows["event"]],
        "calls": rows["count"] * is_size,
        "bytes": rows["sum"] * is_size,
        "seconds": rows["sum"] * is_time / 1e6,
        "rated_calls": rows["count"] * is_rate,
        "rates": rows["sum"] * is_rate * 1e6,
    }
    sums = tables.sum_by(columns, ["thread", "file"])
    # TAU's profiles have each call's bandwidth, but not its time.
    by_rate = sums["bytes"] * sums["rated_calls"] / np.where(sums["rates"], sums["rates"], np.inf)
    return sums | {"seconds": np.where(sums["seconds"], sums["seconds"], by_rate)}, list(files)


def from_events(
    data: Measurements, states: ThreadStates, direction: Direction
) -> SmallCalls | None:
    """Takes the figures of `--io`, file by file. None if it has timed no call in this direction."""
    if not any(name.type.is_a(io.BYTES) for name in data.event_names):
        return None
    rows, files = _traffic(data, direction)
    if not tables.length(rows):
        return None
    # Many files with a few small calls each are small calls too.
    rows = tables.take(rows, rows["bytes"] < _SMALL_BYTES * rows["calls"])
    is_file = np.array([not _NO_FILE.match(path) for path in files])
    most = np.where(is_file[rows["file"]], np.inf, _MOST_SECONDS_A_CALL * rows["calls"])
    by_row = (np.minimum(rows["seconds"], most) - rows["bytes"] / _COPIED_IN_A_SECOND).clip(min=0)
    calls, bytes, lost = (
        np.bincount(rows["thread"], each, len(states.work)).astype(float)
        for each in (rows["calls"], rows["bytes"], by_row)
    )
    lost *= _are_small(calls, bytes)
    seconds = states.seconds
    if not is_file[rows["file"]].any():
        # Of the time in a pipe or a socket, only that on a CPU is the calls' own.
        lost = np.minimum(lost, seconds[direction.running] + seconds[State.UNSAMPLED_KERNEL])
    by_file = Counter(dict(enumerate(np.bincount(rows["file"], by_row).tolist())))
    return SmallCalls(
        lost=lost,
        blocked=np.minimum(seconds[direction.blocked] + seconds[State.BLOCKED_UNKNOWN], lost),
        calls=calls,
        bytes=bytes,
        is_exact=True,
        file=files[by_file.most_common(1)[0][0]] if by_file else None,
    )
