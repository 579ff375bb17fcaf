"""What a cgroup and a Slurm job have in common: they are sets of processes, and not trees."""

import os
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tausample.errors import TausampleError
from tausample.sampler.system import procfs
from tausample.sampler.system.slurm_jobs import Task, is_observer, own_task
from tausample.text.printable import listed

# In place of the pid that a recording starts from. It has no threads and no cpuset.
NO_PID = 0
# What Slurm keeps a job's extern step alive with.
_PLACEHOLDER = ["sleep", "100000000"]


class Group(Protocol):
    """A set of processes that `record` or `stacks` is pointed at. `name` is for messages."""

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

    def pids(self) -> set[int]:
        """Returns the group's present processes on this node."""

    def has_ended(self, waits: bool) -> bool:
        """Returns whether the group has ended. It is asked while none of its processes is traced.

        With `waits`, an empty group has ended only if no process can join it any more.
        """


class Candidates(NamedTuple):
    """A group's processes, by whether they can be recorded."""

    ready: list[int]
    unobservable: list[int]  # another user's, or privileged
    starting: list[int]  # they have yet to become the job's program


def _is_tausample(arguments: Sequence[str]) -> bool:
    names = [os.path.basename(word) for word in arguments[:4]]
    is_itself = "tausample" in (names if names[0].startswith("python") else names[:1])
    # The command becomes this script, which sh may be about to hand to Python.
    is_script = "_tausample" in names
    return is_itself or is_script or is_observer(arguments)


def _is_slurms(pid: int) -> bool:
    return procfs.name(pid) == "slurmstepd"


def _is_ours(pid: int, tid: int, arguments: Sequence[str], task: Task | None) -> bool:
    """Returns whether a process is tausample's, or in its Slurm step and so like a rank."""
    variables = procfs.environment(tid) if task else {}
    step = f"{variables.get('SLURM_JOB_ID')}.{variables.get('SLURM_STEP_ID')}"
    is_our_step = task is not None and step == task.step
    return is_our_step or _is_tausample(arguments) or procfs.parent(pid) == os.getpid()


def classify(pids: set[int]) -> Candidates:
    """Sorts processes by whether they can be recorded. Slurm's and tausample's are left out."""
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
            (found.unobservable if procfs.is_closed_to_us(tid) else found.ready).append(pid)
    return found


def label(pid: int) -> str:
    """Returns a process's name and pid, for a message."""
    return f"{procfs.name(pid)} ({pid})"


def insist_on_observing(group: Group) -> None:
    """Raises TausampleError if a group has processes, and the user may observe none of them."""
    found = classify(group.pids())
    if found.unobservable and not found.ready:
        raise TausampleError(
            f"You may not observe any process of {group.name}: "
            f"{listed(list(map(label, found.unobservable)))}.",
            "Run tausample as their owner or with sudo.",
        )
