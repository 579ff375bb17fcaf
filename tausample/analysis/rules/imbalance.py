"""Measures how unevenly ranks share their time. Each array has an element for each rank."""

import numpy as np

from tausample.columns.tables import Array


def share(times: Array) -> float | None:
    """The share of the slowest rank's time that the mean rank does not spend; None with no time."""
    return float(1 - times.mean() / times.max()) if times.max(initial=0) > 0 else None


def late_ranks(waiting: Array) -> Array:
    """Marks the ranks that wait about least, and so come last. With even waiting, that is all."""
    least, mean = waiting.min(), waiting.mean()
    return np.asarray((waiting <= least + (mean - least) / 4) | (waiting.max() - least <= mean / 2))


def noise(*, preempted: float, interrupts: float, wall: float) -> float:
    """The share of a rank's wall time in which it wanted a CPU and something else had it."""
    return (preempted + interrupts) / max(wall, 1)
