"""The processes of a Slurm job on this node, and the step that tausample itself may be."""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tausample.errors import TausampleError
from tausample.sampler import cgroups, procfs

# Version 1: /slurm[_NODE]/uid_U/job_N. Version 2: .../[NODE_]slurmstepd.scope/job_N, or since
# Slurm 26.05 the job's SLUID in place of job_N.
_JOB_CGROUP = re.compile(
    r"(?:.*/slurm[^/]*/uid_\d+|.*slurmstepd[^/]*)/(?:job_(?P<number>\d+)|(?P<sluid>s\w{13}))(?=/|$)"
)
# For this long a new process may still be given the job's cgroup or environment.
_SETTLING = 2.0
_FIRST_PATIENCE, _LAST_PATIENCE = 1.0, 30.0


class Task(NamedTuple):
    """tausample's place in a step of its own."""

    step: str  # JOB.STEP
    node: int
    nodes: int
    is_first_on_node: bool


def is_observer(arguments: Sequence[str]) -> bool:
    """Whether a command line runs `record` or `stacks`, as that of `timeout` or `sh -c` may."""
    return bool(re.search(r"(^|[\s/])tausample\s+(record|stacks)\s", " ".join(arguments)))


def own_task() -> Task | None:
    """None unless srun has started tausample, and not a shell or program that then has."""
    names = ("JOB_ID", "STEP_ID", "NODEID", "STEP_NUM_NODES", "LOCALID", "TASK_PID")
    values = [os.environ.get(f"SLURM_{name}", "") for name in names]
    if not all(value.isdecimal() for value in values):
        return None
    job, step, node, nodes, local_id, pid = map(int, values)
    is_wrapped = pid in procfs.ancestors(os.getpid()) and is_observer(procfs.arguments(pid))
    is_task = pid == os.getpid() or is_wrapped
    return Task(f"{job}.{step}", node, nodes, local_id == 0) if is_task else None


class SlurmJob:
    """A Group: the job's cgroup if it has one, and otherwise the children of its step daemons and
    the processes that have its number in their environment."""

    def __init__(self, number: int) -> None:
        self.number, self.name, self.short_name = number, f"job {number}", f"job-{number}"
        self.metadata = {"Slurm Job ID": str(number)}
        self._watcher = cgroups.Watcher()
        self.wake_fd = self._watcher.fd
        self._cgroup: Path | None = None
        self._first_seen: dict[int, float] = {}  # of every process on the node
        self._unsettled: set[int] = set()
        self._members: set[int] = set()
        self._daemons: set[int] = set()
        self._last_pid = b""
        self._ask_at, self._patience = 0.0, _FIRST_PATIENCE

    @property
    def interval(self) -> float:
        return self._watcher.interval if self._cgroup else cgroups.POLLING_INTERVAL

    def check(self) -> None:
        if not (self.pids() or self._is_allocated_here()):
            raise TausampleError(
                f"Job {self.number} is not running on this node.",
                f"Run tausample on its nodes: srun --overlap --jobid {self.number} tausample ...",
            )

    def pids(self) -> set[int]:
        if not (self._cgroup and self._cgroup.exists()):
            self._cgroup = None
            self._search()
        in_cgroup = self._watcher.pids_under(self._cgroup)
        pids = in_cgroup if self._cgroup else self._members | self._daemons
        if pids:
            self._ask_at, self._patience = 0.0, _FIRST_PATIENCE
        return pids

    def has_ended(self, waits: bool) -> bool:
        """Between two steps a node may have no sign of the job, and only Slurm knows."""
        if waits or self.pids() or time.monotonic() < self._ask_at:
            return False
        self._ask_at = time.monotonic() + self._patience
        self._patience = min(2 * self._patience, _LAST_PATIENCE)
        return not self._is_allocated_here()

    def _is_allocated_here(self) -> bool:
        node = os.environ.get("SLURMD_NODENAME", "localhost")
        command = ["squeue", f"--jobs={self.number}", f"--nodelist={node}", "--noheader"]
        command += ["--states=running,configuring,suspended", "--format=%A"]
        try:
            answer = subprocess.run(command, capture_output=True, timeout=3).stdout
        except (OSError, subprocess.TimeoutExpired):
            return False
        return b"%d" % self.number in answer.split()

    def _search(self) -> None:
        now, last_pid = time.monotonic(), b"".join(procfs.read("/proc/loadavg").split()[-1:])
        # A pid is given out a moment before /proc lists it.
        if last_pid != self._last_pid or self._unsettled or not last_pid:
            present = set(procfs.pids()) - {os.getpid()}
            self._unsettled = (self._unsettled & present) | (present - self._first_seen.keys())
            self._first_seen = {pid: self._first_seen.get(pid, now) for pid in present}
        self._last_pid = last_pid
        self._members = set(filter(procfs.live_thread, self._members))
        self._daemons = set(filter(procfs.live_thread, self._daemons))
        for pid in sorted(self._unsettled | self._daemons):
            self._examine(pid)
        self._unsettled = {
            pid
            for pid in self._unsettled - self._members
            if now - self._first_seen[pid] < _SETTLING
            and time.time() - procfs.start_time(pid) < _SETTLING
        }

    def _examine(self, pid: int) -> None:
        tid = procfs.live_thread(pid) or pid
        title = "".join(procfs.arguments(tid)[:1])
        variables = procfs.environment(tid)
        # Anyone can take that title.
        is_daemon = title.startswith(f"slurmstepd: [{self.number}.") and (
            procfs.fields(f"/proc/{pid}/status").get("Uid", "").split()[:1] == ["0"]
        )
        has_number = variables.get("SLURM_JOB_ID") == str(self.number)
        for path, controller in cgroups.of_process(tid):
            if not (match := _JOB_CGROUP.match(path)):
                continue
            has_sluid = has_number and variables.get("SLURM_JOB_SLUID") == match["sluid"]
            if match["number"] == str(self.number) or (match["sluid"] and (is_daemon or has_sluid)):
                self._cgroup = self._cgroup or cgroups.directory_of(match[0], controller)
        parent = procfs.parent(pid)
        if is_daemon and parent not in self._daemons:
            self._daemons.add(pid)
        # Prologs and epilogs have the number too.
        elif parent in self._daemons | self._members or (
            has_number and "SLURM_SCRIPT_CONTEXT" not in variables
        ):
            self._members.add(pid)
