"""The time view: the split of wall time and the hot spots, for each span of the run."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from tausample.analysis import split
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.exporters import units
from tausample.exporters.names import function_name
from tausample.exporters.sections import Amount, Column, Row, Section, Text, joined
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE
from tausample.text.cpp_names import in_brief
from tausample.views import wall_time
from tausample.views.request import Request

_MARKS = "#k.!"  # in the bar, for each of split.PARTS
_MOST_SPANS = 20
_HOT_SPOTS_IN_A_SPAN = 3
_COLUMNS = [
    Column("From", units.SECONDS),
    Column("To", units.SECONDS),
    *wall_time.SHARE_COLUMNS,
    Column("", units.bar(_MARKS)),
]


def _used_slices(part: Measurements) -> Array:
    return np.flatnonzero(np.bincount(part.rows["slice"]))


def _sampled_by_span(part: Measurements, spans: Array) -> Table:
    rows = {name: part.rows[name] for name in ("slice", "node", "exclusive")}
    rows = tables.take(rows, part.tree.is_kind(SAMPLE)[rows["node"]])
    return tables.sum_by({"span": spans[rows.pop("slice")]} | rows, ["span", "node"])


def _function_times(data: Measurements, spans: Array) -> dict[int, Counter[str]]:
    """Returns each function's sampled time in each span. `spans` has the span of each slice."""
    sampled = parts.each(data, _sampled_by_span, spans, by_slice=True)
    sums = tables.sum_of_all(sampled, ["span", "node"])
    found: dict[int, Counter[str]] = defaultdict(Counter)
    for span, node, time in zip(*(column.tolist() for column in sums.values()), strict=True):
        found[span][in_brief(function_name(data.tree.sites[node]))] += time
    return found


def _hot_spots(times: Counter[str]) -> Text:
    hottest: list[Text] = [
        [name, " ", Amount(time / times.total(), units.WHOLE_PERCENT)]
        for name, time in times.most_common(_HOT_SPOTS_IN_A_SPAN)
        if time
    ]
    return joined(", ", hottest)


def sections(request: Request) -> Iterator[Section]:
    data = request.summary.data
    used = np.concatenate(list(parts.each(data, _used_slices, by_slice=True)))
    if not len(used):
        return
    edges = data.slices[used]
    start, length = edges.min(), max(edges.max() - edges.min(), 1)
    middles = data.slices.mean(axis=1) - start
    spans = (middles * min(_MOST_SPANS, len(used)) // length).astype(np.int64)
    functions, rows = _function_times(data, spans), []
    for span, times in wall_time.by_key(split.split_along(data, "slice", spans)).items():
        own = edges[spans[used] == span]
        values = [own.min(), own.max(), *wall_time.shares(times), times]
        rows.append(Row(values, _hot_spots(functions[span])))
    legend = ", ".join(f"{mark} {name}" for mark, name in zip(_MARKS, split.PARTS, strict=True))
    yield wall_time.caveats(data)
    yield Section(
        columns=_COLUMNS, name_heading="Hot spots, of the CPU time", rows=rows, notes=[legend]
    )
