"""Finds a process's waits for locks, by the line that asks for the lock."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tausample.analysis.threads import constructs
from tausample.analysis.threads.constructs import Role
from tausample.analysis.threads.process import Process
from tausample.analysis.threads.stacks import Locking, function_of
from tausample.catalog import openmp
from tausample.columns.tables import Array
from tausample.profile.tree import BLOCKED, PREEMPTED, SAMPLE, TIMER, Site

MUTEX = "mutex"  # the kind of every lock of the C library's
# The nanoseconds that OpenMP's timer shows for a free lock: as a rule, and on the slowest machines.
_FREE_LOCK, _SLOWEST_FREE_LOCK = 40, 90
# A contended mutex is slow on the fast path too, as its cache line moves. That counts as far as
# this multiple of the time on the slow path.
_MOST_ON_FAST_PATH = 4
# Under the perf backend a wait that is longer than this is read anyway, so it says nothing about
# the waits that were not. At least so many of the shorter ones must have been seen at a lock.
_LONG_WAIT, _LEAST_SEEN = 50_000_000, 3
# Kernel time and the wait for a CPU have no stack there. At most this much goes with each wait.
_KERNEL_FOR_A_WAIT, _WAKE_UP = 10_000, 50_000
# Calls of futex that do not sleep take at most this many times their user time in the kernel.
_KERNEL_FOR_USER_TIME = 3
_LEAST_ESTIMATED = 0.1  # of the time that has a stack, for the sum to be called an estimate
_LEAST_RELEASES = 3  # that must be seen in a function for it to be named as the holder


class Lock(NamedTuple):
    """A place where threads ask for a lock."""

    line: Site
    kind: str  # MUTEX, or the end of the name of an OpenMP timer, such as "Critical"
    owner: str | None = None  # the library's function that takes the lock for its own needs
    timer: Site | None = None  # OpenMP's


@dataclass(kw_only=True)
class LockWaits:
    """The waits of one process, in nanoseconds. The arrays are indexed by region and thread."""

    timed: Array  # for OpenMP's locks
    # For the C library's. Timers count these as work, and the last two are parts of the first.
    in_work: Array
    preempted: Array
    blocked: Array
    by_lock: defaultdict[int, Counter[Lock]] = field(default_factory=lambda: defaultdict(Counter))
    estimated: set[Lock] = field(default_factory=set)  # those that were given unread waits
    holder: Site | None = None  # the line that is seen to release mutexes that others wait for


def _add_openmp_locks(process: Process, waits: LockWaits) -> None:
    tree, is_lock = process.stacks.tree, process.constructs.role == Role.LOCK
    is_lock &= tree.is_kind(TIMER)
    is_contended = np.zeros(len(tree), bool)
    calls, timers = process.by_node(is_lock, column="calls"), tree.timers(with_kernel=False)
    for node, time in process.by_node(is_lock).items():
        if time < _SLOWEST_FREE_LOCK * calls[node] and timers[node] == node:
            continue
        is_contended[node], timer = True, tree.sites[timers[node]]
        kind = constructs.kind_of(timer).removeprefix(openmp.MUTEX_PREFIX)
        lock = Lock(constructs.code_of(timer), kind, timer=timer)
        waited = max(time - _FREE_LOCK * calls[node], 0)
        waits.by_lock[int(process.constructs.region[node])][lock] += waited
    free = _FREE_LOCK * process.sums(is_contended, "calls")
    waits.timed += (process.sums(is_contended) - free).clip(min=0)


class _Mutexes:
    """Adds the waits for the C library's locks, which are known only from stacks."""

    def __init__(self, process: Process, waits: LockWaits) -> None:
        self._process, self._waits, self._stacks = process, waits, process.stacks
        stacks, tree = process.stacks, process.stacks.tree
        self._counts = (process.constructs.role == Role.WORK) & ~stacks.in_mpi & ~stacks.in_openmp
        self._is_blocked = tree.is_kind(BLOCKED) & self._counts
        self._is_preempted = tree.is_kind(PREEMPTED) & self._counts
        self._is_sample = tree.is_kind(SAMPLE) & self._counts
        is_users = self._counts & stacks.has_user_frame
        self._is_awaiting = is_users & (stacks.locking == Locking.AWAITING)
        self._is_waking = is_users & (stacks.locking == Locking.WAKING)

    def _lock_at(self, node: int) -> Lock:
        return Lock(self._stacks.path(node)[-1], MUTEX, self._stacks.owner_of_lock(node))

    def add_seen(self) -> None:
        """Adds the waits that have a stack. The cost of waking the waiters is shared among them."""
        process, waits = self._process, self._waits
        awaited, is_either = process.sums(self._is_awaiting), self._is_awaiting | self._is_waking
        slow = process.sums(is_either) * awaited.any(axis=1, keepdims=True)
        is_fast = np.isin(self._stacks.locking, [Locking.TAKING, Locking.RELEASING])
        fast = process.sums(self._is_sample & is_fast)
        spent = slow + np.minimum(fast, _MOST_ON_FAST_PATH * slow)
        for node, time in process.by_node(self._is_awaiting).items():
            region = int(process.constructs.region[node])
            share = time / max(awaited[region].sum(), time)
            waits.by_lock[region][self._lock_at(node)] += round(share * spent[region].sum())
        waits.in_work += spent
        waits.blocked += process.sums(self._is_awaiting & self._is_blocked)
        waits.preempted += np.minimum(process.sums(is_either & self._is_preempted), spent)

    def holder(self) -> Site | None:
        """Returns the line that is most often seen to release a mutex that a thread waits for.

        A release is often a tail call, which is seen in the caller. If a waiter's stack has that
        caller's line too, the function that waits there is the one that releases.
        """
        path_of, releases = self._stacks.path, Counter[Site]()
        waiters = {path_of(node) for node in self._process.by_node(self._is_awaiting)}
        callers = {path[-2]: path[-1] for path in waiters if len(path) > 1}
        for node, count in self._process.by_node(self._is_waking, column="calls").items():
            releases[callers.get(line := path_of(node)[-1], line)] += count
        least = max(_LEAST_RELEASES, releases.total() / 2)
        return next((line for line, count in releases.most_common(1) if count >= least), None)

    def _sightings(self, threads: Array | None) -> Counter[int]:
        """Counts by node the short waits that were read, and the samples in functions that wait."""
        process, stacks = self._process, self._stacks
        is_read = self._is_blocked & (stacks.cause != "cause unknown")
        times, counts = (process.by_node(is_read, threads, c) for c in ("exclusive", "calls"))
        short = Counter({node: n for node, n in counts.items() if times[node] < _LONG_WAIT * n})
        waits = np.isin(stacks.locking, [Locking.AWAITING, Locking.WAKING, Locking.OTHER_WAIT])
        return short + process.by_node(self._is_sample & waits, threads, "calls")

    def _shares(self, seen: Counter[int]) -> dict[Lock, float]:
        """Returns each lock's share of some sightings; nothing if they are too few to tell."""
        locks = Counter[Lock]()
        for node, count in seen.items():
            if self._is_awaiting[node]:
                locks[self._lock_at(node)] += count
        at_locks = locks.total() + sum(n for node, n in seen.items() if self._is_waking[node])
        if not locks or at_locks < _LEAST_SEEN:
            return {}
        return {lock: n / locks.total() * at_locks / seen.total() for lock, n in locks.items()}

    def _shares_of(self, threads: Array, of_all: dict[Lock, float]) -> dict[Lock, float]:
        """Threads that were seen too seldom take after the others, where they run the same code."""
        if (seen := self._sightings(threads)).total() >= _LEAST_SEEN:
            return self._shares(seen)
        samples = self._process.by_node(self._stacks.is_work, threads)
        ran = {function_of(line) for node in samples for line in self._stacks.path(node)}
        return {lock: share for lock, share in of_all.items() if function_of(lock.line) in ran}

    def add_unread(self) -> None:
        """Shares the perf backend's unread waits out like the short ones that it did read."""
        process, waits, stacks = self._process, self._waits, self._stacks
        is_unread = self._is_blocked & (stacks.cause == "cause unknown")
        blocked, count = process.sums(is_unread), process.sums(is_unread, "calls")
        is_slow = self._is_sample & (self._is_awaiting | self._is_waking)
        most_kernel = _KERNEL_FOR_A_WAIT * count + _KERNEL_FOR_USER_TIME * process.sums(is_slow)
        if not most_kernel.any() or not (of_all := self._shares(self._sightings(None))):
            return
        is_bare = ~stacks.has_user_frame
        preempted = np.minimum(process.sums(self._is_preempted & is_bare), _WAKE_UP * count)
        # The estimate of kernel time overlaps the waits, so it gets only what nothing else has.
        time = process.sums(stacks.tree.is_kind(TIMER) & self._counts)
        known = self._is_blocked | self._is_preempted | (self._is_sample & ~is_bare)
        kernel = process.sums(self._is_sample & is_bare & stacks.in_kernel)
        kernel = np.minimum(kernel, (time - process.sums(known)).clip(min=0))
        spent = blocked + preempted + np.minimum(kernel, most_kernel)
        if not spent.any():
            return
        # Threads with one name have one start routine.
        names, name = np.unique(process.threads["name"].astype(str), return_inverse=True)
        for threads in (np.flatnonzero(name == each) for each in range(len(names))):
            shares = self._shares_of(threads, of_all)
            for region in np.flatnonzero(spent[:, threads].any(axis=1)).tolist():
                for lock, share in shares.items():
                    waits.by_lock[region][lock] += round(share * spent[region, threads].sum())
            if spent[:, threads].sum() > _LEAST_ESTIMATED * waits.in_work[:, threads].sum():
                waits.estimated.update(shares)
            share = sum(shares.values())
            waits.in_work[:, threads] += share * spent[:, threads]
            waits.blocked[:, threads] += share * blocked[:, threads]
            waits.preempted[:, threads] += share * preempted[:, threads]


def of_process(process: Process) -> LockWaits:
    """Returns a process's waits for locks, outside MPI."""
    shape = len(process.constructs.regions), len(process.threads)
    waits = LockWaits(
        timed=np.zeros(shape),
        in_work=np.zeros(shape),
        preempted=np.zeros(shape),
        blocked=np.zeros(shape),
    )
    _add_openmp_locks(process, waits)
    mutexes = _Mutexes(process, waits)
    mutexes.add_seen()
    mutexes.add_unread()
    waits.holder = mutexes.holder()
    return waits
