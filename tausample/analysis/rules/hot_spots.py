"""Ranks functions by the samples that were taken in them."""

import heapq
from collections import Counter
from dataclasses import dataclass, field

from tausample.catalog import estimates
from tausample.catalog.binaries import GENERATED_CODE
from tausample.catalog.estimates import PAGE_FAULTS, UNSAMPLED_KERNEL
from tausample.profile.tree import OPENMP_IDLE, SAMPLE, Site

_MOST = 5
# With fewer samples than this, or less estimated time, a function's share is mostly chance.
_LEAST_SAMPLES = 5
_LEAST_ESTIMATE = 50_000_000


def is_kernel_estimate(site: Site) -> bool:
    """Whether a row may have kernel time that was estimated, and so no samples."""
    name = site.function or ""
    return name == UNSAMPLED_KERNEL or name.startswith(PAGE_FAULTS)


@dataclass(frozen=True, kw_only=True)
class HotSpot:
    """One function and the CPU time in it, without what it calls."""

    function: str | None
    module: str | None
    address: int | None  # where its code starts, if it has no name
    samples: int  # of all ranks
    seconds: float  # of the mean rank
    share: float  # of all sampled time; or of all samples, if a counter drove the sampling


@dataclass
class SampledFunctions:
    """The samples and their nanoseconds, summed by the function that they were taken in."""

    counts: Counter[Site] = field(default_factory=Counter)
    times: Counter[Site] = field(default_factory=Counter)
    samples: int = 0  # in all, with those that `counts` leaves out

    def add(self, leaf: Site, count: int, time: int) -> None:
        """Adds samples at one line. Those of OpenMP's workers between regions join no function."""
        self.samples += count
        if leaf.function != OPENMP_IDLE:
            function = leaf._replace(kind=SAMPLE, file=None, line=0, guessed=False)
            self.counts[function] += count
            self.times[function] += time

    def update(self, other: "SampledFunctions") -> None:
        self.counts.update(other.counts)
        self.times.update(other.times)
        self.samples += other.samples

    @property
    def unnamed_samples(self) -> int:
        return sum(count for site, count in self.counts.items() if site.function is None)

    @property
    def unnamed_generated_samples(self) -> int:
        unnamed = (site for site in self.counts if site.function is None)
        return sum(self.counts[site] for site in unnamed if site.module == GENERATED_CODE)

    def is_significant(self, function: Site) -> bool:
        """Whether enough was seen of a function for its share to be stated."""
        is_estimate = is_kernel_estimate(function) or estimates.is_row(function.function)
        if is_estimate and self.times[function] >= _LEAST_ESTIMATE:
            return True
        return self.counts[function] >= _LEAST_SAMPLES


def hottest(sampled: SampledFunctions, *, rank_count: int, by_count: bool) -> list[HotSpot]:
    """The few functions that cost most, hottest first. `by_count` is for samples on a counter."""
    weights = sampled.counts if by_count else sampled.times
    whole = max(weights.total(), 1)

    def order(site: Site) -> tuple[int, str, str, int]:
        return -weights[site], site.function or "", site.module or "", site.address or 0

    return [
        HotSpot(
            function=site.function,
            module=site.module,
            address=None if site.function else site.address,
            samples=sampled.counts[site],
            seconds=sampled.times[site] / rank_count / 1e9,
            share=weights[site] / whole,
        )
        for site in heapq.nsmallest(_MOST, filter(sampled.is_significant, weights), key=order)
    ]
