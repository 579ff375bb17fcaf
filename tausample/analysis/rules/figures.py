"""The headline figures of a run, which the run summary, reports, the page and pandas all give."""

from dataclasses import dataclass

from tausample.analysis.rules import hot_spots, idle_threads, overhead, trust, wall_time
from tausample.analysis.rules.hot_spots import HotSpot, SampledFunctions
from tausample.analysis.rules.overhead import Overhead
from tausample.analysis.rules.thread_times import ThreadTimes
from tausample.analysis.rules.trust import Check
from tausample.analysis.rules.wall_time import WallTime


@dataclass(frozen=True, kw_only=True)
class Figures:
    """The headline figures of a run, or of the part that is selected."""

    # Seconds from the first collector's start to the last time slice's end, whatever is selected.
    duration: float
    samples: int  # those that were taken: estimated kernel time adds none
    wall_time: WallTime | None  # None if waits were not recorded
    hot_spots: list[HotSpot]
    overhead: Overhead | None  # None if neither samples nor an estimate show any
    trust: list[Check]  # of the figures above


def compute(
    threads: ThreadTimes,
    functions: SampledFunctions,
    *,
    duration: float,
    estimated_overhead: Overhead | None = None,
) -> Figures:
    """Applies every rule. `estimated_overhead` stands in where samples do not show the overhead."""
    rank_count = max(len(set(threads.rank.tolist())), 1)
    by_count = not threads.has_clock_samples
    split = wall_time.split(threads, idle_threads.find(threads))
    cost = (None if by_count else overhead.sampled(functions)) or estimated_overhead
    checks = [
        trust.of_sample_count(functions.samples),
        trust.of_names(functions),
        trust.of_overhead(cost),
        trust.of_crowding(split),
    ]
    return Figures(
        duration=duration,
        samples=functions.samples,
        wall_time=split,
        hot_spots=hot_spots.hottest(functions, rank_count=rank_count, by_count=by_count),
        overhead=cost,
        trust=[check for check in checks if check],
    )
