"""The flat view's table of events."""

from collections.abc import Iterator

from tausample import moments
from tausample.exporters.names import event_name
from tausample.exporters.text import Layout, fitted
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
    if not rows:
        return
    shown = [("Name", list(_HEADINGS)), *rows[: layout.limit]]
    widths = [max(len(cells[column]) for _, cells in shown) for column in range(len(_HEADINGS))]
    lines = [" ".join([*map(str.rjust, cells, widths), name]) for name, cells in shown]
    yield from ("", "Events")
    lines.insert(1, "-" * (layout.width or len(lines[0]) + 32))
    if hidden := len(rows) + 1 - len(shown):
        lines.append(f"... and {hidden:,} more; --limit 0 shows all.")
    yield from (fitted(line, layout.width) for line in lines)
