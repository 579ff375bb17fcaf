"""Tells whether some records show nothing but threads that compute, so that a batch can wait.

A batch costs milliseconds however little it holds, and on a full node the ranks pay for them.
Sleepers must be read while they sleep, and kernel time be found while its timer is still open.
Samples can wait.
"""

from collections.abc import Callable

import numpy as np

from tausample.sampler.backends.perf.reader import Taken
from tausample.sampler.backends.perf.switches import begin_sleeps

# A CPU with fewer than this share of its samples has spent the rest in the kernel, or elsewhere.
_LEAST_SHARE = 0.8


def is_plain(taken: Taken) -> bool:
    """Returns whether there are only walked samples and switches."""
    others = taken.tasks, taken.copies, taken.followed, taken.overflows
    return not (taken.throttles or any(map(len, others)))


def is_quiet(
    taken: Taken, *, periods: float, cpu_count: int, may_sleep: Callable[[int], bool]
) -> bool:
    """Returns whether `cpu_count` CPUs were sampled throughout, and no thread has gone to sleep.

    `periods` of sampling have passed. `may_sleep` gives the pids whose sleeps do not count.
    """
    sleepers = taken.switches["pid"][begin_sleeps(taken.switches)].tolist()
    if not all(map(may_sleep, set(sleepers))):
        return False
    is_busy = np.bincount(taken.samples["cpu"]) >= max(_LEAST_SHARE * periods, 1)
    return int(np.count_nonzero(is_busy)) >= cpu_count
