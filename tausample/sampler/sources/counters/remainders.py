"""Gives threads what their events have counted beyond all readings and samples.

A followed thread's own total is known. Otherwise only its family's is, and the rest of that is
shared among the threads by their weights. backends/perf/counter_totals.py says what a family is.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tausample.backend import events
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.linux import counters
from tausample.recording import schema
from tausample.recording.schema import End, SampleFlag
from tausample.sampler.store.store import Store

_FLAGS = (SampleFlag.ESTIMATED | SampleFlag.BY_START_ROUTINE).value


@dataclass
class _Account:
    """What the recording has of one thread, by counter."""

    read: Array
    sampled: Array  # outside pauses
    estimated: Array  # the samples that no reading covers
    estimated_at_root: Array
    before_exec: Array  # the samples of our own Python, which are not recorded
    first_reading: int | None = None


class _Claim(NamedTuple):
    """An ended thread that waits for its family's total."""

    counts: events.ThreadCounts
    weight: int
    balance: Array  # what is known to be counted, less what is recorded or was in a pause
    least: Array  # the most that can be taken back from it, as a negative number
    measured: Array  # the share of its events that were outside pauses
    stack: int | None  # its start routine's, unless it has readings


@dataclass
class _Family:
    settled: Array  # the part of the backend's rest that is no longer to be shared
    claims: list[_Claim] = field(default_factory=list)


def _shares(amount: int, weights: Array) -> Array:
    """Divides an amount into whole numbers, in proportion to weights that are not all 0."""
    running = np.cumsum(weights, dtype=float)
    shares: Array = np.diff(np.rint(running / running[-1] * amount).astype(np.int64), prepend=0)
    return shares


