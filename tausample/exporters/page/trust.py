"""How far the data can be trusted, in a few lines for the opening summary."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tausample.cpp_names import in_brief
from tausample.printable import counted, listed, printable
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, TIMER

_ENOUGH_SAMPLES = 1000
_TOLERATED = 0.05  # of samples with cut stacks or no name, or of time spent in probes
_CROWDED = 0.2  # of wall time, preempted
_LEAST_HELD = 0.1  # seconds


class Finding(NamedTuple):
    is_good: bool
    text: str


def _share(part: float, whole: float) -> str:
    """Never rounds up to 100%."""
    return f"{math.floor(1000 * part / whole) / 10:.1f}%"


def _of_samples(data: Measurements) -> Iterator[Finding]:
    tree = data.tree
    counts = np.bincount(data.rows["node"], data.rows["calls"], len(tree)) * tree.is_kind(SAMPLE)
    if not (total := int(counts.sum())):
        cure = "tausample run takes them by default, and TAU with tau_exec -ebs."
        yield Finding(False, f"There are no samples, so only timers say where time went. {cure}")
        return
    # The half-width of a binomial's 95% interval is at most 0.98 / sqrt(n).
    margin = f"{98 / math.sqrt(total):.2g}"
    text = f"{counted(total, 'sample')}: their shares are good to ±{margin} points (95% sure)."
    yield Finding(total >= _ENOUGH_SAMPLES, text)
    unnamed = counts[[site.function is None for site in tree.sites]].sum()
    is_good = unnamed <= _TOLERATED * total
    text = f"{_share(total - unnamed, total)} of the samples are in functions with a name."
    yield Finding(
        bool(is_good), text + " With debug files, tausample symbolize adds more." * (not is_good)
    )


def _of_recording(facts: Mapping[str, Any]) -> Iterator[Finding]:
    """These are about all of it, whatever is selected."""
    samples, cpu, waits = facts["samples"], facts["cpu_seconds"], facts["waits"] or {}
    busy = sum(waits.get(f"{state}_seconds", 0) for state in ("running", "blocked", "preempted"))
    if taken := samples["taken"]:
        text = f"{_share(samples['whole'], taken)} of the stacks reach the root."
        yield Finding(samples["whole"] >= (1 - _TOLERATED) * taken, text)
        lost = samples["lost"]
        yield Finding(not lost, f"{counted(lost, 'sample') if lost else 'No samples'} lost.")
    if (cost := facts["probe_seconds"]) and cpu:
        amount = f"about {min(cost / cpu, 1):.1%}" if cost >= cpu / 1000 else "under 0.1%"
        text = f"Timers and events cost {amount} of the CPU time."
        yield Finding(cost <= _TOLERATED * cpu, text)
    if (held := facts["held_seconds"]) >= _LEAST_HELD:
        text = f"Threads waited {held:.1f} s in all for their probes, which counts as blocked."
        yield Finding(held <= _TOLERATED * busy, text)
    if (preempted := waits.get("preempted_seconds", 0)) > _CROWDED * busy and not facts["binding"]:
        yield Finding(
            False,
            f"The cores were crowded: threads waited for one {preempted / busy:.0%} of the time. "
            "Timers and imbalance include that.",
        )
    if share := facts["paused_share"]:
        yield Finding(False, f"Recording was paused for {share:.1%} of the run.")
    yield from (Finding(False, text) for text in (*facts["binding"], *facts["warnings"]))


def findings(data: Measurements, facts: Mapping[str, Any] | None) -> list[Finding]:
    found = [*_of_samples(data), *(_of_recording(facts) if facts else ())]
    if not data.has_waits:
        found.append(Finding(False, "Blocked and preempted time were not recorded."))
    timers = (site for site in data.tree.sites if site.kind == TIMER and site.throttled)
    if throttled := sorted({in_brief(site.function or "") for site in timers}):
        found.append(Finding(False, f"Throttled, so later calls are missing: {listed(throttled)}."))
    if estimates := [metric.name for metric in data.metrics if metric.is_estimate]:
        found.append(Finding(False, f"These counters are estimates: {listed(estimates)}."))
    found += (Finding(False, text) for text in data.warnings)
    distinct = dict.fromkeys(Finding(each.is_good, printable(each.text)) for each in found)
    return sorted(distinct, key=lambda each: each.is_good)
