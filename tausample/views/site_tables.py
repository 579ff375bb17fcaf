"""Tables of timers and sampled frames in the columns of TAU's pprof.

The flat, tree and callers views share them.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from tausample.analysis import rank_means
from tausample.exporters import units
from tausample.exporters.names import binary_tags, marked_name
from tausample.exporters.sections import Amount, Column, Expendable, Row, Section, Text, Value
from tausample.profile.tree import INCLUSIVE
from tausample.views.request import Request

Side = Literal["exclusive", "inclusive"]
# A row of totals, after the guide lines that go before its name.
Indented = tuple[str, rank_means.Row]

_EXPENDABLE = [
    Expendable("Inclusive usec/call", 48),
    Expendable("#Subrs", 48),
    Expendable("Min", 36),
    Expendable("Max", 30),
    Expendable("#Call", 30),
]
_SHORT_SIDES = {"exclusive": "excl.", "inclusive": "incl."}
_THRESHOLD = units.Unit("fraction", "{:.2%}".format)


def _times(
    row: rank_means.Row, summary: rank_means.Summary, side: Side
) -> Iterator[tuple[Column, Value]]:
    yield Column("%Time", units.SHARE), row.inclusive / summary.total if summary.total else None
    yield Column("Exclusive", units.MILLISECONDS, "msec"), row.exclusive
    yield Column("Inclusive", units.MILLISECONDS, "msec"), row.inclusive
    yield Column("#Call", units.MEAN_COUNT), row.calls
    yield Column("#Subrs", units.MEAN_COUNT), row.subcalls
    per_call = row.inclusive / row.calls if row.calls else None
    yield Column("Inclusive", units.WHOLE_MICROSECONDS, "usec/call"), per_call
    if summary.rank_count > 1:
        least, most = row.exclusive_range if side == "exclusive" else row.inclusive_range
        yield Column("Min", units.MILLISECONDS, _SHORT_SIDES[side]), least
        yield Column("Max", units.MILLISECONDS, _SHORT_SIDES[side]), most


def _metrics(row: rank_means.Row, request: Request, side: Side) -> Iterator[tuple[Column, Value]]:
    data = request.summary.data
    for metric, column in zip(data.metrics, data.metric_columns, strict=True):
        mark = "~" if metric.is_estimate else ""
        yield Column(metric.name, units.COUNT, f"{mark}excl."), row.counts[column]
        if side == "inclusive":
            yield Column(metric.name, units.COUNT, f"{mark}incl."), row.counts[INCLUSIVE + column]
    times = {"exclusive": row.exclusive, "inclusive": row.inclusive}
    for each in request.derived:
        value = float(each.of(data.by_metric(row.counts | times, side == "inclusive")))
        yield Column(each.name, units.RATIO, _SHORT_SIDES[side]), value


def table(
    request: Request,
    rows: Sequence[Indented],
    side: Side,
    *,
    title: str = "",
    rows_left_out: int = 0,
    notes: Sequence[Text] = (),
) -> Section:
    """Returns a table of `rows`, which must not be empty.

    `side` says which time the range over ranks and the derived columns are of.
    """
    has_counts = not request.data.metrics or any(any(row.counts.values()) for _, row in rows)
    entries = [
        [*_times(row, request.summary, side), *(_metrics(row, request, side) if has_counts else ())]
        for _, row in rows
    ]
    sites = [row.site for _, row in rows]
    tags = binary_tags(list(map(marked_name, sites)), [site.module for site in sites])
    return Section(
        title=title,
        columns=[column for column, _ in entries[0]],
        rows=[
            Row([value for _, value in own], row.site, indent, tag=tag)
            for own, (indent, row), tag in zip(entries, rows, tags, strict=True)
        ],
        rows_left_out=rows_left_out,
        notes=notes,
        expendable=_EXPENDABLE,
    )


def with_guides(depth_first: Iterable[tuple[int, bool, bool, rank_means.Row]]) -> list[Indented]:
    """Gives each row of `Summary.tree` the guide lines that show its place in the tree.

    Only a node with siblings is indented, so that a long chain of calls stays readable.
    """
    rows: list[Indented] = []
    guides = [""]
    for depth, has_siblings, is_last, row in depth_first:
        del guides[depth + 1 :]
        mark, guide = "", ""
        if has_siblings:
            mark, guide = ("`-", "  ") if is_last else ("|-", "| ")
        rows.append((guides[depth] + mark, row))
        guides.append(guides[depth] + guide)
    return rows


def threshold_note(request: Request) -> list[Text]:
    """Returns the note on the rows that --min-percent hides, if it hides any."""
    least = Amount(request.least_share, _THRESHOLD)
    note: Text = ["Rows under ", least, " are left out; --min-percent 0 shows all."]
    return [note] if request.least_share else []


def paths_table(
    request: Request, rows: Sequence[Indented], rows_left_out: int = 0
) -> Iterator[Section]:
    """Yields the table of a tree's rows, unless there are none."""
    if rows:
        notes = threshold_note(request)
        yield table(request, rows, "inclusive", rows_left_out=rows_left_out, notes=notes)
