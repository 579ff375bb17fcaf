"""How long page faults can take on this machine."""

import functools
import mmap
import time

import numpy as np

from tausample.columns.tables import Array

_PAGES, _ROUNDS = 64, 5
# A fault takes longer where many threads fault at once, or where the kernel must first find memory.
_MARGIN = 4
# A huge page is cleared at no less than this many bytes a nanosecond, with that margin.
_SLOWEST_CLEARING = 2


@functools.cache
def _measured_cost() -> float:
    """Returns the nanoseconds of a fault on a new page of the usual size."""
    times = []
    for _ in range(_ROUNDS):
        with mmap.mmap(-1, _PAGES * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as pages:
            start = time.thread_time_ns()
            pages[:: mmap.PAGESIZE] = bytes(_PAGES)
            times.append((time.thread_time_ns() - start) / _PAGES)
    return sorted(times)[_ROUNDS // 2]


def longest_times(page_sizes: Array) -> Array:
    """Returns the most nanoseconds that a fault is taken to last, for pages of each size."""
    beyond_usual = np.maximum(page_sizes.astype(np.int64) - mmap.PAGESIZE, 0)
    longest: Array = _MARGIN * _measured_cost() + beyond_usual / _SLOWEST_CLEARING
    return longest
