"""What the page holds of the call tree's values: all of them, or as many as open quickly."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.exporters.viewer import bins, merging
from tausample.profile.measurements import Measurements
from tausample.profile.partial_tree import UNPLACED
from tausample.profile.tree import INCLUSIVE

MOST_ROWS = 2_000_000
MOST_NODES = 50_000


class Values(NamedTuple):
    """The call tree's values as they fit on a page, with notes on what was merged."""

    data: Measurements  # with the page's tree and time axis
    by_thread: Table  # by slice too, unless there is `by_slice`
    by_slice: Table | None  # summed over threads
    notes: list[str]


def _amounts(data: Measurements) -> list[str]:
    return ["exclusive", *data.metric_columns]


def _summed(rows: Table, keys: list[str], data: Measurements) -> Table:
    """Like tables.sum_by, but only for the page's columns, and as floats."""
    groups, examples = tables.groups(rows, keys)
    sums = {name: np.bincount(groups, rows[name]) for name in ("calls", *_amounts(data))}
    return {key: rows[key][examples] for key in keys} | sums


def _with_fewer_nodes(data: Measurements, most: int, notes: list[str]) -> Measurements:
    used = np.count_nonzero(np.bincount(data.rows["node"]))
    if len(data.tree) <= most or not used:
        return data
    own = _summed(data.rows, ["node", "thread"], data)
    tree, moved = merging.Merger(data.tree, own, _amounts(data)).keeping(most)
    if count := np.count_nonzero(moved[np.unique(own["node"])] >= len(data.tree)):
        notes.append(f"The {count:,} smallest call paths are merged into {merging.OTHER_PATHS}.")
    return replace(data, tree=tree, rows=data.rows | {"node": moved[data.rows["node"]]})


def _for_each_thread(
    data: Measurements, own: Table, most: int, notes: list[str]
) -> tuple[Measurements, Table]:
    """Merges paths until `own`, the totals by node and thread, has at most `most` rows."""
    if tables.length(own) <= most:
        return data, own
    merger, fewer = merging.Merger(data.tree, own, _amounts(data)), own
    tree, count = data.tree, len(data.tree)
    while tables.length(fewer) > most and count > 1:
        count = max(int(count * min(most / tables.length(fewer), 0.85)), 1)
        tree, moved = merger.keeping(count)
        fewer = _summed(own | {"node": moved[own["node"]]}, ["node", "thread"], data)
    notes.append(
        f"Single ranks and threads have the hottest functions and the {count:,} largest of "
        f"{len(data.tree):,} call paths; the rest is merged. Means over all ranks are whole. "
        "≈ marks a figure that lacks some small paths."
    )
    return replace(data, tree=tree), fewer


def _rounded(values: Array) -> Array:
    """Rounds to 16 significant bits, which leaves a byte of each value to compress away."""
    fractions, exponents = np.frexp(np.maximum(values, 0))
    return np.asarray(np.ldexp(np.rint(fractions * 2**16), exponents - 16), np.float32)


def fitted(data: Measurements, most_rows: int, most_nodes: int) -> Values:
    """Returns the values, merged as far as the limits on rows and nodes require."""
    notes: list[str] = []
    data = _with_fewer_nodes(bins.on_one_axis(data), most_nodes, notes)
    own = _summed(data.rows, ["node", "thread"], data)
    if tables.length(own) <= most_rows:
        whole = _summed(data.rows, ["node", "thread", "slice"], data)
        if tables.length(whole) <= most_rows // 2:
            return Values(data, whole, None, notes)
    slice_count = len(data.slices)
    by_slice = _summed(data.rows, ["node", "slice"], data)
    while tables.length(by_slice) > most_rows // 4 and len(data.slices) > 1:
        data = bins.on_one_axis(data, len(data.slices) // 2)
        by_slice = _summed(data.rows, ["node", "slice"], data)
    if len(data.slices) < slice_count:
        notes.append(f"The run's {slice_count} time slices are merged into {len(data.slices)}.")
    if len(data.slices) > 1:
        notes.append(
            "Time slices hold the mean of all ranks. Single ranks and threads have only their "
            "totals for the whole run."
        )
    data, own = _for_each_thread(data, own, most_rows, notes)
    own |= {name: _rounded(own[name]) for name in _amounts(data)}
    return Values(data, own, by_slice, notes)


def described(table: Table, data: Measurements, numbers: Array) -> dict[str, Any]:
    """Returns the rows in the order of the page's node `numbers`. Node N's begin at starts[N]."""
    nodes = numbers[table["node"]]
    table = tables.take(table, np.argsort(nodes, kind="stable"))
    counts = np.bincount(nodes, minlength=numbers.max() + 1)
    return {
        "starts": np.concatenate([[0], np.cumsum(counts)]),
        **{key: table[key] for key in ("thread", "slice") if key in table},
        "calls": np.rint(table["calls"]).astype(np.int64),
        "amounts": [table[name] for name in _amounts(data)],
    }


def unplaced(data: Measurements, numbers: Array) -> dict[str, Any] | None:
    """Returns what a PartialTree adds to timers' subcalls and inclusive amounts, or None."""
    names = ["subcalls", "inclusive", *(INCLUSIVE + name for name in data.metric_columns)]
    if UNPLACED + names[0] not in data.rows:
        return None
    rows = {name: data.rows[UNPLACED + name] for name in names}
    is_used = np.any(list(rows.values()), axis=0) & (numbers[data.rows["node"]] >= 0)
    rows = tables.take(rows | {key: data.rows[key] for key in ("node", "thread")}, is_used)
    rows["thread"] = data.threads.positions(rows["thread"])
    columns = ("calls", *_amounts(data))
    table = {key: rows[key] for key in ("node", "thread")}
    table |= {column: rows[name] for column, name in zip(columns, names, strict=True)}
    return described(table, data, numbers)
