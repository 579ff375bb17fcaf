"""Keeps the collector on the CPUs that it was given, or else off the ranks' cores."""

import contextlib
import os
from collections.abc import Iterable

from tausample.errors import TausampleError
from tausample.linux import cpusets
from tausample.sampler.processes.tracker import Process
from tausample.text.ranges import Ranges, as_ranges


def move_to(cpus: Iterable[int]) -> None:
    """Binds all of the collector's threads to these CPUs."""
    for tid in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # the thread has ended, or the cpuset has shrunk
            os.sched_setaffinity(int(tid), cpus)


def confine(wanted: str) -> None:
    """Binds the collector to the CPUs of --collector-cpus. Raises if it may use none of them."""
    usable, listed = cpusets.usable_cpus(os.getpid()), Ranges(wanted)
    if not (cpus := [cpu for cpu in usable if cpu in listed]):
        raise TausampleError(
            f"--collector-cpus {wanted} has none of the CPUs that this job may use.",
            f"Choose among {as_ranges(usable)}.",
        )
    move_to(cpus)


class Affinity:
    """The collector's own CPU binding. `cores` has, for each CPU, the first CPU of its core."""

    def __init__(self, cores: list[int]) -> None:
        self._core_of = dict(enumerate(cores))
        self._allowed = self._present = os.sched_getaffinity(0)

    @property
    def cpu_count(self) -> int:
        """How many CPUs the collector may use."""
        return len(self._allowed)

    def is_crowded_out(self, processes: Iterable[Process]) -> bool:
        """Returns whether there is a rank that has started MPI for each CPU that it may use."""
        ranks = sum(each.record.mpi_since is not None for each in processes)
        return ranks >= self.cpu_count

    def avoid(self, processes: Iterable[Process]) -> None:
        """Moves to the cores that have no rank, or else such hardware threads, or else to all."""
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
