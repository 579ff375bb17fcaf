"""Keeps the account of the job's preempted time, and of what caused it."""

from collections import Counter
from collections.abc import Mapping

from tausample.catalog.contention import RivalKind
from tausample.recording import schema
from tausample.sampler.sources.contention.others import Key

_MOST_NAMED, _MOST_KEPT = 6, 200


class Ledger:
    """The preempted time so far. No rival is charged more than the job has waited meanwhile."""

    def __init__(self) -> None:
        self._preempted = self._examined = self._unexamined = self._collector = 0
        self._open = 0  # the time since the last look that the collector does not explain
        self._rivals: Counter[Key] = Counter()

    def add_slice(self, *, preempted: int, collector: int) -> None:
        """Adds a slice's preempted time, and the collector's CPU time on the same CPUs."""
        preempted = max(preempted, 0)
        by_collector = min(collector, preempted)
        self._preempted += preempted
        self._collector += by_collector
        self._open += preempted - by_collector

    def add_first_look(self) -> None:
        """Closes the time before the first look, which has nothing to compare its readings with."""
        self._unexamined, self._open = self._open, 0

    def add_look(self, *, throttled: int, others: Mapping[Key, int]) -> None:
        """Closes the time since the last look. What a quota explains is no fault of others."""
        waited, self._open = self._open, 0
        self._examined += waited
        self._rivals[RivalKind.QUOTA, None] += min(throttled, waited)
        scale = min(max(waited - throttled, 0) / max(sum(others.values()), 1), 1)
        self._rivals.update({key: round(time * scale) for key, time in others.items()})
        self._rivals = self._largest(_MOST_KEPT)

    def _largest(self, most_named: int) -> Counter[Key]:
        """Returns the rivals, with all but the largest summed by kind."""
        found: Counter[Key] = Counter()
        for place, ((kind, name), time) in enumerate((+self._rivals).most_common()):
            found[kind, name if place < most_named else None] += time
        return found

    def as_record(self) -> schema.Contention:
        rivals = self._largest(_MOST_NAMED) + Counter(
            {(RivalKind.COLLECTOR, None): self._collector}
        )
        return schema.Contention(
            preempted=self._preempted,
            examined=self._examined,
            unexamined=self._unexamined + self._open,
            rivals=[schema.Rival(kind, name, time) for (kind, name), time in rivals.most_common()],
        )
