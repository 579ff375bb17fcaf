"""Sets of processes that are no tree: what a cgroup and a Slurm job have in common."""

import os
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tausample.errors import TausampleError
from tausample.printable import listed
from tausample.sampler import procfs
from tausample.sampler.jobs import Task, is_observer, own_task

# In place of the pid that a recording starts from. It has no threads and no cpuset.
NO_PID = 0
# What Slurm keeps a job's extern step alive with.
_PLACEHOLDER = ["sleep", "100000000"]


class Group(Protocol):
    name: str
    short_name: str  # for the recording's directory
    metadata: dict[str, str]

    @property
    def wake_fd(self) -> int | None:
        """Readable when processes may have joined."""

    @property
    def interval(self) -> float:
        """In how many seconds to look again, if nothing wakes us."""

    def check(self) -> None:
        """Raises TausampleError if there is nothing to wait for."""

    def pids(self) -> set[int]: ...

    def has_ended(self, waits: bool) -> bool:
        """Asked while it has no process of ours. If one `waits`, only if none can come."""


class Candidates(NamedTuple):
    ready: list[int]
    closed: list[int]  # we may not observe them
    starting: list[int]  # they have yet to become the job's program


def _is_tausample(arguments: Sequence[str]) -> bool:
    names = [os.path.basename(word) for word in arguments[:4]]
    is_itself = "tausample" in (names if names[0].startswith("python") else names[:1])
    return is_itself or is_observer(arguments)


def _is_slurms(pid: int) -> bool:
    return procfs.name(pid) == "slurmstepd"


def _is_ours(pid: int, tid: int, arguments: Sequence[str], task: Task | None) -> bool:
    """What srun has started along with tausample would pass for ranks."""
    variables = procfs.environment(tid) if task else {}
    step = f"{variables.get('SLURM_JOB_ID')}.{variables.get('SLURM_STEP_ID')}"
    is_our_step = task is not None and step == task.step
    return is_our_step or _is_tausample(arguments) or procfs.parent(pid) == os.getpid()


def sort_out(pids: set[int]) -> Candidates:
    """Leaves out Slurm's processes and tausample's."""
    found, task = Candidates([], [], []), own_task() if pids else None
    for pid in sorted(pids - {os.getpid()}):
        if (tid := procfs.live_thread(pid)) is None:
            continue
        if _is_slurms(pid):
            if _is_slurms(procfs.parent(pid)):
                found.starting.append(pid)
        elif not (arguments := procfs.arguments(tid)):
            found.starting.append(pid)
        elif _is_ours(pid, tid, arguments, task):
            continue
        elif arguments != _PLACEHOLDER or not _is_slurms(procfs.parent(pid)):
            (found.closed if procfs.is_closed_to_us(tid) else found.ready).append(pid)
    return found


def label(pid: int) -> str:
    return f"{procfs.name(pid)} ({pid})"


def insist_on_observing(group: Group) -> None:
    found = sort_out(group.pids())
    if found.closed and not found.ready:
        raise TausampleError(
            f"You may not observe any process of {group.name}: "
            f"{listed(list(map(label, found.closed)))}.",
            "Run tausample as their owner or with sudo.",
        )
