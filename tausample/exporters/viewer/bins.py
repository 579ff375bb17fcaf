"""One time axis for the page. Each collector has slices of its own, which may overlap."""

from dataclasses import replace

import numpy as np

from tausample.columns.tables import Table
from tausample.profile.measurements import Measurements

_MOST_BINS = 200


def on_one_axis(data: Measurements, most: int = _MOST_BINS) -> Measurements:
    """Returns the profile with at most `most` slices, which do not overlap.

    A recorded slice goes into the bin that holds its middle, as with --from and --to.
    """
    is_used = np.zeros(len(data.slices), bool)
    is_used[data.rows["slice"]] = is_used[data.events["slice"]] = True
    spans = np.unique(data.slices[is_used], axis=0)
    if len(spans) > most or (spans[1:, 0] < spans[:-1, 1]).any():
        start, end, longest = spans.min(), spans.max(), np.diff(spans).max()
        count = int(np.clip(round((end - start) / max(longest, 1)), 1, most))
        edges = np.linspace(start, end, count + 1).astype(np.int64)
        spans = np.column_stack([edges[:-1], edges[1:]])
    bins = np.maximum(spans[:, 0].searchsorted(data.slices.mean(axis=1), "right") - 1, 0)

    def moved(table: Table) -> Table:
        return table | {"slice": bins[table["slice"]]}

    return replace(data, slices=spans, rows=moved(data.rows), events=moved(data.events))
