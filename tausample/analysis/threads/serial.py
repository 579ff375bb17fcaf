"""Finds the code that a process's main thread runs while its other threads idle."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tausample.analysis.python import imports
from tausample.analysis.threads import pools
from tausample.analysis.threads.constructs import OUTSIDE, Role
from tausample.analysis.threads.pools import Pool
from tausample.analysis.threads.process import Process
from tausample.analysis.threads.stacks import Function, Path, function_of
from tausample.analysis.user_code import NO_FRAME
from tausample.columns.tables import Array
from tausample.profile.tree import BLOCKED, PREEMPTED, SAMPLE, TIMER, Site

# A library has a pool of its own if other threads run in it for this share of the run.
_POOL_SHARE = 0.05
# A single worker forms a team with the main thread if that runs its code for about as long.
_SIMILAR = 1.5


class SerialCode(NamedTuple):
    """The main thread's serial nanoseconds by path, and the functions that the team runs too."""

    paths: Counter[Path]
    shared: set[Function]


def _in_threaded_libraries(process: Process) -> Array:
    """Marks the nodes in libraries, such as a BLAS, whose own threads work beside the main one."""
    stacks, sites, times = process.stacks, process.stacks.tree.sites, Counter[str | None]()
    is_sample = stacks.tree.is_kind(SAMPLE) & (process.constructs.region == OUTSIDE)
    others = np.delete(np.arange(len(process.threads)), process.opener)
    is_librarys = is_sample & ~stacks.has_user_frame & ~stacks.in_kernel & ~stacks.in_openmp
    for node, time in process.by_node(is_librarys, others).items():
        times[sites[node].module] += time
    life = process.sums(stacks.tree.is_kind(TIMER))[:, process.opener].sum()
    modules = {module for module, time in times.items() if time > _POOL_SHARE * life}
    marks = [site.module in modules for site in sites] if modules else np.zeros(len(sites))
    return np.array(marks, bool)


def _main_paths(process: Process) -> Counter[Path]:
    """Returns the time in which the main thread computes outside regions, MPI and the kernel."""
    stacks, tree, main = process.stacks, process.stacks.tree, [process.opener]
    is_outside = (process.constructs.region == OUTSIDE) & (process.constructs.role == Role.WORK)
    if process.has_samples:
        is_meant = stacks.is_work & ~stacks.in_kernel & ~_in_threaded_libraries(process)
        if tree.has_python:  # no team can share the work of importing
            is_meant &= imports.beginnings(tree) == NO_FRAME
        times = process.by_node(is_outside & is_meant, main)
    else:
        times, timers = process.by_node(is_outside & tree.is_kind(TIMER), main), tree.timers()
        for node, time in process.by_node(tree.is_kind(BLOCKED, PREEMPTED), main).items():
            times[int(timers[node])] -= time
    paths = Counter[Path]()
    for node, time in (+times).items():
        paths[stacks.path(node)] += time
    del paths[()]
    return paths


def beside_regions(process: Process, pool: Pool | None) -> SerialCode:
    """Returns the serial code of a process with OpenMP regions. A pool may work meanwhile."""
    stacks, paths = process.stacks, _main_paths(process)
    in_regions = process.by_node(stacks.is_work & (process.constructs.region != OUTSIDE))
    # The body has the name of the function around it, whose other lines are not the team's.
    called = (line for node in in_regions for line in stacks.path_in_region(node)[1:])
    if pool and paths:
        kept = max(1 - pool.team.running / pool.peak / paths.total(), 0)
        paths = +Counter({path: round(time * kept) for path, time in paths.items()})
    return SerialCode(paths, set(map(function_of, called)))


def _own_part(path: Path, shared: set[Function]) -> Path:
    """Returns a path without the functions at its end that the team runs too."""
    while len(path) > 1 and function_of(path[-1]) in shared:
        path = path[:-1]
    return path


def _is_team(pool: Pool, paths: Counter[Path], shared: set[Function]) -> bool:
    """A thread with a job of its own, such as writing output, makes no team."""
    if pool.peak > 1:
        return len(pool.start_routines) < pool.peak
    calls = Counter[Path]()
    for path, time in paths.items():
        if (own := _own_part(path, shared)) != path:
            calls[own] += time
    work = pool.paths.total()
    return pool.has_main and any(work / _SIMILAR < t < work * _SIMILAR for t in calls.values())


def beside_pool(process: Process, pool: Pool) -> SerialCode:
    """Returns the serial code of a process with a pool.

    The sums say how long the main thread ran beside the workers, but not in which code. That time
    is taken from the paths that have the most in common with theirs.
    """
    paths, shared = _main_paths(process), {function_of(line) for p in pool.paths for line in p}
    if not _is_team(pool, paths, shared):
        return SerialCode(Counter(), shared)
    levels: defaultdict[int, list[Path]] = defaultdict(list)
    left, serial = pool.beside, Counter[Path]()
    for path, time in paths.items():
        if pools.runs_any(path, pool.start_routines):
            left -= time  # the main thread takes a worker's part
        else:
            levels[len(path) - len(_own_part(path, shared))].append(path)
    for _, level in sorted(levels.items(), reverse=True):
        total = sum(paths[path] for path in level)
        kept, left = 1 - min(max(left, 0) / total, 1), left - total
        serial.update({path: round(paths[path] * kept) for path in level})
    return SerialCode(+serial, shared)


def sections(code: SerialCode, least: float) -> Iterator[tuple[Site, float]]:
    """Yields the innermost functions that have `least` nanoseconds, by their costliest line.

    A function has the time of those that it calls, unless they are yielded themselves.
    """
    paths = Counter[Path]()
    for path, time in code.paths.items():
        paths[_own_part(path, code.shared)] += time
    found: defaultdict[Function, Counter[Site]] = defaultdict(Counter)
    while paths:
        totals, depth = Counter[Function](), max(map(len, paths))
        for path, time in paths.items():
            totals[function_of(path[-1])] += time
        earlier, paths = paths, Counter()
        for path, time in earlier.items():
            function = function_of(path[-1])
            if function in found or totals[function] >= least:
                found[function][path[-1]] += time
            elif rest := (_own_part(path[:-1], code.shared) if len(path) == depth else path):
                paths[rest] += time
    for lines in found.values():
        yield lines.most_common(1)[0][0], lines.total()
