"""The flat view's table of events."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tausample import heap_events, moments, tables
from tausample.exporters.names import event_name
from tausample.exporters.text import Layout, fitted, plain_table
from tausample.profile import events
from tausample.profile.measurements import Measurements

_HEADINGS = ("Count", "Min", "Max", "Mean", "Std. Dev.")


def _number(value: float) -> str:
    return f"{value:.0f}" if value == round(value) and abs(value) < 1e12 else f"{value:.6g}"


def events_table(data: Measurements, layout: Layout) -> Iterator[str]:
    """Over all the selected threads and ranks together."""
    of_heap = (*heap_events.WITH_STACKS, *heap_events.IN_KILOBYTES)
    is_of_heap = np.array([name.text in of_heap for name in data.event_names], bool)
    if (left_out := is_of_heap[data.events["event"]]).any():
        yield from ("", fitted("For the heap, see --view memory.", layout.width))
    totals = events.totals(replace(data, events=tables.take(data.events, ~left_out)), False)
    names = [
        event_name(data, event, node, whole_paths=False)
        for event, node in zip(totals["event"].tolist(), totals["node"].tolist(), strict=True)
    ]
    values = zip(*(column.tolist() for column in moments.described(totals).values()), strict=True)
    rows = sorted(zip(names, ([*map(_number, each)] for each in values), strict=True))
    if rows:
        yield from ("", "Events, over all these threads")
        shown = [(cells, name) for name, cells in rows]
        yield from plain_table(_HEADINGS, "Name", shown, layout.width, layout.limit)
