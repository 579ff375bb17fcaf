"""Finds the functions in which late ranks spend more than the mean rank."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tausample.analysis import code_kinds, user_code
from tausample.analysis.python import imports
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import (
    BLOCKED,
    HELD,
    MODULE_BODY,
    PREEMPTED,
    SAMPLE,
    TIMER,
    WAITS,
    Site,
)

# One function is the cause if it and its callees have this share of the excess.
_MOST = 2 / 3
_NEARLY = 0.8
_LEAST_IN_COMMON = 0.01  # of a late rank's time in a function, for another rank to share that work
_MOST_FRAMES = 5000  # those with the most time are looked at
_ENTRY_POINTS = (None, "main", "MAIN__", "_start", MODULE_BODY)
_Function = tuple[str | None, str | None, int | None]  # its name, module and address


class Times(NamedTuple):
    """Nanoseconds for each node of the tree."""

    of_late_rank: Array
    of_mean_rank: Array


class Culprit(NamedTuple):
    """A function that makes ranks late."""

    site: Site  # its line with the most excess
    share: float  # of the excess
    is_blocked: bool  # that time is mostly spent blocked, as in I/O, and not running


def _weighted(part: Measurements, weights: Array) -> Array:
    rows = part.rows
    threads, nodes, time = rows["thread"], rows["node"], rows["exclusive"]
    return np.array([np.bincount(nodes, w[threads] * time, len(part.tree)) for w in weights])


def times(data: Measurements, late_threads: Array, threads: Array) -> Times:
    """Returns the mean exclusive times of the late threads, and of all the given ones."""
    weights = np.zeros((2, len(data.owners())))
    weights[0, late_threads], weights[1, threads] = 1 / len(late_threads), 1 / len(threads)
    return Times(*sum(parts.each(data, _weighted, weights), np.zeros((2, len(data.tree)))))


def _function(site: Site) -> _Function:
    return site.function, site.module, site.address


class Work:
    """The part of a profile that is the program's own work, and whose code that is.

    It goes by samples and waits, or where there are none by the timers. MPI's I/O counts as work.
    """

    def __init__(self, data: Measurements, user_frames: Array) -> None:
        tree = self._tree = data.tree
        is_file_call = np.array([(s.function or "").startswith("MPI_File") for s in tree.sites])
        is_own = ~code_kinds.in_mpi(tree) | is_file_call[tree.timers(with_kernel=False)]
        is_own &= np.array([site != HELD for site in tree.sites])  # which the profiler caused
        if tree.has_python:  # its imports mostly precede MPI_Init, and vary by chance
            is_own &= ~imports.before_work(tree, user_frames)
        self.is_preempted = is_own & tree.is_kind(PREEMPTED)
        if code_kinds.splits_by_samples(data):
            self.is_work, self._frames = is_own & tree.is_kind(SAMPLE, *WAITS), user_frames
            self.is_work &= ~self.is_preempted
        else:
            self.is_work = is_own & tree.is_kind(TIMER)
            self._frames = user_code.timers(tree)

    def _stack(self, frame: int) -> Iterator[int]:
        """Yields a frame of the user's code, and then its callers."""
        while frame != user_code.NO_FRAME:
            if self._tree.sites[frame].group != Group.LOOP:
                yield frame
            frame = int(self._frames[self._tree.parents[frame]])

    def share_in_common(self, late: Array, early: Array) -> float:
        """Returns the share of the late ranks' excess in functions that the early ones run too.

        Both arguments are times by node. A binary's code with no name counts as one function.
        """
        nodes = np.flatnonzero(self.is_work & (late + early > 0))
        frames = np.where(self._frames[nodes] == user_code.NO_FRAME, nodes, self._frames[nodes])
        numbers: dict[tuple[str | None, str | None], int] = {}
        sites = (self._tree.sites[frame] for frame in frames.tolist())
        functions = [numbers.setdefault((s.function, s.module), len(numbers)) for s in sites]
        late, early = (np.bincount(np.array(functions, int), t[nodes]) for t in (late, early))
        excess = np.maximum(late - early, 0)
        return float(excess[early >= _LEAST_IN_COMMON * late].sum() / max(excess.sum(), 1))

    def culprits(self, excess: Array, time: Array) -> list[Culprit]:
        """Returns the functions that have the excess, the largest share first.

        Both arguments are by node. Where one function has most of the excess with its callees, only
        that is returned. Of several such, it is the one whose time is most purely excess: so the
        late rank's own caller of a common kernel comes before that kernel.
        """
        sites, is_named = self._tree.sites, self.is_work & (self._frames != user_code.NO_FRAME)
        excess_at, time_at = (
            np.bincount(self._frames[is_named], each[is_named], len(sites))
            for each in (excess, time)
        )
        own, inclusive, spent, blocked = (defaultdict[_Function, float](float) for _ in range(4))
        lines: dict[_Function, Counter[Site]] = defaultdict(Counter)
        depths: dict[_Function, int] = {}
        as_written = functools.cache(functools.partial(user_code.as_written, self._tree))
        size = abs(excess_at) + time_at
        for frame in np.argsort(-size)[: min(np.count_nonzero(size), _MOST_FRAMES)].tolist():
            stack = list(map(as_written, self._stack(frame)))
            for site in stack[:1]:
                own[_function(site)] += excess_at[frame]
            # Of a recursive function's frames, the innermost counts.
            by_function = {_function(each): at for at, each in enumerate(reversed(stack))}
            for function, depth in by_function.items():
                site = stack[-1 - depth]
                inclusive[function] += excess_at[frame]
                spent[function] += time_at[frame]
                blocked[function] += excess_at[frame] * (sites[frame].kind == BLOCKED)
                lines[function][site] += excess_at[frame]
                depths[function] = min(depths.get(function, depth), depth)
        unnamed = max(float(excess[self.is_work & ~is_named].sum()), 0)
        if not (whole := sum(max(each, 0) for each in own.values()) + unnamed):
            return []

        def culprit(function: _Function, amount: float) -> Culprit:
            line = lines[function].most_common(1)[0][0]
            return Culprit(line, min(amount / whole, 1), bool(2 * blocked[function] > amount))

        purity = {
            function: amount / max(spent[function], amount)
            for function, amount in inclusive.items()
            if (own[function] if function[0] in _ENTRY_POINTS else amount) >= _MOST * whole
        }
        if purest := [f for f in purity if purity[f] >= _NEARLY * max(purity.values())]:
            deepest = max(purest, key=depths.__getitem__)
            return [culprit(deepest, inclusive[deepest])]
        ranked = sorted(own, key=lambda function: -own[function])
        return [culprit(function, own[function]) for function in ranked if own[function] > 0]
