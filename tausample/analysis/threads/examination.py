"""The teams of each examined process, and the job's losses that follow from theirs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tausample.analysis.threads import locks, pools, region_teams
from tausample.analysis.threads.census import Census
from tausample.analysis.threads.process import Process
from tausample.analysis.threads.team import Team

D = TypeVar("D")
_MOST_LOSSES = 3  # of one kind
# A process has a part in a loss if it loses this share of what the worst one does.
_LEAST_PART = 0.25


class Teams:
    """The teams of one process, and its waits for locks."""

    def __init__(self, process: Process) -> None:
        self.process, self.lock_waits = process, locks.of_process(process)
        self.of_regions = region_teams.of_process(process, self.lock_waits)
        self.pool = pools.of_process(process, self.lock_waits)

    @property
    def every(self) -> list[Team]:
        return self.of_regions + ([self.pool.team] if self.pool else [])


@dataclass(frozen=True, kw_only=True)
class Loss(Generic[D]):
    """A loss of the whole job."""

    seconds: float  # of wall time, which a cure could save
    ranks: tuple[int, ...]
    details: D  # of the process that loses most


@dataclass(frozen=True)
class Examination:
    """The teams of each examined process."""

    census: Census
    teams: list[Teams]

    def losses(self, find: Callable[[Teams], Iterable[tuple[Hashable, float, D]]]) -> list[Loss[D]]:
        """Returns the job's largest losses of one kind.

        `find` yields a process's own: a key for the code, the nanoseconds to gain, and details.
        """
        gains: defaultdict[Hashable, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        worst: dict[Hashable, tuple[float, D]] = {}
        for teams in self.teams:
            for key, gain, details in find(teams):
                if gain > 0:
                    gains[key][teams.process.number] += gain
                    if key not in worst or gain > worst[key][0]:
                        worst[key] = gain, details
        found = []
        for key in sorted(gains, key=lambda key: -sum(gains[key].values()))[: 2 * _MOST_LOSSES]:
            least = _LEAST_PART * max(gains[key].values())
            ranks = self.census.ranks_of([n for n, gain in gains[key].items() if gain >= least])
            seconds = self.census.seconds_saved(gains[key])
            found.append(Loss(seconds=seconds, ranks=ranks, details=worst[key][1]))
        return sorted(found, key=lambda loss: -loss.seconds)[:_MOST_LOSSES]
