"""What comparisons need of one run. It is small, so that many runs fit in memory."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tausample import heap_events, tables
from tausample.errors import TausampleError
from tausample.profile import coarsen, communication, functions, idle, views
from tausample.profile.comparing.setup import SetUp, setup_of
from tausample.profile.derived import TIME
from tausample.profile.measurements import Measurements
from tausample.profile.tree import ROOT, SAMPLE, TIMER, WAITS

WHOLE_HEAP = "[heap]"
_NOT_SAMPLED = "[not sampled]"


@dataclass(frozen=True)
class Run:
    """Amounts are seconds or counts."""

    name: str
    ranks: int
    threads: int  # the busy ones in a typical rank
    total: float  # the time of the longest thread, or the count of the mean rank
    total_step: float  # what one sample adds to it; 0 if it was timed
    rank_total: float  # the sum over the mean rank's busy threads
    rows: pd.DataFrame  # of `functions.by_function`
    step: (
        float  # what one sample adds to a row; 0 unless samples were taken at steps of this metric
    )
    has_samples: bool
    has_waits: bool
    sampled_shares: dict[str, float]  # parts of the time that add up to 1; empty with no samples
    memory: dict[str, tuple[float, float]]  # by class: bytes that a rank allocates, and the peak
    setup: SetUp


def _column(data: Measurements, name: str, metric: str) -> str | None:
    columns = {m.name: column for m, column in zip(data.metrics, data.metric_columns, strict=True)}
    if metric != TIME and metric not in columns:
        raise TausampleError(
            f"{name} has no metric {metric}.", f"It has {', '.join([TIME, *columns])}."
        )
    return columns.get(metric)


def _busy_threads(data: Measurements, idle_threads: list[int]) -> int:
    has_time = np.bincount(data.rows["thread"], data.rows["exclusive"] != 0) > 0
    busy = np.setdiff1d(np.flatnonzero(has_time), idle_threads)
    counts = np.unique(idle.owners(data)[busy], return_counts=True)[1]
    return round(float(np.median(counts))) if len(counts) else 1


def _sampled_shares(data: Measurements) -> dict[str, float]:
    """An MPI call counts whole. Elsewhere, samples and waits share out the time."""
    tree, own = data.tree, data.by_thread()
    times = np.bincount(own["node"], own["exclusive"], len(tree))
    if not (data.has_clock_samples and (times * tree.is_kind(SAMPLE)).any()):
        return {}
    parts: dict[str, float] = defaultdict(float)
    heads = [ROOT]  # for each node, the call or cause of waiting that it lies in, if any
    for node, parent, site in tree.below_root():
        is_head = communication.is_call(site) or site.group == "cause"
        heads.append(heads[parent] or node * is_head)
        head = tree.sites[heads[node] or node]
        if times[node] and (site.kind == TIMER) == communication.is_call(head):
            parts[functions.lasting_name(head)] += times[node]
    if (rest := times[tree.is_kind(TIMER)].sum() - sum(parts.values())) > 0:
        parts[_NOT_SAMPLED] = rest
    return {name: time / sum(parts.values()) for name, time in parts.items()}


def _memory(data: Measurements, ranks: int) -> dict[str, tuple[float, float]]:
    allocated: Counter[str] = Counter()
    peaks: dict[str, float] = {}
    events = data.events
    sums, highest = (np.zeros(len(data.event_names)) for _ in range(2))
    np.add.at(sums, events["event"], events["sum"])
    np.maximum.at(highest, events["event"], events["max"])
    for event in np.unique(events["event"]).tolist():
        text = data.event_names[event].text
        if text.startswith(heap_events.CLASS_ALLOCATE):
            allocated[text.removeprefix(heap_events.CLASS_ALLOCATE)] += sums[event]
        elif text.startswith(heap_events.CLASS_LIVE):
            peaks[text.removeprefix(heap_events.CLASS_LIVE)] = highest[event]
        elif text == heap_events.ALLOCATE:
            allocated[WHOLE_HEAP] += sums[event]
        elif text == heap_events.IN_USE:
            peaks[WHOLE_HEAP] = highest[event] * heap_events.KILOBYTE
    return {name: (size / ranks, peaks.get(name, np.nan)) for name, size in allocated.items()}


def run_of(data: Measurements, name: str, metric: str = TIME) -> Run:
    data = coarsen.with_held_as_cause(data)
    column, summary = _column(data, name, metric), views.Summary(data)
    rows, ranks = functions.by_function(summary, column), summary.rank_count
    kinds = rows.index.get_level_values("kind")
    samples, rank_total = rows[kinds == SAMPLE].sum(), rows["amount"][kinds == TIMER].sum()
    # Any other metric comes in lumps of unknown size, and its noise cannot be told.
    is_even = metric == data.sampled_on if column else data.has_clock_samples
    step = samples["amount"] / samples["calls"] / ranks if samples["calls"] and is_even else 0.0

    own = data.by_thread()
    totals = data.tree.totals(tables.take(own, data.tree.is_kind(TIMER)[own["node"]]))
    total = rank_total if column else totals["inclusive"].max(initial=0) / 1e9
    if not total > 0:
        others = ", ".join(each.name for each in data.metrics if each.name != metric)
        raise TausampleError(
            f"{name} has no {'time' if metric == TIME else metric} in this selection.",
            f"Compare another metric: {others}." * bool(others),
        )
    # Under a sampled function, timers hold just what was sampled and waited.
    amounts = own[column or "exclusive"]
    timed, inside = (
        amounts[data.tree.is_kind(*each)[own["node"]]].sum() for each in ([TIMER], [SAMPLE, *WAITS])
    )
    total_step = step * (1 if column else ranks) * (timed == inside)

    without_workers = idle.without_idle_workers(data)[0]
    threads = _busy_threads(without_workers, idle.without_waiting(without_workers)[1])
    return Run(
        *(name, ranks, threads, float(total), float(total_step), float(rank_total), rows, step),
        has_samples=bool(samples["amount"]),
        has_waits=data.has_waits,
        sampled_shares={} if column else _sampled_shares(summary.data),
        memory=_memory(data, ranks),
        setup=setup_of(summary, threads),
    )
