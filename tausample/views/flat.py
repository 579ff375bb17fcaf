"""The flat view: a table each of timers, call sites, samples, loops, waits and events."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tausample.analysis import rank_means
from tausample.analysis.code import loops
from tausample.catalog.groups import Group
from tausample.columns import moments, tables
from tausample.exporters import units
from tausample.exporters.names import call_site_name, event_name, function_name
from tausample.exporters.sections import Column, Row, Section
from tausample.profile import events
from tausample.profile.tree import CONTEXT, SAMPLE, TIMER, UNWIND, WAITS, Site
from tausample.views import VIEWS, site_tables
from tausample.views.request import Request

_EVENT_COLUMNS = [
    Column(heading, units.NUMBER) for heading in ("Count", "Min", "Max", "Mean", "Std. Dev.")
]


def _call_site_row(row: rank_means.Row, caller: Site) -> rank_means.Row:
    name = call_site_name(function_name(row.site), caller, whole_paths=False)
    return replace(row, site=Site(TIMER, Group.NOTE, name, module=caller.module))


def _loop_rows(request: Request, rows: list[rank_means.Row]) -> list[rank_means.Row]:
    """Returns the rows of loops with their own times, which the tree has in their lines."""
    found = [row for row in rows if row.site.group == Group.LOOP and row.site.kind not in WAITS]
    if not found:
        return []
    case = request.case
    own = {loop.site: loop.own for loop in loops.times(request.data, case.sampled_places)}
    return [
        replace(row, exclusive=min(own.get(row.site, 0) / case.rank_count, row.inclusive))
        for row in found
    ]


def _rows_by_title(request: Request) -> dict[str, list[rank_means.Row]]:
    summary = request.summary
    rows = summary.flat()
    with_callers = request.order in ("inclusive", "calls")
    frames = (SAMPLE, UNWIND) if with_callers else (SAMPLE,)

    def is_long_wait(row: rank_means.Row) -> bool:
        time = row.inclusive if with_callers or row.site.group == Group.CAUSE else row.exclusive
        return row.site.kind in WAITS and time > request.least_share * summary.total

    return {
        "Timers": [row for row in rows if row.site.kind in (TIMER, CONTEXT)],
        "Call sites": [_call_site_row(*pair) for pair in summary.call_sites()],
        "Samples": [
            row for row in rows if row.site.kind in frames and row.site.group != Group.LOOP
        ],
        "Loops": _loop_rows(request, rows),
        "Waits": list(filter(is_long_wait, rows)),
    }


def _site_tables(request: Request) -> Iterator[Section]:
    for title, rows in _rows_by_title(request).items():
        order = "inclusive" if title == "Waits" and request.order != "calls" else request.order
        rows.sort(key=lambda row: (-getattr(row, order, row.counts.get(order, 0)), -row.inclusive))
        is_by_own_time = title == "Samples" and request.order != "inclusive"
        if shown := rows[: request.limit]:
            yield site_tables.table(
                request,
                [("", row) for row in shown],
                "exclusive" if is_by_own_time else "inclusive",
                title=title,
                rows_left_out=len(rows) - len(shown),
            )


def _events(request: Request) -> Iterator[Section]:
    """Yields the events' statistics, and a hint in place of those that another view shows."""
    data = request.data
    if not tables.length(data.events):
        return
    left_out = np.zeros(tables.length(data.events), bool)
    for module in (view.module for view in VIEWS if view.has_own_events):
        is_shown_there = np.array([module.shows(name.type) for name in data.event_names], bool)
        if (in_rows := is_shown_there[data.events["event"]]).any():
            left_out |= in_rows
            yield Section(title=module.EVENTS_HINT)
    rest = replace(data, events=tables.take(data.events, ~left_out))
    totals = events.totals(rest, by_thread=False)
    names = [
        event_name(data, event, node, whole_paths=False)
        for event, node in zip(totals["event"].tolist(), totals["node"].tolist(), strict=True)
    ]
    values = zip(*(column.tolist() for column in moments.described(totals).values()), strict=True)
    rows = [Row(each, name) for name, each in sorted(zip(names, values, strict=True))]
    title = "Events, over all these threads"
    yield Section(title=title, columns=_EVENT_COLUMNS, rows=rows).limited(request.limit)


def sections(request: Request) -> Iterator[Section]:
    yield from _site_tables(request)
    yield from _events(request)
