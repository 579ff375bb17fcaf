"""The processes that outlive the command: waiting for them, and saying what they were doing."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from tausample.catalog import session as notes
from tausample.sampler.collector.collector import Collector
from tausample.sampler.system import procfs

# How long they are watched. It also lets those go that were just about to end.
_WATCH_SECONDS = 0.2
_CHILDREN_TICKS = slice(13, 15)  # cutime and cstime, counted from the field after the name


class _Usage(NamedTuple):
    name: str
    parent: int
    cpu_seconds: float  # with those of the children that it has waited for


def _read(pid: int) -> _Usage | None:
    """Returns the CPU time that a process has used; None if it has ended."""
    try:
        own = time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid(3) gives
    except OSError:
        return None
    fields = procfs.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    of_children = sum(map(int, fields[_CHILDREN_TICKS])) / os.sysconf("SC_CLK_TCK")
    usage = _Usage(procfs.name(pid), procfs.parent(pid), own + of_children)
    return usage if procfs.live_thread(pid) else None


def _read_all(pids: list[int]) -> dict[int, _Usage]:
    return {pid: usage for pid in pids if (usage := _read(pid))}


class _Activity(NamedTuple):
    """What the processes of one name are doing."""

    cpus: float  # how many they keep busy now
    cpu_seconds: float
    name: str
    pids: list[int]


def _watch(pids: list[int]) -> list[_Activity]:
    """Measures what processes do for a moment, and returns the busiest first."""
    started, before = time.monotonic(), _read_all(pids)
    if not before:
        return []
    time.sleep(_WATCH_SECONDS)
    seconds, after = time.monotonic() - started, _read_all(list(before))
    earlier: defaultdict[int, float] = defaultdict(float)
    for pid, usage in before.items():  # one that has ended now counts in its parent
        earlier[pid if pid in after else usage.parent] += usage.cpu_seconds
    by_name = defaultdict(list)
    for pid, usage in after.items():
        by_name[usage.name].append(pid)
    found = []
    for name, alike in by_name.items():
        used = sum(max(after[pid].cpu_seconds - earlier[pid], 0) for pid in alike)
        total = sum(after[pid].cpu_seconds for pid in alike)
        found.append(_Activity(used / seconds, total, name, alike))
    return sorted(found, reverse=True)


class Survivors:
    """The processes that are left when the command ends.

    If --wait makes the recording go on for them, `on_waiting` is called once with their names.
    """

    def __init__(self, collector: Collector, on_waiting: Callable[[list[str]], None]) -> None:
        self._collector, self._on_waiting = collector, on_waiting
        self._has_command_ended = self._has_announced = False
        self._old_notice: int | None = None  # a SIGTERM that the command has long survived

    def _pids(self) -> list[int]:
        """Returns the living processes, but for those that another collector has taken over."""
        processes = self._collector.processes.by_pid
        return [pid for pid, process in processes.items() if not process.has_left]

    def why_to_stop(self, why_command_ended: str | None) -> str | None:
        """Returns why the recording is to stop, or None. It is a check for the collector's loop.

        `why_command_ended` is None while the command runs.
        """
        collector, deadline = self._collector, self._collector.deadline
        if not (self._has_command_ended or deadline.expects_kill):
            self._old_notice = deadline.notice_time
        self._has_command_ended = why_command_ended is not None
        if not (why_command_ended and collector.options.waits_for_all):
            return why_command_ended
        if not (collector.backend.has_traced_tasks and self._pids()):
            return why_command_ended
        # They get the time that a batch system would give them, but `kill` must end the wait.
        if deadline.notice_time != self._old_notice and not deadline.expects_kill:
            return "stopped by SIGTERM"
        if not self._has_announced and (pids := list(filter(procfs.live_thread, self._pids()))):
            self._has_announced = True
            self._on_waiting([f"{procfs.name(pid)} (pid {pid})" for pid in pids])
        return None

    def add_note(self, *, only_if_busy: bool = False) -> None:
        """Adds a note on the processes that still run, now that the recording has stopped."""
        collector = self._collector
        if collector.backend.failure or collector.is_out_of_room:  # those have their own notes
            return
        found = _watch(self._pids())
        found = [each for each in found if each.cpus >= notes.IDLE_SHARE or not only_if_busy]
        if not found:
            return
        is_left = self._has_command_ended and not collector.options.waits_for_all
        kind = notes.LEFT_RUNNING if is_left else notes.STILL_RUNNING
        activities = [
            {
                "pid": each.pids[0],
                "count": len(each.pids),
                "cpus": each.cpus,
                "cpu_seconds": each.cpu_seconds,
            }
            for each in found
        ]
        collector.note(kind(names=[each.name for each in found], activities=activities))
