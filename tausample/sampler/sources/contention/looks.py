"""Takes looks at the node, and works out who used the job's contested CPUs between two of them."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tausample.catalog.contention import RivalKind
from tausample.sampler.processes.tracker import Thread
from tausample.sampler.sources.contention import cpu_times, others, quota
from tausample.sampler.store.store import Store
from tausample.sampler.system import procfs

# So many other processes are read in one look, if they have used this share of a CPU.
_MOST_PROCESSES, _LEAST_SHARE_OF_A_CPU = 512, 0.005
# Busy time that no process explains may be an error of the readings, up to this share of it.
_TOLERATED_SHARE = 0.05
# The same for the time of the job's threads that have ended, which lacks what their exit took.
_TOLERATED_SHARE_OF_ENDED = 0.5


def cpus_of(tid: int) -> set[int] | None:
    """Returns the CPUs that a thread may run on; None if it is gone."""
    try:
        return os.sched_getaffinity(tid)
    except OSError:
        return None


def collector_time() -> int:
    """Returns the CPU time of this process, and of its workers that have ended."""
    spent = os.times()
    return time.process_time_ns() + round((spent.children_user + spent.children_system) * 1e9)


@dataclass(frozen=True, kw_only=True)
class _Look:
    """The readings at one moment. Times are CPU time so far."""

    moment: int
    cpus: cpu_times.CpuTimes
    others: dict[int, int]  # by pid
    job: dict[int, int]  # by live thread
    collector: int
    quotas: dict[Path, quota.Quota]


class Takings(NamedTuple):
    """What kept the job from its CPUs between two looks."""

    others: Counter[others.Key]
    throttled: int
    quota: float | None  # in CPUs: the one that throttled most


class Looks:
    """The last look, and what the job has done since."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: _Look | None = None
        self._ended_time = 0  # since the last look, of the job's threads that have ended
        self._quota_directories: set[Path] = set()
        self._owner: int | None = None  # the uid of the job's user

    @property
    def has_looked(self) -> bool:
        return self._last is not None

    def end_thread(self, thread: int, cpu_time: int) -> None:
        if self._last:
            self._ended_time += max(cpu_time - self._last.job.pop(thread, 0), 0)

    def _live_threads(self) -> Iterator[Thread]:
        processes = self._store.processes
        for process in processes.by_pid.values():
            yield from map(processes.threads.__getitem__, process.live_threads)

    def _own_pids(self) -> set[int]:
        """Returns the collector's pid and the job's. /proc may still list one that has ended."""
        threads = self._store.processes.threads.values()
        return {os.getpid(), *(thread.process.record.pid for thread in threads)}

    def _read(self, of_process: int | None) -> _Look:
        if of_process:
            if uids := procfs.fields(f"/proc/{of_process}/status").get("Uid"):
                self._owner = int(uids.split()[0])
            self._quota_directories.update(quota.directories_of(of_process))
        quotas = {
            each: found for each in self._quota_directories if (found := quota.of_cgroup(each))
        }
        self._quota_directories = set(quotas)
        earlier = self._last.job if self._last else {}
        return _Look(
            moment=time.monotonic_ns(),
            cpus=cpu_times.read(),
            others=others.cpu_times(self._own_pids()),
            job={
                thread.record.id: procfs.cpu_time(thread.process.record.pid, thread.record.tid)
                or earlier.get(thread.record.id, 0)
                for thread in self._live_threads()
            },
            collector=collector_time(),
            quotas=quotas,
        )

    def _unseen(self, before: _Look, now: _Look, cpus: Set[int], of_others: int) -> int:
        """Returns the busy time of some CPUs that neither the job nor a listed process explains."""
        span, busy = now.moment - before.moment, 0
        for cpu, spent in now.cpus.since(before.cpus):
            if cpu in cpus:  # idle time is measured, while the rest is sampled at each tick
                interrupts = spent.hard_interrupts + spent.soft_interrupts
                busy += min(span - spent.idle - spent.stolen - interrupts, spent.tasks)
        explained = of_others + now.collector - before.collector + self._ended_time
        doubt = _TOLERATED_SHARE * busy + _TOLERATED_SHARE_OF_ENDED * self._ended_time
        for thread in self._live_threads():
            allowed, id = cpus_of(thread.record.tid), thread.record.id
            if allowed is None:  # it has just ended, and its time is not known yet
                explained += span
            elif not allowed.isdisjoint(cpus):
                explained += now.job[id] - before.job.get(id, thread.cpu_time_before)
        rest = busy - explained
        return rest if rest > doubt + 2 * cpu_times.TICK * len(cpus) else 0

    def look(self, cpus: Set[int], of_process: int | None) -> Takings | None:
        """Returns what has used these CPUs since the last look; None at the first.

        `of_process` is a pid of the job's that has waited, whose cgroups are read.
        """
        before, now = self._last, self._read(of_process)
        takings = self._between(before, now, cpus) if before else None
        self._last, self._ended_time = now, 0
        return takings

    def _between(self, before: _Look, now: _Look, cpus: Set[int]) -> Takings:
        span = now.moment - before.moment
        grown = {pid: spent - before.others.get(pid, 0) for pid, spent in now.others.items()}
        busiest = Counter(grown).most_common(_MOST_PROCESSES)
        used = {pid: spent for pid, spent in busiest if spent > _LEAST_SHARE_OF_A_CPU * span}
        # The collector's workers and the job's newest processes are known by their ancestors.
        parents = self._own_pids() - {1}
        are_ours = [pid for pid in used if not parents.isdisjoint(procfs.ancestors(pid))]
        ours = sum(map(used.pop, are_ours))
        # The recording of a user's job may go to that user, whoever makes it.
        names_all = self._owner == os.geteuid() == 0 and not self._store.backend.through_daemon
        taken = others.time_on(cpus, used, owner=self._owner, names_all=names_all)
        taken[RivalKind.UNSEEN, None] = self._unseen(before, now, cpus, taken.total() + ours)
        throttled = [
            (each.throttled - before.quotas[directory].throttled, each.cpus)
            for directory, each in now.quotas.items()
            if directory in before.quotas
        ]
        most, limit = max(throttled, default=(0, 0.0))
        return Takings(+taken, max(most, 0), limit if most > 0 else None)
