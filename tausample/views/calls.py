"""The calls view: one plain call tree, from `main` and from each thread's start routine."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tausample.analysis import pruning
from tausample.analysis.calls import tree as call_tree
from tausample.analysis.calls.tree import BLOCKED_TIME, FIRST_METRIC, PREEMPTED_TIME, WALL, CallTree
from tausample.exporters import units
from tausample.exporters.names import THROTTLED, binary_tags, plain_name
from tausample.exporters.sections import Column, Expendable, Row, Section, Text, Value
from tausample.profile import coarsen
from tausample.profile.tree import ROOT
from tausample.views.request import Request
from tausample.views.site_tables import threshold_note

_EXPENDABLE = [Expendable("Total", 48), Expendable("Own", 36)]


def _show_calls(value: tuple[float, bool]) -> str:
    count, is_estimate = value
    text = f"{count:,.0f}" if count >= 10 or round(count, 6).is_integer() else f"{count:.1f}"
    return f"~{text}" if is_estimate else text


_CALLS = units.Unit("count", _show_calls)


def _entries(calls: CallTree, row: int, request: Request) -> Iterator[tuple[Column, Value]]:
    amounts, data = np.maximum(calls.amounts[row], 0).tolist(), request.data
    whole = request.summary.total
    yield Column("%Time", units.SHARE), amounts[WALL] / whole if whole else None
    yield Column("Total", units.MILLISECONDS, "msec"), amounts[WALL]
    yield Column("Own", units.MILLISECONDS, "msec"), max(round(calls.own_time[row]), 0)
    if data.has_waits:
        blocked, preempted = amounts[BLOCKED_TIME], amounts[PREEMPTED_TIME]
        running = max(round(amounts[WALL] - blocked - preempted), 0)
        yield Column("Running", units.MILLISECONDS, "msec"), running
        yield Column("Blocked", units.MILLISECONDS, "msec"), blocked
        yield Column("Preempted", units.MILLISECONDS, "msec"), preempted
    for metric, count in zip(data.metrics, amounts[FIRST_METRIC:], strict=True):
        yield Column(metric.name, units.COUNT, "~incl." if metric.is_estimate else "incl."), count
    count = float(calls.calls[row])
    yield Column("Calls", _CALLS), None if math.isnan(count) else (count, calls.is_divided[row])


def _chosen(calls: CallTree, request: Request) -> pruning.Pruned:
    """Returns the rows that have enough of the time or of a metric, and the hottest in any case."""
    measured = calls.amounts[:, [WALL, *range(FIRST_METRIC, calls.amounts.shape[1])]]
    shares = (measured / np.where(measured[ROOT] > 0, measured[ROOT], np.inf)).max(axis=1)
    is_used = (shares > 0) | (np.nan_to_num(calls.calls) > 0)
    wanted = np.flatnonzero(is_used & (shares >= request.least_share))
    ends = wanted[np.argsort(-shares[wanted], kind="stable")].tolist()
    hottest = [int(calls.own_time.argmax())] if calls.own_time.max() > 0 else []
    limit = request.tree_limit and request.tree_limit + 1  # the root is not shown
    return pruning.pruned(calls.rows.parents, hottest + ends, limit)


def _depth_first(calls: CallTree, shown: set[int]) -> Iterator[tuple[int, int]]:
    """Yields each row with its depth, the largest of a row's callees first."""
    callees = defaultdict(list)
    for row in sorted(shown - {ROOT}, key=lambda row: (calls.amounts[row, WALL], -row)):
        callees[calls.rows.parents[row]].append(row)
    to_visit = [(row, 0) for row in callees[ROOT]]
    while to_visit:
        row, depth = to_visit.pop()
        yield row, depth
        to_visit += ((each, depth + 1) for each in callees[row])


def sections(request: Request) -> Iterator[Section]:
    unfolded = coarsen.modules_named(request.data.tree, request.unfolded, "--unfold")
    calls = call_tree.build(request.summary, unfolded)
    chosen = _chosen(calls, request)
    if not (rows := list(_depth_first(calls, chosen.nodes))):
        return
    entries = [list(_entries(calls, row, request)) for row, _ in rows]
    labels = [calls.rows.sites[row] for row, _ in rows]
    names = list(map(plain_name, labels))
    tags = binary_tags(names, [label.module for label in labels])
    notes: list[Text] = threshold_note(request)
    if any(calls.is_divided[row] for row, _ in rows):
        notes.append("~: samples have divided this timer's calls and time among its callers.")
    yield Section(
        columns=[column for column, _ in entries[0]],
        name_heading="Function",
        rows=[
            Row(
                [value for _, value in own],
                name,
                "| " * depth,
                tag=tag + (THROTTLED if calls.is_throttled[row] else ""),
            )
            for (row, depth), own, name, tag in zip(rows, entries, names, tags, strict=True)
        ],
        rows_left_out=chosen.left_out,
        notes=notes,
        expendable=_EXPENDABLE,
    )
