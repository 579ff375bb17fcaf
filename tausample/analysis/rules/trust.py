"""Judges how far a run's figures can be trusted. Each function makes one check."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tausample.analysis.rules.hot_spots import SampledFunctions
from tausample.analysis.rules.overhead import Overhead
from tausample.analysis.rules.wall_time import WallTime
from tausample.catalog.binaries import GENERATED_CODE
from tausample.text.module_names import plain_name
from tausample.text.printable import counted

# The codes of the checks that other code refers to.
SAMPLE_COUNT, NAMES, CROWDED, PAUSED = "sample_count", "names", "crowded", "paused"
STACKS, LOST_SAMPLES, OVERHEAD, HELD = "stacks", "lost_samples", "overhead", "held"
PYTHON_ESTIMATES = "python_estimates"
# Seconds. A shorter wait for the collector is part of any start, and is not mentioned.
LEAST_HELD = 0.1

FEWEST_SAMPLES, ENOUGH_SAMPLES = 5, 1000  # for any share, and for precise ones
TOLERATED_SHARE = 0.05  # of samples with cut stacks or no name, or of time spent in probes
_HELD_SHARE = 0.1  # of wall time
_CROWDED_SHARE = 0.2  # of wall time, preempted
_NAMED_SHARE = 0.1  # of the preempted time
_ON_GENERATED_CODE = "Generated code is named by /tmp/perf-PID.map (Node: --perf-basic-prof)."
_ON_DEBUG_FILES = "With debug files, tausample symbolize adds more."


class Check(NamedTuple):
    """The outcome of one check: whether all is well, and a sentence that says what was found."""

    code: str
    is_good: bool
    text: str


def percent_rounded_down(part: float, whole: float) -> str:
    """Returns a percentage that reads 100.0% only if nothing is missing."""
    return f"{math.floor(1000 * part / whole) / 10:.1f}%"


def margin(count: int) -> str:
    """Returns the margin of error of a share of `count` samples, in percentage points."""
    # The half-width of a binomial's 95% interval is at most 0.98 / sqrt(n).
    return f"{98 / math.sqrt(count):.2g}"


def with_margin(count: int) -> str:
    """Words a count of samples, which must not be 0, with the margin of error of their shares."""
    if count < FEWEST_SAMPLES:
        return f"{counted(count, 'sample')}: too few to rank functions"
    return f"{counted(count, 'sample')}: their shares are good to ±{margin(count)} points"


def of_sample_count(count: int) -> Check:
    """Checks that there are enough samples for their shares to be precise."""
    if not count:
        hint = "tausample run takes them by default, and TAU with tau_exec -ebs."
        text = f"There are no samples, so only timers say where time went. {hint}"
        return Check(SAMPLE_COUNT, is_good=False, text=text)
    text = with_margin(count) + ("." if count < FEWEST_SAMPLES else " (95% sure).")
    return Check(SAMPLE_COUNT, is_good=count >= ENOUGH_SAMPLES, text=text)


def of_names(functions: SampledFunctions) -> Check | None:
    """Checks that the samples lie in functions whose names are known."""
    samples, unnamed = functions.samples, functions.unnamed_samples
    if not samples:
        return None
    share = percent_rounded_down(samples - unnamed, samples)
    text = f"{share} of the samples are in functions with a name."
    is_good = unnamed <= TOLERATED_SHARE * samples
    if not is_good and 2 * functions.unnamed_generated_samples > unnamed:
        text += f" {_ON_GENERATED_CODE}"
    elif not is_good:
        text += f" {_ON_DEBUG_FILES}"
    return Check(NAMES, is_good, text)


def of_own_names(unnamed: Counter[str], samples: int) -> Check | None:
    """Returns a failed check if much of the user's code has no names. `unnamed` is by binary."""
    if unnamed.total() <= TOLERATED_SHARE * samples:
        return None
    ((module, _),) = unnamed.most_common(1)
    text = (
        f"{unnamed.total() / samples:.0%} of the samples are in functions with no name, mostly in "
        f"{plain_name(module)}."
    )
    advice = _ON_GENERATED_CODE if module == GENERATED_CODE else _ON_DEBUG_FILES
    return Check(NAMES, is_good=False, text=f"{text} {advice}")


def of_stacks(*, taken: int, whole: int) -> Check | None:
    """Checks that the samples' stacks reach the root."""
    if not taken:
        return None
    text = f"{percent_rounded_down(whole, taken)} of the stacks reach the root."
    return Check(STACKS, is_good=whole >= (1 - TOLERATED_SHARE) * taken, text=text)


def of_lost_samples(*, taken: int, lost: int) -> Check | None:
    """Checks that no sample was lost."""
    if not taken:
        return None
    text = f"{counted(lost, 'sample') if lost else 'No samples'} lost."
    return Check(LOST_SAMPLES, is_good=not lost, text=text)


def of_overhead(overhead: Overhead | None) -> Check | None:
    """Checks that timers and events took little of the CPU time."""
    if overhead is None or overhead.share is None:
        return None
    amount = f"about {overhead.share:.1%}" if overhead.share >= 0.001 else "under 0.1%"
    text = f"Timers and events cost {amount} of the CPU time."
    return Check(OVERHEAD, is_good=overhead.share <= TOLERATED_SHARE, text=text)


def of_held_time(seconds: float, wall_time: WallTime | None) -> Check | None:
    """Checks that threads did not wait long for the collector to attach their probes."""
    if seconds < LEAST_HELD:
        return None
    text = f"Threads waited {seconds:.1f} s in all for tausample's set-up, which counts as blocked."
    whole = wall_time.seconds if wall_time else 0
    return Check(HELD, is_good=seconds <= _HELD_SHARE * whole, text=text)


def of_crowding(wall_time: WallTime | None) -> Check | None:
    """Returns a failed check if threads waited for a CPU for much of their time."""
    share = wall_time.shares.get("preempted", 0) if wall_time else 0
    if share <= _CROWDED_SHARE:
        return None
    text = (
        f"The cores were crowded: threads waited for one {share:.0%} of the time. "
        "Timers and imbalance include that."
    )
    return Check(CROWDED, is_good=False, text=text)


def with_rivals(crowding: Check, rivals: Mapping[str, float]) -> Check:
    """Adds to `of_crowding`'s check what took the CPUs. `rivals` has shares, the largest first."""
    named = [f"{share:.0%} by {name}" for name, share in rivals.items() if share >= _NAMED_SHARE]
    if not named:
        return crowding
    return crowding._replace(text=f"{crowding.text} The waiting was caused {', '.join(named)}.")


def of_python_estimates() -> Check:
    """Returns the failed check of a profile whose Python frames were read from outside."""
    text = "Python's lines are estimates, read from outside; the bpf backend's are exact."
    return Check(PYTHON_ESTIMATES, is_good=False, text=text)


def of_pauses(share: float) -> Check | None:
    """Returns a failed check if a share of the run was not recorded."""
    if not share:
        return None
    return Check(PAUSED, is_good=False, text=f"Recording was paused for {share:.1%} of the run.")
