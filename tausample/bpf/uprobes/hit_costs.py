"""Measures what one hit of a uprobe costs, on a tiny function in this process."""

import ctypes
import mmap
import os
import time
from collections.abc import Callable

import numpy as np

from tausample.backend.uprobes import HitCosts
from tausample.linux import special_files, x86_64

_TRIALS, _CALLS_IN_A_TRIAL = 5, 40


def _one_call(function: Callable[[], None]) -> float:
    times = []
    for _ in range(_TRIALS):
        start = time.perf_counter_ns()
        for _ in range(_CALLS_IN_A_TRIAL):
            function()
        times.append(time.perf_counter_ns() - start)
    return min(times) / _CALLS_IN_A_TRIAL


def measure(probe: Callable[[int, int], None], detach: Callable[[int], None]) -> HitCosts:
    """Times the function without probes, and then with each kind of instruction probed.

    `probe` takes a file's descriptor and an offset, and `detach` takes the descriptor.
    """
    fd = special_files.memfd_create("tausample")
    try:
        size = os.write(fd, x86_64.EMPTY_FUNCTION)
        code = mmap.mmap(fd, size, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)
        pages = np.frombuffer(code, np.uint8)
        function = ctypes.CFUNCTYPE(None)(pages.ctypes.data)
        times = [_one_call(function)]
        for offset in (x86_64.EMULATED_AT, x86_64.STEPPED_AT):
            probe(fd, offset)
            times.append(_one_call(function))
    finally:
        detach(fd)
        os.close(fd)
    return HitCosts(*(max(round(cost), 1) for cost in np.diff(times)))
