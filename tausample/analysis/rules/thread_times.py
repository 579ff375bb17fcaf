"""Each thread's totals: what the rules for idle threads and wall time are applied to."""

from dataclasses import dataclass

from tausample.columns.tables import Array

# For each cause of blocking that the idle rule tells apart, the column that sums its time. Waits
# for a poll are in none of them, because they are waits for work.
COLUMN_OF_CAUSE = {
    "futex": "in_futex",
    "GIL": "for_gil",
    "cause unknown": "cause_unknown",
    **dict.fromkeys(["sleep", "I/O", "child", "page fault"], "in_own_wait"),
}
# The columns that are sums of a thread's rows.
_PARTS_OF_BLOCKED = ("in_futex", "for_gil", "in_own_wait", "cause_unknown")
SUMS = ("life", "sampled", "blocked", "preempted", *_PARTS_OF_BLOCKED)


@dataclass(frozen=True, kw_only=True)
class ThreadTimes:
    """Columns with an element for each thread, in the order of rank, process and thread number.

    Times are in nanoseconds. Pauses, and the time of OpenMP's workers between regions, are in none
    of them but `cpu_time`.
    """

    rank: Array  # 0 throughout in a job without ranks
    process: Array  # equal for the threads of one process, and for no others
    is_main: Array  # whether it is the first thread of its process
    has_timers: Array  # the kernel's timers do not count
    cpu_time: Array  # by the kernel's clock, for the whole run; NaN if it is not known

    life: Array
    sampled: Array
    blocked: Array
    preempted: Array
    # These four are parts of `blocked`.
    in_futex: Array
    for_gil: Array
    in_own_wait: Array
    cause_unknown: Array

    has_ranks: bool
    has_waits: bool
    has_clock_samples: bool

    @property
    def running(self) -> Array:
        """The time in which each thread neither was blocked nor waited for a CPU."""
        running: Array = self.life - self.blocked - self.preempted
        return running
