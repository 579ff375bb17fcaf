"""Each thread's reads and writes by the kernel's counts, and the unsampled time that they took."""

from typing import NamedTuple

import numpy as np

from tausample.analysis.system.states import State, ThreadStates
from tausample.catalog import io
from tausample.columns.tables import Array
from tausample.profile.measurements import Measurements

# No more unsampled time than this is put down to a call, and to each of its bytes.
_MOST_A_CALL, _MOST_A_CALL_TO_STORAGE, _MOST_A_BYTE = 5e-6, 100e-6, 2e-9
# A call that waits for a device moves a sector or more, and sleeps about this often.
_SECTOR_BYTES, _FEWEST_WAITS, _MOST_WAITS = 512, 0.25, 16


class Direction(NamedTuple):
    """Reading or writing, by its names in each source of figures."""

    name: str
    running: State
    blocked: State
    calls: str  # these three are columns of `SystemUse.usage`
    bytes: str
    stored: str


DIRECTIONS = (
    Direction(
        name=io.READ,
        running=State.READING,
        blocked=State.BLOCKED_READING,
        calls="reads",
        bytes="bytes_read",
        stored="bytes_from_storage",
    ),
    Direction(
        name=io.WRITE,
        running=State.WRITING,
        blocked=State.BLOCKED_WRITING,
        calls="writes",
        bytes="bytes_written",
        stored="bytes_to_storage",
    ),
)


def counted(data: Measurements, column: str) -> Array:
    """Returns a column of `SystemUse.usage` by thread id, with 0 for a thread that was not read."""
    usage, size = data.system.usage, len(data.owners())
    return np.bincount(usage["thread"], usage[column], size)[:size]


def wait_for_storage(data: Measurements, states: ThreadStates, direction: Direction) -> Array:
    """Marks the threads whose calls each wait for a device, and not for a pipe's other end.

    Loading libraries reads from storage too, so a sample or a wait must have been seen in a call.
    """
    calls, counts = counted(data, direction.calls), states.counts
    waits = counts[direction.blocked] + counts[State.BLOCKED_UNKNOWN]
    marks: Array = counted(data, direction.stored) >= _SECTOR_BYTES * calls
    marks &= (waits >= _FEWEST_WAITS * calls) & (waits <= _MOST_WAITS * calls)
    marks &= counts[direction.running] + states.seconds[direction.blocked] > 0
    return marks


def _most_seconds(data: Measurements, states: ThreadStates, direction: Direction) -> Array:
    to_storage = wait_for_storage(data, states, direction)
    for_calls = np.where(to_storage, _MOST_A_CALL_TO_STORAGE, _MOST_A_CALL)
    most: Array = for_calls * counted(data, direction.calls)
    return most + _MOST_A_BYTE * counted(data, direction.bytes)


def unsampled_seconds(data: Measurements, states: ThreadStates) -> dict[Direction, Array]:
    """Estimates, by thread id, how much of the perf backend's kernel time was in each direction.

    That time has no stack, so the samples in the C library's wrappers tell I/O from other calls.
    """
    in_io = states.counts[State.READING] + states.counts[State.WRITING]
    in_others = states.counts[State.MAPPING] + states.counts[State.OTHER_CALLS]
    seconds = states.seconds[State.UNSAMPLED_KERNEL] * (in_io + 1) / (in_io + in_others + 1)
    most = {each: _most_seconds(data, states, each) for each in DIRECTIONS}
    used = np.minimum(seconds / np.maximum(sum(most.values()), 1e-9), 1)
    return {direction: used * limit for direction, limit in most.items()}
