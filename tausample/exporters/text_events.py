"""The flat view's table of events."""

from collections.abc import Iterator

from tausample import moments
from tausample.exporters.names import event_name
from tausample.exporters.text import Layout, plain_table
from tausample.profile import events
from tausample.profile.measurements import Measurements

_HEADINGS = ("Count", "Min", "Max", "Mean", "Std. Dev.")


def _number(value: float) -> str:
    return f"{value:.0f}" if value == round(value) and abs(value) < 1e12 else f"{value:.6g}"


def events_table(data: Measurements, layout: Layout) -> Iterator[str]:
    """Over all the selected threads and ranks together."""
    totals = events.totals(data, by_thread=False)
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
