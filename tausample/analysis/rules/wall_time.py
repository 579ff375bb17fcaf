"""Splits the threads' wall time into running, blocked and preempted time."""

from dataclasses import dataclass

import numpy as np

from tausample.analysis.rules.thread_times import ThreadTimes
from tausample.columns.tables import Array


@dataclass(frozen=True, kw_only=True)
class WallTime:
    """The split of wall time, summed over threads. Idle threads add only their samples."""

    running_seconds: float
    blocked_seconds: float
    preempted_seconds: float
    idle_threads: int

    @property
    def seconds(self) -> float:
        return self.running_seconds + self.blocked_seconds + self.preempted_seconds

    @property
    def shares(self) -> dict[str, float]:
        """The fractions "running", "blocked" and "preempted". Empty if no time passed."""
        if not self.seconds:
            return {}
        return {
            "running": self.running_seconds / self.seconds,
            "blocked": self.blocked_seconds / self.seconds,
            "preempted": self.preempted_seconds / self.seconds,
        }


def split(threads: ThreadTimes, is_idle: Array) -> WallTime | None:
    """Returns the split, or None if waits were not recorded.

    A thread ran for as long as it did not wait. Unlike a count of samples, that holds at any
    sampling rate and with lost samples, and the parts add up to the threads' lives.
    """
    if not threads.has_waits:
        return None

    def seconds(times: Array) -> float:
        return max(int(times.sum()), 0) / 1e9

    return WallTime(
        running_seconds=seconds(np.where(is_idle, threads.sampled, threads.running)),
        blocked_seconds=seconds(threads.blocked[~is_idle]),
        preempted_seconds=seconds(threads.preempted[~is_idle]),
        idle_threads=int(is_idle.sum()),
    )
