"""Finds a process's pool: threads that run the user's code, and whose regions no timer shows."""

import os
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tausample.analysis.threads import census
from tausample.analysis.threads.constructs import OUTSIDE
from tausample.analysis.threads.locks import LockWaits
from tausample.analysis.threads.process import Process
from tausample.analysis.threads.stacks import Function, Path, function_of
from tausample.analysis.threads.team import Team
from tausample.catalog import openmp
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.profile.tree import BLOCKED, PREEMPTED, SAMPLE, TIMER
from tausample.text import python_paths

# A worker runs the user's code, or waits for its locks, for this share of its life.
_WORKING_SHARE = 0.02
# The main thread is one of the team if it works beside it for this share of a worker's time.
_JOINING_SHARE = 0.25
_ROUTINE_SHARE = 0.05
# Their threads run the interpreter's code, whatever the program is.
_INTERPRETERS = ("python", "pypy", "java", "julia", "perl", "ruby", "node")
_FREE_THREADED = re.compile(r"python3\.\d+t$")


@dataclass(frozen=True, kw_only=True)
class Pool:
    """A pool, and what the main thread does meanwhile. Times are in nanoseconds."""

    team: Team
    workers: Array  # their positions among the process's threads
    peak: int  # the most that live at once
    paths: Counter[Path]  # the workers' samples
    has_main: bool  # the main thread is one of the team
    beside: float  # how long the main thread ran while a worker did
    start_routines: set[Function]  # the outermost functions of the user's that the workers run
    is_main_a_worker: bool  # most of its work is in one of those too


@dataclass(frozen=True, kw_only=True)
class _Times:
    """Each thread's time outside parallel regions. `life` has all the others."""

    life: Array
    running: Array  # for its work
    asleep: Array  # in waits of its own, and in MPI
    locks: Array
    preempted: Array
    idle: Array  # blocked or spinning, for other threads


def _times(process: Process, waits: LockWaits) -> _Times:
    stacks, tree = process.stacks, process.stacks.tree

    def outside(nodes: Array) -> Array:
        sums: Array = process.sums(nodes)[OUTSIDE]
        return sums

    is_timer, is_sample, is_free = tree.is_kind(TIMER), tree.is_kind(SAMPLE), ~stacks.in_mpi
    life, is_blocked = outside(is_timer), tree.is_kind(BLOCKED) & is_free
    is_for_threads = np.isin(stacks.cause, ["futex", "GIL", "cause unknown"])
    is_spinning = stacks.in_openmp | ~(stacks.has_user_frame | stacks.in_kernel)
    idle = outside(is_blocked & is_for_threads) - waits.blocked[OUTSIDE]
    idle = idle.clip(min=0) + outside(is_sample & is_free & is_spinning)
    in_mpi = np.maximum(outside(is_timer & stacks.in_mpi), outside(is_sample & stacks.in_mpi))
    asleep = outside(is_blocked & ~is_for_threads) + in_mpi
    preempted = (outside(tree.is_kind(PREEMPTED) & is_free) - waits.preempted[OUTSIDE]).clip(min=0)
    locks = waits.in_work[OUTSIDE] + waits.timed[OUTSIDE]
    running = (life - idle - asleep - preempted - locks).clip(min=0)
    if not (is_blocked | tree.is_kind(PREEMPTED)).any():  # waits were not recorded
        running = np.minimum(running, outside(stacks.is_work))
        idle = (life - running - asleep - locks).clip(min=0)
    return _Times(
        life=life, running=running, asleep=asleep, locks=locks, preempted=preempted, idle=idle
    )


def most_at_once(starts: Array, ends: Array) -> int:
    """Returns the most of some spans that overlap, and at least 1."""
    alive = np.arange(1, len(starts) + 1) - np.sort(ends).searchsorted(np.sort(starts), "right")
    return max(int(alive.max()), 1)


def _workers(process: Process, times: _Times) -> Array:
    """Returns the threads that work. Those of a library's pool have no frame of the user's."""
    in_regions = process.sums(process.stacks.tree.is_kind(TIMER))[OUTSIDE + 1 :].any(axis=0)
    used = process.sums(process.stacks.is_work)[OUTSIDE] + times.locks
    works = (used > _WORKING_SHARE * times.life) & ~in_regions
    works[process.opener] = False
    return np.flatnonzero(works)