class Remainders:
    """The accounts of all threads, until each has got its remainder."""

    def __init__(self, store: Store, columns: Sequence[str]) -> None:
        self._store, self._columns = store, columns
        self._has_events = [
            counters.has_own_event(c, store.request) for c in store.request.counters
        ]
        self._accounts: dict[int, _Account] = defaultdict(
            lambda: _Account(*np.zeros((5, len(columns)), np.int64))
        )
        self._families: dict[int, _Family] = defaultdict(
            lambda: _Family(np.zeros(len(columns), np.int64))
        )
        self._ended: list[events.ThreadCounts] = []
        self._totals: dict[int, events.FamilyCounts] = {}  # the new ones, by family

    def _by_thread(self, rows: Table) -> Iterator[tuple[_Account, Array]]:
        sums = tables.sum_by({name: rows[name] for name in ("thread", *self._columns)}, ["thread"])
        counts = np.array([sums[name] for name in self._columns], np.int64).T
        for thread, own in zip(sums["thread"].tolist(), counts, strict=True):
            yield self._accounts[thread], own

    def add_readings(self, deltas: Table) -> None:
        for account, counts in self._by_thread(deltas):
            account.read += counts

    def add_span(self, thread: int, start: int) -> None:
        """Takes the start of a span of readings, in ticks."""
        if (account := self._accounts[thread]).first_reading is None:
            account.first_reading = self._store.ticks.time_of(start)

    def add_samples(self, samples: Table) -> None:
        is_counted = np.any([samples[name] for name in self._columns], axis=0)
        if is_counted.any():
            for account, counts in self._by_thread(tables.take(samples, is_counted)):
                account.sampled += counts

    def add_unrecorded(self, samples: Array) -> None:
        """Takes the backend's samples, to find those from before the program's exec."""
        counted = samples[samples["counts"].any(axis=1)]
        for number in np.unique(counted["thread"]).tolist():
            if (thread := self._store.processes.threads.get(number)) and thread.process.is_held:
                counts = counted["counts"][counted["thread"] == number, : len(self._columns)]
                self._accounts[number].before_exec += counts.sum(axis=0, dtype=np.int64)

    def add_estimates(self, changes: Table) -> None:
        for account, counts in self._by_thread(changes):
            account.estimated += counts
        at_root = tables.take(changes, changes["context"] == schema.ROOT_CONTEXT)
        for account, counts in self._by_thread(at_root):
            account.estimated_at_root += counts

    def on_event(self, event: events.ThreadCounts | events.FamilyCounts) -> None:
        if isinstance(event, events.ThreadCounts):
            self._ended.append(event)
        else:
            self._totals[event.family] = event

    def _claim_of(self, counts: events.ThreadCounts) -> _Claim:
        store, account = self._store, self._accounts[counts.thread]
        stack, weight = store.start_stacks.get(counts.thread), counts.weight
        measured = np.zeros(len(self._columns))
        if (thread := store.processes.threads.get(counts.thread)) and not thread.process.is_held:
            began = store.processes.start_of(thread)
            life = np.array([began]), np.array([max(counts.time, began + 1)])
            by_time = store.pauses.measured_between(thread.process, *life) / (life[1] - life[0])
            sampled = counts.sampled - account.before_exec
            by_samples = account.sampled / np.maximum(sampled, 1)
            measured = np.where(sampled > 0, by_samples, by_time).clip(0, 1)
            if account.first_reading is not None:
                stack, weight = None, min(weight, account.first_reading - began)
        balance = account.sampled - account.estimated - account.read
        if counts.exact is not None:
            balance += counts.exact - counts.sampled
            # Its own events have counted before the exec, and its family's total has not.
            self._families[counts.family].settled -= account.before_exec
        least = -account.estimated_at_root.clip(min=0)
        return _Claim(counts, max(weight, 1), balance, least, measured, stack)

    def _settle(self, family: _Family, total: events.FamilyCounts, due: list[_Claim]) -> Array:
        """Returns the remainders of the claims that are due, with a row for each."""
        weights = np.array([each.weight for each in due])
        others = total.live_weight + sum(each.weight for each in family.claims)
        balances = np.array([each.balance for each in due])
        least = np.array([each.least for each in due])
        is_exact = np.array([[each.counts.exact is not None] for each in due])
        amounts = np.maximum(balances * is_exact, least) * self._has_events
        for column, rest in total.rests.items():
            family.settled[column] -= balances[:, column].sum()
            left = int(rest - family.settled[column] - amounts[:, column].sum())
            room = amounts[:, column] - least[:, column]
            if left > 0:
                amounts[:, column] += _shares(left, np.append(weights, [others]))[:-1]
            elif room.any() and not others:  # a sample can stand for events that were also read
                amounts[:, column] -= _shares(min(-left, int(room.sum())), room)
            family.settled[column] += amounts[:, column].sum()
        measured = np.array([each.measured for each in due])
        remainders: Array = np.rint(amounts * measured).astype(np.int64)
        return remainders

    def _record(self, claims: list[_Claim], remainders: Array) -> None:
        """Adds remainders to their threads' root timers, and as rows under their start routines."""
        store = self._store
        rows = dict(zip(self._columns, remainders.T, strict=True))
        rows["thread"] = np.array([each.counts.thread for each in claims])
        rows["context"] = np.full(len(claims), schema.ROOT_CONTEXT, np.uint64)
        store.tree.add_exclusive_totals(tables.take(rows, np.flatnonzero(remainders.any(axis=1))))
        rows |= dict(zip(self._columns, remainders.clip(min=0).T, strict=True))
        rows["stack"] = np.array([each.stack or 0 for each in claims], np.uint64)
        constants = {"end": End.ROOT.value, "flags": _FLAGS, "moment": store.reached}
        samples = {
            name: rows.get(name, np.full(len(claims), constants.get(name, 0))).astype(kind)
            for name, kind in store.sample_columns.items()
        }
        has_row = (rows["stack"] != 0) & (remainders > 0).any(axis=1)
        store.samples.append(tables.take(samples, has_row))

    def flush(self, is_last: bool) -> Array:
        """Records the remainders that are known by now, and returns their sums.

        All readings, samples and estimates of the threads that have ended must have been added.
        """
        for counts in self._ended:
            self._families[counts.family].claims.append(self._claim_of(counts))
            del self._accounts[counts.thread]
        self._store.start_stacks.clear()
        for thread in self._accounts.keys() - self._store.processes.threads.keys():
            del self._accounts[thread]
        sums = np.zeros(len(self._columns), np.int64)
        for number, total in self._totals.items():
            family = self._families[number]
            claims = family.claims
            family.claims = [] if is_last else [c for c in claims if c.counts.time > total.time]
            if due := [each for each in claims if is_last or each.counts.time <= total.time]:
                remainders = self._settle(family, total, due)
                self._record(due, remainders)
                sums += remainders.sum(axis=0)
        self._ended, self._totals = [], {}
        return sums
