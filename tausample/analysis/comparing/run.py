"""What comparisons need of one run. It is small, so that many runs fit in memory."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tausample.analysis import code_kinds, functions, idle, rank_means
from tausample.analysis.comparing.setup import SetUp, setup_of
from tausample.analysis.efficiency import Efficiency
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.diagnosis import Diagnosis, diagnose
from tausample.analysis.function_table import by_function
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.errors import TausampleError
from tausample.profile import coarsen, topics
from tausample.profile.derived import TIME
from tausample.profile.measurements import Measurements
from tausample.profile.tree import ROOT, SAMPLE, TIMER, WAITS

_NOT_SAMPLED = "[not sampled]"


@dataclass(frozen=True, kw_only=True)
class Run:
    """The figures of one run that comparisons use. Amounts are seconds or counts."""

    name: str
    ranks: int
    threads: int  # the busy ones in a typical rank
    total: float  # the time of the longest thread, or the count of the mean rank
    total_step: float  # what one sample adds to it; 0 if it was timed
    rank_total: float  # the sum over the mean rank's busy threads
    rows: pd.DataFrame  # of `by_function`
    # What one sample adds to a row; 0 unless samples were taken at even steps of this metric.
    step: float
    has_samples: bool
    has_waits: bool
    sampled_shares: dict[str, float]  # parts of the time that add up to 1; empty with no samples
    memory: dict[str, tuple[float, float]]  # by class: bytes that a rank allocates, and the peak
    setup: SetUp
    diagnosis: Diagnosis
    efficiency: Efficiency | None


def _column(data: Measurements, name: str, metric: str) -> str | None:
    """Returns the column of a metric, or None for TIME. `name` is the run's, for the error."""
    columns = {m.name: column for m, column in zip(data.metrics, data.metric_columns, strict=True)}
    if metric != TIME and metric not in columns:
        raise TausampleError(
            f"{name} has no metric {metric}.", f"It has {', '.join([TIME, *columns])}."
        )
    return columns.get(metric)


def _busy_threads(data: Measurements, idle_threads: list[int]) -> int:
    has_time = np.bincount(data.rows["thread"], data.rows["exclusive"] != 0) > 0
    busy = np.setdiff1d(np.flatnonzero(has_time), idle_threads)
    counts = np.unique(data.owners()[busy], return_counts=True)[1]
    return round(float(np.median(counts))) if len(counts) else 1


def _sampled_shares(data: Measurements) -> dict[str, float]:
    """Returns the share of the time that each function, MPI call and cause of waiting took.

    An MPI call counts whole. Elsewhere, samples and waits share out the time.
    """
    tree, own = data.tree, data.by_thread()
    times = np.bincount(own["node"], own["exclusive"], len(tree))
    if not (data.has_clock_samples and (times * tree.is_kind(SAMPLE)).any()):
        return {}
    parts: dict[str, float] = defaultdict(float)
    heads = [ROOT]  # for each node, the call or cause of waiting that it lies in, if any
    for node, parent, site in tree.below_root():
        is_head = code_kinds.is_mpi_call(site) or site.group == Group.CAUSE
        heads.append(heads[parent] or (node if is_head else ROOT))
        head = tree.sites[heads[node] or node]
        if times[node] and (site.kind == TIMER) == code_kinds.is_mpi_call(head):
            parts[functions.lasting_name(head)] += times[node]
    if (rest := times[tree.is_kind(TIMER)].sum() - sum(parts.values())) > 0:
        parts[_NOT_SAMPLED] = rest
    return {name: time / sum(parts.values()) for name, time in parts.items()}


def _memory(data: Measurements, ranks: int) -> dict[str, tuple[float, float]]:
    return {
        name: (use.allocated / ranks, use.peak)
        for topic in topics.every_topic()
        for name, use in topic.memory_use(data).items()
    }


def _without_tracebacks(found: Diagnosis) -> Diagnosis:
    """A traceback would keep the whole profile in memory."""
    failures = {code: error.with_traceback(None) for code, error in found.failures.items()}
    return found._replace(failures=failures)


def run_of(data: Measurements, name: str, metric: str = TIME) -> Run:
    """Returns what comparisons need of a profile, for one metric."""
    case, data = Case(data), coarsen.with_held_as_cause(data)
    column, summary = _column(data, name, metric), rank_means.Summary(data)
    rows, ranks = by_function(summary, column), summary.rank_count
    kinds = rows.index.get_level_values("kind")
    samples, rank_total = rows[kinds == SAMPLE].sum(), rows["amount"][kinds == TIMER].sum()
    sampled = rows["amount"][(kinds == SAMPLE) & (rows["calls"] > 0)].sum()  # without estimates
    # Any other metric comes in lumps of unknown size, and its noise cannot be told.
    is_even = metric == data.sampled_on if column else data.has_clock_samples
    step = sampled / samples["calls"] / ranks if samples["calls"] and is_even else 0.0

    own = data.by_thread()
    totals = data.tree.totals(tables.take(own, data.tree.is_kind(TIMER)[own["node"]]))
    total = rank_total if column else totals["inclusive"].max(initial=0) / 1e9
    if not total > 0:
        others = ", ".join(each.name for each in data.metrics if each.name != metric)
        raise TausampleError(
            f"{name} has no {'time' if metric == TIME else metric} in this selection.",
            f"Compare another metric: {others}." if others else "",
        )
    # Under a sampled function, timers hold just what was sampled and waited.
    amounts = own[column or "exclusive"]
    timed, inside = (
        amounts[data.tree.is_kind(*each)[own["node"]]].sum() for each in ([TIMER], [SAMPLE, *WAITS])
    )
    total_step = step * (1 if column else ranks) if timed == inside else 0.0

    without_workers = idle.without_idle_workers(data)[0]
    threads = _busy_threads(without_workers, idle.without_waiting(without_workers)[1])
    return Run(
        name=name,
        ranks=ranks,
        threads=threads,
        total=float(total),
        total_step=float(total_step),
        rank_total=float(rank_total),
        rows=rows,
        step=step,
        has_samples=bool(samples["amount"]),
        has_waits=data.has_waits,
        sampled_shares={} if column else _sampled_shares(summary.data),
        memory=_memory(data, ranks),
        setup=setup_of(summary, threads),
        diagnosis=_without_tracebacks(diagnose(case)),
        efficiency=case.efficiency,
    )
