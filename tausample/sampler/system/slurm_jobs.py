"""The processes of a Slurm job on this node, and the step that tausample itself may be."""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tausample.errors import TausampleError
from tausample.sampler.system import cgroups, procfs

# Version 1: /slurm[_NODE]/uid_U/job_N. Version 2: .../[NODE_]slurmstepd.scope/job_N, or since
# Slurm 26.05 the job's SLUID in place of job_N.
_JOB_CGROUP = re.compile(
    r"(?:.*/slurm[^/]*/uid_\d+|.*slurmstepd[^/]*)/(?:job_(?P<number>\d+)|(?P<sluid>s\w{13}))(?=/|$)"
)
# For this long a new process may still be given the job's cgroup or environment.
_SETTLING = 2.0
_STARTING_INTERVAL = 0.015
# The seconds between two calls of squeue, which double from the first to the last.
_FIRST_ASK_INTERVAL, _LAST_ASK_INTERVAL = 1.0, 30.0


class _Unsettled(NamedTuple):
    """A new process that may yet turn out to be the job's."""

    until: float
    command: bytes | None  # when it was last examined


class Task(NamedTuple):
    """This process's position in a Slurm step that runs tausample itself."""

    step: str  # JOB.STEP
    node: int
    nodes: int
    is_first_on_node: bool


def is_observer(arguments: Sequence[str]) -> bool:
    """Whether a command line runs `record` or `stacks`, as that of `timeout` or `sh -c` may."""
    return bool(re.search(r"(^|[\s/])tausample\s+(record|stacks)\s", " ".join(arguments)))


def own_task() -> Task | None:
    """Returns this process's task if srun has started tausample, and not a shell that runs it."""
    names = ("JOB_ID", "STEP_ID", "NODEID", "STEP_NUM_NODES", "LOCALID", "TASK_PID")
    values = [os.environ.get(f"SLURM_{name}", "") for name in names]
    if not all(value.isdecimal() for value in values):
        return None
    job, step, node, nodes, local_id, pid = map(int, values)
    is_wrapped = pid in procfs.ancestors(os.getpid()) and is_observer(procfs.arguments(pid))
    if pid != os.getpid() and not is_wrapped:
        return None
    return Task(step=f"{job}.{step}", node=node, nodes=nodes, is_first_on_node=local_id == 0)


class SlurmJob:
    """A Slurm job's processes on this node, as a `process_groups.Group`.

    They are those of the job's cgroup if it has one. Otherwise they are the children of its step
    daemons, and the processes that have its number in their environment.
    """

    def __init__(self, number: int) -> None:
        self.number, self.name, self.short_name = number, f"job {number}", f"job-{number}"
        self.metadata = {"Slurm Job ID": str(number)}
        self._watcher = cgroups.Watcher()
        self.wake_fd = self._watcher.fd
        self._cgroup: Path | None = None
        self._listed: set[int] = set()  # every process on the node
        self._unsettled: dict[int, _Unsettled] = {}
        self._job_pids: set[int] = set()
        self._daemons: set[int] = set()
        self._last_pids: list[object] = [None]
        self._found: set[int] = set()
        self._ask_at, self._ask_interval = 0.0, _FIRST_ASK_INTERVAL

    @property
    def interval(self) -> float:
        if self._cgroup:
            return self._watcher.interval
        is_step_starting = any(pid in self._unsettled for pid in self._daemons)
        return _STARTING_INTERVAL if is_step_starting else cgroups.POLLING_INTERVAL

    def check(self) -> None:
        if not (self._is_running() or self._is_allocated_here()):
            raise TausampleError(
                f"Job {self.number} is not running on this node.",
                f"Run tausample on its nodes: srun --overlap --jobid {self.number} tausample ...",
            )

    def pids(self) -> set[int]:
        if not (self._cgroup and self._cgroup.exists()):
            self._cgroup = None
            self._search()
        in_cgroup = self._watcher.pids_under(self._cgroup)
        pids = in_cgroup if self._cgroup else self._job_pids | self._daemons
        if pids != self._found:
            self._found = pids
            self._ask_at, self._ask_interval = 0.0, _FIRST_ASK_INTERVAL
        return pids

    def has_ended(self, waits: bool) -> bool:
        """Returns whether the job is over. Between two steps only Slurm knows, so it is asked."""
        if waits or self._is_running() or time.monotonic() < self._ask_at:
            return False
        self._ask_at = time.monotonic() + self._ask_interval
        self._ask_interval = min(2 * self._ask_interval, _LAST_ASK_INTERVAL)
        return not self._is_allocated_here()

    def _is_running(self) -> bool:
        return any(map(procfs.live_thread, self.pids()))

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
        now, last_pid = time.monotonic(), procfs.read("/proc/loadavg").split()[-1:]
        # A pid is given out a moment before /proc lists it, so a change is worth two listings.
        if any(last_pid != each for each in self._last_pids):
            present = set(procfs.pids()) - {os.getpid()}
            for pid in present - self._listed:
                age = time.time() - procfs.start_time(pid)
                self._unsettled[pid] = _Unsettled(now + _SETTLING - age, None)
            self._listed = present
        self._last_pids = [self._last_pids[-1], last_pid]
        self._job_pids, self._daemons = (
            {pid for pid in pids if os.path.exists(f"/proc/{pid}")}
            for pids in (self._job_pids, self._daemons)
        )
        for pid, (until, before) in sorted(self._unsettled.items()):
            command = procfs.read(f"/proc/{pid}/cmdline")
            if command != before or pid in self._daemons:
                self._examine(pid)
            self._unsettled[pid] = _Unsettled(until, command)
            if now > until or pid in self._job_pids:
                del self._unsettled[pid]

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
                directory = cgroups.directory_of(match[0], controller)
                if directory and os.access(directory / "cgroup.procs", os.R_OK):
                    self._cgroup = self._cgroup or directory
        parent = procfs.parent(pid)
        is_script = "SLURM_SCRIPT_CONTEXT" in variables  # a prolog has the number too
        if is_daemon and parent not in self._daemons:
            self._daemons.add(pid)
        elif parent in self._daemons or parent in self._job_pids or (has_number and not is_script):
            self._job_pids.add(pid)
