"""Keeps the collector on the CPUs that it was given, or else off the ranks' cores."""

import contextlib
import os
from collections.abc import Iterable

from tausample import cpusets
from tausample.errors import TausampleError
from tausample.ranges import Ranges, as_ranges
from tausample.sampler.processes import Process


def move_to(cpus: Iterable[int]) -> None:
    for tid in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # the thread has ended, or the cpuset has shrunk
            os.sched_setaffinity(int(tid), cpus)


def confine(wanted: str) -> None:
    usable, listed = cpusets.usable_cpus(os.getpid()), Ranges(wanted)
    if not (cpus := [cpu for cpu in usable if cpu in listed]):
        raise TausampleError(
            f"--collector-cpus {wanted} has none of the CPUs that this job may use.",
            f"Choose among {as_ranges(usable)}.",
        )
    move_to(cpus)


class Affinity:
    def __init__(self, cores: list[int]) -> None:
        self._core_of = dict(enumerate(cores))
        self._allowed = self._present = os.sched_getaffinity(0)

    def avoid(self, processes: Iterable[Process]) -> None:
        """It takes idle cores, or else idle hardware threads, or else what it may."""
        taken: set[int] = set()
        for process in processes:
            with contextlib.suppress(OSError):
                if process.record.rank is not None:
                    taken |= os.sched_getaffinity(process.record.pid)
        idle, busy_cores = self._allowed - taken, {self._core_of.get(cpu) for cpu in taken}
        apart = {cpu for cpu in idle if self._core_of.get(cpu) not in busy_cores}
        if (chosen := apart or idle or self._allowed) != self._present:
            move_to(chosen)
            self._present = chosen
