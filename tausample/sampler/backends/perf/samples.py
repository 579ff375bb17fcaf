"""Turns the reader's rows into a batch's samples, with no Python call for each."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tausample.backend import records
from tausample.backend.records import PerfSampleKind, SampleKind
from tausample.backend.request import Request
from tausample.columns.tables import Array
from tausample.sampler.backends.perf import fault_costs
from tausample.sampler.backends.perf.reader import MOST_ROLES, Unwalked
from tausample.sampler.backends.perf.roles import Purpose, Role
from tausample.sampler.backends.perf.threads import PerfThread

_KINDS = {Purpose.FAULTS: PerfSampleKind.FAULTS, Purpose.COUNTER: PerfSampleKind.COUNTED}
_RUNNING, _FAULTS = SampleKind.RUNNING.value, PerfSampleKind.FAULTS.value
_COUNTED = PerfSampleKind.COUNTED.value
_UNUSABLE, _SKIPPED, _COPIED = (each.value for each in Unwalked)
_MULTIPLEXING_INTERVAL = 1_000_000_000


def _receivers_of_skipped(rows: Array, owners: Array) -> tuple[Array, Array]:
    """Returns the skipped rows that another can stand for, and that other row for each.

    That is the next copied sample of the same thread and role, or else the last one.
    """
    keys = owners.astype(np.int64) * MOST_ROLES + rows["role"]
    skipped, copied = (np.flatnonzero(rows["end"] == end) for end in (_SKIPPED, _COPIED))
    if not len(copied):
        return skipped[:0], skipped[:0]
    places = keys * len(rows) + np.arange(len(rows))  # these sort by key, and then by time
    copied = copied[np.argsort(places[copied])]
    after = places[copied].searchsorted(places[skipped]).clip(max=len(copied) - 1)
    is_own = keys[copied[after]] == keys[skipped]
    receivers = np.where(is_own, copied[after], copied[(after - 1).clip(min=0)])
    has_receiver = keys[receivers] == keys[skipped]
    return skipped[has_receiver], receivers[has_receiver]


class SampleMaker:
    """Gives samples their threads and weights, and counts them into `counts`."""

    def __init__(self, request: Request, roles: Sequence[Role], counts: Counter[str]) -> None:
        self._request, self._roles, self._counts = request, roles, counts
        self._dtype = records.perf_sample_with(len(request.counters))
        self.no_samples = np.zeros(0, self._dtype)
        self._scales: dict[tuple[object, Role], float] = {}  # by set of events and role
        self._scaled_at = 0

    def make(self, rows: Array, owners: Array, threads: Sequence[PerfThread]) -> tuple[Array, int]:
        """Returns the samples in time order, and how many of the clock's are of no known thread.

        `owners` has each row's index in `threads`, or -1.
        """
        order = np.argsort(rows["time"], kind="stable")
        rows, owners = rows.take(order), owners[order]
        of_roles = [
            (_KINDS.get(role.purpose, _RUNNING), role.period, role.periods, role.column)
            for role in self._roles
        ]
        kinds, amounts, periods, columns = np.array(of_roles, np.int64).T[:, rows["role"]]
        amounts = np.where(amounts == 0, rows["amount"].astype(np.int64), amounts)
        is_running = kinds == _RUNNING
        is_kept = (owners >= 0) & (rows["end"] != _UNUSABLE) & (rows["end"] != _SKIPPED)
        is_accounted = is_kept.copy()
        if (rows["end"] == _SKIPPED).any():
            skipped, receivers = _receivers_of_skipped(rows, owners)
            np.add.at(amounts, receivers, amounts[skipped])
            is_accounted[skipped] = is_kept[receivers]
        self._count(is_running, is_kept, is_accounted, periods)
        self._account(rows, owners, threads, np.where(is_running & is_accounted, periods, 0))

        samples = np.zeros(len(rows), self._dtype)
        for name in ("time", "callers", "leaf", "end", "stack_need"):
            samples[name] = rows[name]
        samples["thread"] = np.array([*(each.id for each in threads), 0])[owners]
        samples["kind"], samples["generation"] = kinds, records.EXACT_GENERATION
        if source := self._request.source:  # such samples stand for no time
            column = self._request.counters.index(source)
            samples["counts"][is_running, column] = amounts[is_running]
        else:
            samples["weight"] = np.where(is_running, amounts, 0)
        if len(faults := np.flatnonzero(kinds == _FAULTS)):
            longest = fault_costs.longest_times(rows["amount"][faults])
            samples["weight"][faults] = amounts[faults] * longest
        if len(counted := np.flatnonzero((kinds == _COUNTED) & is_kept)):
            scales = self._multiplexing(rows[counted], owners[counted], threads)
            samples["counts"][counted, columns[counted]] = np.rint(amounts[counted] * scales)
        lost = int(periods[is_running & ~is_accounted].sum())
        return samples if is_kept.all() else samples[is_kept], lost

    def _count(
        self, is_running: Array, is_kept: Array, is_accounted: Array, periods: Array
    ) -> None:
        seen = int(periods[is_running & is_accounted].sum())
        self._counts["samples_seen"] += seen
        if skipped := seen - int(np.count_nonzero(is_running & is_kept)):
            self._counts["samples_skipped"] += skipped

    def _account(
        self, rows: Array, owners: Array, threads: Sequence[PerfThread], periods: Array
    ) -> None:
        """Tells each thread how many periods its samples stand for, and where they were taken."""
        is_known = owners >= 0
        owners, cpus = owners[is_known], rows["cpu"][is_known]
        sums = np.bincount(owners, periods[is_known]).astype(np.int64)
        for owner in np.flatnonzero(sums).tolist():
            threads[owner].periods_accounted += int(sums[owner])
            threads[owner].last_active = int(rows["time"][-1])
        for place in np.unique(owners.astype(np.int64) << 32 | cpus).tolist():
            threads[place >> 32].cpus.add(place & 0xFFFFFFFF)

    def _multiplexing(self, rows: Array, owners: Array, threads: Sequence[PerfThread]) -> Array:
        """Returns the factor for each sample of a counter, by the share that it lately ran."""
        if not any(role.is_multiplexed for role in self._roles):
            return np.ones(len(rows))
        if (now := int(rows["time"][-1])) - self._scaled_at > _MULTIPLEXING_INTERVAL:
            self._scales, self._scaled_at = {}, now
        keys, group = np.unique(owners * MOST_ROLES + rows["role"], return_inverse=True)
        factors = []
        for key in keys.tolist():
            events, role = threads[key // MOST_ROLES].event_set, self._roles[key % MOST_ROLES]
            if events and role.is_multiplexed and (events, role) not in self._scales:
                self._scales[events, role] = events.multiplexing(role)
            factors.append(self._scales.get((events, role), 1.0))
        scales: Array = np.array(factors)[group]
        return scales
