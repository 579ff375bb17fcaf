"""Reads the totals of the counters' events, for what they have counted beyond their samples.

An event begins a fresh period in each thread, and an inherited one on each CPU too. What is left of
those periods gives no sample. A family is the threads that share a total: those with one root's
inherited events, or all followed threads. sources/counters/remainders.py shares its rest out.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from time import monotonic_ns, thread_time_ns

import numpy as np

from tausample.backend import events
from tausample.backend.request import Request
from tausample.columns.tables import Array
from tausample.linux import counters, perf_events
from tausample.sampler.backends.perf import roles
from tausample.sampler.backends.perf.event_set import EventSet, read_event
from tausample.sampler.backends.perf.roles import Purpose, Role
from tausample.sampler.backends.perf.threads import PerfThread
from tausample.sampler.system import descriptors

# Readings are a second apart, or so far that they take this share of the time.
_LEAST_INTERVAL, _MOST_SHARE = 1_000_000_000, 0.002
# About the CPU time in which a busy thread completes a period, in nanoseconds.
_PERIOD_TIME = 1_000_000
# Events that only count leave the last descriptors to the collector.
_MOST_DESCRIPTOR_SHARE = 7 / 8


@dataclass(eq=False)
class _Family:
    number: int
    inherited: EventSet | None  # None for the followed threads
    counted: Array  # the sum over its reported threads
    last_end: int = 0
    read_at: int = 0
    total: Array | None = None  # at `read_at`, until it is reported
    own_counts: dict[int, Array] = field(default_factory=dict)  # of live followed threads, then


def _total_of(role: Role, fds: list[int]) -> int:
    """Returns what a role's events have counted, scaled if they were multiplexed."""
    readings = list(map(read_event, fds))
    value = sum(each.value for each in readings)
    running = sum(each.time_running for each in readings)
    if role.counter.type == perf_events.TYPE_SOFTWARE or not running:
        return value
    return max(value * max(each.time_enabled for each in readings) // running, value)


class CounterTotals:
    """Makes the events ThreadCounts and FamilyCounts."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._columns = [
            column
            for column, counter in enumerate(request.counters)
            if counters.has_own_event(counter, request)
        ]
        self._sampled: dict[int, Array] = defaultdict(self._zeros)  # by thread
        self._kept: dict[int, Array] = {}  # by thread: the totals of its closed events
        self._families: dict[EventSet | None, _Family] = {}
        self._still_running: set[int] = set()  # the threads that were reported at the stop
        self._followed_roots: set[int] = set()  # tids
        # By column: an inherited event on each followed root, which only counts.
        self._tallies: dict[int, list[int]] = {
            column: []
            for column in self._columns
            if request.counters[column].type == perf_events.TYPE_SOFTWARE
        }
        self._next_reading = monotonic_ns() + _LEAST_INTERVAL

    def _zeros(self) -> Array:
        return np.zeros(len(self._request.counters), np.int64)

    def add_followed_root(self, tid: int) -> None:
        """Counts what a root's descendants do before they have events of their own.

        That is left out for the processor's counters, which a further event could multiplex.
        """
        self._followed_roots.add(tid)
        flags = roles.USER_ONLY | perf_events.Flag.INHERIT
        flags |= roles.FROM_EXEC if self._request.holds_root else 0
        for column, fds in list(self._tallies.items()):
            try:
                fds.append(
                    counters.attributes(self._request.counters[column], 0, flags).open(tid, -1)
                )
                has_failed = fds[-1] > descriptors.limit() * _MOST_DESCRIPTOR_SHARE
            except ProcessLookupError:
                return
            except OSError:
                has_failed = True
            if has_failed:  # a sum that lacks a root is of no use
                for fd in self._tallies.pop(column):
                    os.close(fd)

    def add_samples(self, samples: Array) -> None:
        if not self._columns:
            return
        threads, group = np.unique(samples["thread"], return_inverse=True)
        sums = np.zeros((len(threads), len(self._request.counters)), np.int64)
        np.add.at(sums, group, samples["counts"][:, : sums.shape[1]].astype(np.int64))
        for row in np.flatnonzero(sums.any(axis=1)).tolist():
            self._sampled[int(threads[row])] += sums[row]

    def _read(self, event_set: EventSet) -> Array:
        totals, source = self._zeros(), self._request.source
        for role, fds in event_set.fds.items():
            if role.purpose == Purpose.COUNTER:
                totals[role.column] += _total_of(role, fds)
            elif role.purpose == Purpose.SAMPLES and source:
                totals[self._request.counters.index(source)] += _total_of(role, fds)
        return totals

    def _own_counts(self, thread: PerfThread) -> Array | None:
        own, kept = thread.event_set, self._kept.get(thread.id)
        if own is None or own.is_inherited:
            return kept
        return self._read(own) if kept is None else self._read(own) + kept

    def keep_counts(self, thread: PerfThread) -> None:
        """Reads a live thread's own events, which are about to be closed."""
        if self._columns and (own := self._own_counts(thread)) is not None:
            self._kept[thread.id] = own

    def _family_of(self, thread: PerfThread) -> _Family:
        key = thread.event_set if thread.event_set and thread.event_set.is_inherited else None
        if key is None and not self._followed_roots:  # its creator is unknown
            key = next(iter(self._families), None)
        if key not in self._families:
            self._families[key] = _Family(len(self._families), key, self._zeros())
        return self._families[key]

    def _weight_of(self, thread: PerfThread, family: _Family) -> int:
        """Returns about how much of a thread's CPU time can hold events that are not known."""
        if family.inherited:
            return min(thread.cpu_time or _PERIOD_TIME, _PERIOD_TIME * max(len(thread.cpus), 1))
        # /proc is too late for the shortest threads, and too coarse for a first moment.
        if thread.tid in self._followed_roots:
            return thread.polled_cpu_time
        return max(thread.polled_cpu_time, _PERIOD_TIME // (4 if thread.event_set else 2))

    def of_thread(self, thread: PerfThread, time: int, ended: bool) -> Iterator[events.Event]:
        """Yields a thread's counts, at its end or the recording's. Its events must be open."""
        if not self._columns or thread.id in self._still_running:
            return
        if not ended:
            self._still_running.add(thread.id)
        family, own = self._family_of(thread), self._own_counts(thread)
        sampled = self._sampled.pop(thread.id, self._zeros())
        self._kept.pop(thread.id, None)
        family.counted += sampled if own is None else own
        family.last_end = max(family.last_end, time)
        yield events.ThreadCounts(
            time=time,
            thread=thread.id,
            family=family.number,
            sampled=sampled,
            exact=own,
            weight=self._weight_of(thread, family),
        )

    def read_if_due(self, live: Collection[PerfThread], *, is_stopped: bool) -> None:
        """Reads the families in which a thread has ended. Call it before the rings are read."""
        now = monotonic_ns()
        if not self._columns or (now < self._next_reading and not is_stopped):
            return
        began = thread_time_ns()
        members: dict[_Family, list[PerfThread]] = defaultdict(list)
        for thread in live:
            members[self._family_of(thread)].append(thread)
        for family in self._families.values():
            if family.last_end <= family.read_at and not (is_stopped and members[family]):
                continue
            family.read_at = monotonic_ns()
            if family.inherited:
                family.total = self._read(family.inherited)
                continue
            family.total = self._zeros()
            for column, fds in self._tallies.items():
                family.total[column] = sum(read_event(fd).value for fd in fds)
            owns = {each.id: self._own_counts(each) for each in members[family]}
            family.own_counts = {key: own for key, own in owns.items() if own is not None}
        cost = thread_time_ns() - began
        self._next_reading = now + max(_LEAST_INTERVAL, int(cost / _MOST_SHARE))

    def of_families(self, live: Collection[PerfThread]) -> Iterator[events.Event]:
        """Yields the rests of the families that were just read, once their samples are added."""
        totals = {each: each.total for each in self._families.values() if each.total is not None}
        if not totals:
            return
        rests = {family: total - family.counted for family, total in totals.items()}
        weights = dict.fromkeys(rests, 0)
        for thread in live:
            if (
                family := self._family_of(thread)
            ) in rests and thread.id not in self._still_running:
                rests[family] -= family.own_counts.get(thread.id, self._sampled.get(thread.id, 0))
                weights[family] += self._weight_of(thread, family)
        for family, rest in rests.items():
            family.total, family.own_counts = None, {}
            tallied = [column for column, fds in self._tallies.items() if fds]
            columns = self._columns if family.inherited else tallied
            yield events.FamilyCounts(
                time=family.read_at,
                family=family.number,
                rests={column: int(rest[column]) for column in columns},
                live_weight=weights[family],
            )

    def close(self) -> None:
        while self._tallies:
            for fd in self._tallies.popitem()[1]:
                os.close(fd)
