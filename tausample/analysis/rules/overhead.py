"""Gives one figure for the CPU time that timers, events and probes cost the program."""

from dataclasses import dataclass

from tausample.analysis.rules.hot_spots import SampledFunctions
from tausample.profile.tree import HELD, SAMPLE

# The leaf of the samples that fell in the runtime, or in the kernel's handling of a probe.
_IN_PROBES = HELD._replace(kind=SAMPLE)


@dataclass(frozen=True, kw_only=True)
class Overhead:
    """What measuring cost, summed over threads."""

    seconds: float
    share: float | None  # of the CPU time; None if that is not known
    is_sampled: bool  # otherwise it is an estimate from the number of calls


def sampled(functions: SampledFunctions) -> Overhead | None:
    """The time of the hot spot `[probe overhead]`; None if too few samples fell there."""
    if not functions.is_significant(_IN_PROBES):
        return None
    time = functions.times[_IN_PROBES]
    share = time / max(functions.times.total(), 1)
    return Overhead(seconds=time / 1e9, share=share, is_sampled=True)


def estimated(seconds: float, cpu_seconds: float | None) -> Overhead | None:
    """The stand-in for `sampled`, from the calls times the calibrated cost of one.

    The calibration knows only a warm, repeated call, and so misses costs such as a new timer's.
    """
    if not seconds:
        return None
    share = min(seconds / cpu_seconds, 1) if cpu_seconds else None
    return Overhead(seconds=seconds, share=share, is_sampled=False)