def _paths(process: Process, workers: Array) -> Counter[Path]:
    """An OpenMP worker's stack has been given its region's callers, which are left out here."""
    stacks, paths = process.stacks, Counter[Path]()
    is_openmps = process.threads["name"][workers] == openmp.WORKER
    for chosen, path_of in ((is_openmps, stacks.path_in_region), (~is_openmps, stacks.path)):
        for node, time in process.by_node(stacks.is_work, workers[chosen]).items():
            paths[path_of(node)] += time
    del paths[()]
    return paths


def _start_routines(paths: Counter[Path]) -> set[Function]:
    """A stack that is cut starts anywhere, so a function with very little time is left out."""
    times = Counter[Function]()
    for path, time in paths.items():
        times[function_of(path[0])] += time
    return {function for function, time in times.items() if time > _ROUTINE_SHARE * times.total()}


def runs_any(path: Path, functions: set[Function]) -> bool:
    """Whether a path leads through one of these functions."""
    return not functions.isdisjoint(map(function_of, path))


def _is_interpreted(process: Process) -> bool:
    """Whether the stacks show only an interpreter, and not what it runs."""
    program = os.path.basename(process.threads["executable"][0] or "")
    is_seen_through = process.stacks.tree.has_python and python_paths.is_interpreter(program)
    return program.startswith(_INTERPRETERS) and not is_seen_through


def _take_turns(process: Process, workers: Array) -> bool:
    """Whether the workers mostly run Python's own code, of which the GIL allows one at a time."""
    stacks = process.stacks
    if not stacks.tree.has_python or _FREE_THREADED.search(process.threads["executable"][0]):
        return False
    work = process.by_node(stacks.is_work, workers)
    own = (time for node, time in work.items() if stacks.tree.sites[node].group == Group.PYTHON)
    return sum(own) > work.total() / 2


def of_process(process: Process, waits: LockWaits) -> Pool | None:
    """Returns the pool, if the process has one."""
    if _is_interpreted(process):
        return None
    times, main = _times(process, waits), process.opener
    workers = _workers(process, times)
    if not len(workers) or _take_turns(process, workers):
        return None
    if not (paths := _paths(process, workers)):
        return None
    starts, ends = (process.threads[name][workers] for name in ("start", "end"))
    peak, active = most_at_once(starts, ends), (times.running + times.locks + times.preempted)
    span = max(active[workers].max(), active[workers].sum() / peak)
    # While the main thread waited for threads, workers ran without it. While it waited for a lock,
    # another thread did a part of the work that it then had to do too.
    beside = max(span - times.idle[main] - times.locks[main] - times.preempted[main], 0)
    beside = min(max(beside, times.locks[main]), times.running[main])
    has_main = beside >= _JOINING_SHARE * max(times.running[workers].sum() / peak, 1)
    members = np.append(workers, [main]) if has_main else workers
    size, work = peak + has_main, (times.running + times.asleep)[members]
    wall = times.life[main]
    if not has_main:
        selected = min(times.life[workers].sum() / max((ends - starts).sum(), 1e-9), 1e9)
        alone = wall - times.running[main] + beside
        wall = min(census.covered(starts, ends) * selected, max(alone, span))
    locks, preempted = times.locks[members].sum(), times.preempted[members].sum()
    team = Team(
        region=OUTSIDE,
        size=size,
        cores=process.cores_for(size),
        wall=float(wall),
        work=work,
        running=float(times.running[members].sum()),
        locks=float(locks),
        preempted=float(preempted),
        idle=max(float(size * wall - work.sum() - locks - preempted), 0),
    )
    routines = _start_routines(paths)
    own = process.by_node(process.stacks.is_work, [main])
    shared = (t for node, t in own.items() if runs_any(process.stacks.path(node), routines))
    return Pool(
        team=team,
        workers=workers,
        peak=peak,
        paths=paths,
        has_main=has_main,
        beside=float(beside),
        start_routines=routines,
        is_main_a_worker=sum(shared) > own.total() / 2,
    )
