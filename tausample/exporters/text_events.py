"""The flat view's table of events."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tausample import heap_events, io_events, message_names, moments, tables
from tausample.exporters.names import event_name
from tausample.exporters.text import Layout, fitted, plain_table
from tausample.profile import events
from tausample.profile.measurements import Measurements

_HEADINGS = ("Count", "Min", "Max", "Mean", "Std. Dev.")
_OF_HEAP = (*heap_events.WITH_STACKS, *heap_events.IN_KILOBYTES)
_WITH_OWN_VIEWS: dict[str, Callable[[str], bool]] = {
    "For the heap, see --view memory.": _OF_HEAP.__contains__,
    "For messages by peer, see --view matrix and --view mpi.": message_names.is_by_peer,
    "For I/O by file, see --view io.": lambda name: bool((e := io_events.parse(name)) and e.file),
}


def _number(value: float) -> str:
    return f"{value:.0f}" if value == round(value) and abs(value) < 1e12 else f"{value:.6g}"


def events_table(data: Measurements, layout: Layout) -> Iterator[str]:
    """Over all the selected threads and ranks together."""
    left_out = np.zeros(tables.length(data.events), bool)
    for hint, has_own_view in _WITH_OWN_VIEWS.items():
        chosen = np.array([has_own_view(name.text) for name in data.event_names], bool)
        if chosen[data.events["event"]].any():
            left_out |= chosen[data.events["event"]]
            yield from ("", fitted(hint, layout.width))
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
