"""Divides running time by what it is spent on, and blocked time by what it waits for."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tausample.analysis import split
from tausample.analysis.activities import OF_MPI, Activity
from tausample.analysis.findings.case import Case
from tausample.analysis.rules import idle_threads
from tausample.analysis.rules.wall_time import WallTime
from tausample.analysis.system import io_calls
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.profile.tree import BLOCKED, HELD, SAMPLE

PARTS = ("compute", "mpi", "openmp", "io", "kernel", "blocked", "preempted")
# What a thread can be blocked in, besides the causes that the kernel gives.
IN_MPI, IN_MPI_START_AND_END, IN_OPENMP, IN_IO = "mpi", "mpi_start_and_end", "openmp", "I/O"
_BLOCKED_IN = {
    Activity.MPI: IN_MPI,
    Activity.MPI_INIT: IN_MPI_START_AND_END,
    Activity.MPI_FINALIZE: IN_MPI_START_AND_END,
    Activity.OPENMP: IN_OPENMP,
    Activity.IO: IN_IO,
    Activity.MPI_IO: IN_IO,
}
# A pool's thread may spin for a moment as it starts, and is then not quite idle.
_MOST_RUNNING_IN_A_POOL = 0.1


@dataclass(frozen=True, kw_only=True)
class TimeSplit:
    """Where the mean rank's wall time went, in seconds that are summed over its threads."""

    seconds: dict[str, float]  # by PARTS; the first five are running time
    blocked_in: dict[str, float]  # the parts of blocked time, the largest first
    mpi_start_and_end: float  # the part of "mpi" that is in MPI_Init and MPI_Finalize
    mpi_io: float  # and the part that is in MPI-IO
    blocked_in_pools: float  # the part of "blocked" in threads that hardly do more than await work

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    @property
    def shares(self) -> dict[str, float]:
        """The fraction of each of PARTS. Empty if no time passed."""
        total = self.total
        return {name: time / total for name, time in self.seconds.items()} if total else {}


def _uses_samples(case: Case) -> bool:
    """As `code_kinds.splits_by_samples`, for rows that may be streamed."""
    data = case.data
    if data.has_waits or not data.has_clock_samples:
        return data.has_clock_samples
    is_sampled = data.tree.is_kind(SAMPLE) & (case.by_node["exclusive"] > 0)
    return any(split.is_kernel(data.tree.sites[node]) for node in np.flatnonzero(is_sampled))


def _by_state_and_activity(case: Case) -> Array:
    """Returns nanoseconds, with a row for each of `split.PARTS` and a column for each Activity."""
    tree, times = case.data.tree, case.by_node["exclusive"]
    added_to, taken_from = split.attribution(
        tree, has_waits=case.data.has_waits, uses_samples=_uses_samples(case)
    )
    table = np.zeros((split.NO_PART + 1, len(Activity)))
    np.add.at(table, (added_to, case.activities), times)
    np.subtract.at(table, (taken_from, case.activities[tree.timers()]), times)
    return table[: split.NO_PART]


def _blocked_in(case: Case) -> Counter[str]:
    tree, times, found = case.data.tree, case.by_node["exclusive"], Counter[str]()
    for node in np.flatnonzero(tree.is_kind(BLOCKED) & (times != 0)).tolist():
        cause = node
        while tree.sites[cause].group != Group.CAUSE and tree.sites[cause].kind == BLOCKED:
            if tree.sites[cause] == HELD:
                break
            cause = tree.parents[cause]
        name = _BLOCKED_IN.get(case.activities[node]) or tree.sites[cause].function or "other"
        found[name] += int(times[node])
    return +found


def _blocked_in_pools(case: Case) -> float:
    threads = case.thread_times
    hardly_runs = threads.running < _MOST_RUNNING_IN_A_POOL * threads.life
    is_counted = ~(threads.is_main | threads.has_timers | idle_threads.find(threads))
    for_work = threads.blocked - threads.in_own_wait - threads.for_gil
    return float(for_work[hardly_runs & is_counted].sum())


def _unsampled_io(case: Case) -> float:
    """Returns the nanoseconds of the perf backend's kernel time that reads and writes explain."""
    if not case.data.system.usage:
        return 0
    by_direction = io_calls.unsampled_seconds(case.data, case.thread_states)
    return 1e9 * sum(float(seconds.sum()) for seconds in by_direction.values())


def running_parts(user: Array, kernel: Array, running: float) -> dict[str, float]:
    """Divides running time into the first five of PARTS, given its amounts for each Activity."""
    # A few samples can stand for more than the running time, which is exact and so prevails.
    io_in_kernel = max(kernel[Activity.IO], 0) + max(kernel[Activity.MPI_IO], 0)
    others = {
        "mpi": user[list(OF_MPI)].sum(),
        "openmp": user[Activity.OPENMP],
        "io": user[Activity.IO] + io_in_kernel,
        "kernel": kernel.sum() - io_in_kernel,
    }
    others = {name: max(float(time), 0) for name, time in others.items()}
    scale = min(running / max(sum(others.values()), 1), 1)
    times = {name: time * scale for name, time in others.items()}
    return {"compute": max(float(running) - sum(times.values()), 0)} | times


def of_case(case: Case, wall_time: WallTime | None) -> TimeSplit:
    """Returns the split. Its running, blocked and preempted time are those of `wall_time`."""
    user, kernel, _, _ = _by_state_and_activity(case)
    unsampled_io = _unsampled_io(case)
    kernel[Activity.WORK] -= unsampled_io
    kernel[Activity.IO] += unsampled_io
    running = wall_time.running_seconds * 1e9 if wall_time else max((user + kernel).sum(), 0)
    times = running_parts(user, kernel, running)
    times["blocked"] = wall_time.blocked_seconds * 1e9 if wall_time else 0
    times["preempted"] = wall_time.preempted_seconds * 1e9 if wall_time else 0
    start_and_end = float(user[Activity.MPI_INIT] + user[Activity.MPI_FINALIZE])
    per_rank = 1e9 * case.rank_count
    return TimeSplit(
        seconds={name: float(time / per_rank) for name, time in times.items()},
        blocked_in={name: time / per_rank for name, time in _blocked_in(case).most_common()},
        mpi_start_and_end=min(max(start_and_end, 0), times["mpi"]) / per_rank,
        mpi_io=min(max(float(user[Activity.MPI_IO]), 0), times["mpi"]) / per_rank,
        blocked_in_pools=_blocked_in_pools(case) / per_rank,
    )
