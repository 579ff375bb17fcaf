"""Finds the processes outside the job that have used some CPUs, and names those that it may."""

import contextlib
import re
import time
from collections import Counter
from collections.abc import Collection, Mapping, Set

from tausample.catalog.contention import RivalKind
from tausample.sampler.system import procfs

Key = tuple[RivalKind, str | None]  # a rival's kind and name
_MOST_THREADS = 32  # that are read of one process


def cpu_times(job: Collection[int]) -> dict[int, int]:
    """Returns the CPU time of each process that /proc lists, but for the pids in `job`.

    A process's CPU clock takes a tenth of the time to read that its file in /proc does.
    """
    times = {}
    for pid in procfs.pids():
        if pid not in job:
            with contextlib.suppress(OSError):
                times[pid] = time.clock_gettime_ns(~pid << 3 | 2)  # as clock_getcpuclockid(3) gives
    return times


def key_of(identity: procfs.Identity, *, owner: int | None, names_all: bool) -> Key:
    """Returns what a recording may say of a process. `owner` is the uid of the job's user."""
    if identity.is_kernel_thread:
        # The rest of a name such as kworker/3:1-events or vhost-1234 tells one from another.
        return RivalKind.KERNEL_THREAD, re.sub(r"/.*|[-.]?\d+$", "", identity.name)
    if names_all or identity.uid == owner:
        return RivalKind.PROCESS, identity.name
    return RivalKind.OTHER_USERS, None


def time_on(
    cpus: Set[int], used: Mapping[int, int], *, owner: int | None, names_all: bool
) -> Counter[Key]:
    """Returns how much of the CPU time in `used`, which is by pid, was spent on these CPUs.

    That is judged by where each process's threads are now.
    """
    found: Counter[Key] = Counter()
    for pid, spent in used.items():
        places = procfs.cpus_of_busy_threads(pid, _MOST_THREADS)
        inside = sum(cpu in cpus for cpu in places)
        if inside and (identity := procfs.identity(pid)):
            key = key_of(identity, owner=owner, names_all=names_all)
            found[key] += spent * inside // len(places)
    return found
