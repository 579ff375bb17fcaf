"""The statistics of events: count, sum, min, max and spread, the sum of squared deviations.

Unlike a plain sum of squares, the spread stays precise for values that lie far from zero.
"""

from collections.abc import Sequence

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table

COLUMNS = {"count": "i8", "sum": "f8", "spread": "f8", "min": "f8", "max": "f8"}


def of_values(values: Array) -> Table:
    """Returns a table of statistics with a row for each single value."""
    ones = np.ones(len(values), np.int64)
    return {"count": ones, "sum": values, "spread": ones * 0.0, "min": values, "max": values}


def in_units(table: Table, unit: float | Array) -> Table:
    """Returns the statistics as if each value had been divided by `unit`, a number or a column."""
    scaled = {name: table[name] / unit for name in ("sum", "min", "max")}
    return table | scaled | {"spread": table["spread"] / unit**2}


def merge_by(table: Table, keys: Sequence[str]) -> Table:
    """Returns one row of statistics for each distinct value of `keys`, sorted by them."""
    table = {name: table[name] for name in (*keys, *COLUMNS)}
    if not tables.length(table):
        return table
    return merge_runs(*tables.grouped(table, keys), keys)


def merge_runs(table: Table, starts: Array, keys: Sequence[str]) -> Table:
    """Merges each run of rows into one. `table` and `starts` are what `tables.grouped` returns."""
    counts, sums = (np.add.reduceat(table[name], starts) for name in ("count", "sum"))
    means = np.repeat(sums / counts, np.diff(starts, append=tables.length(table)))
    between = table["count"] * (table["sum"] / table["count"] - means) ** 2
    return {key: table[key][starts] for key in keys} | {
        "count": counts,
        "sum": sums,
        "spread": np.add.reduceat(table["spread"] + between, starts),
        "min": np.minimum.reduceat(table["min"], starts),
        "max": np.maximum.reduceat(table["max"], starts),
    }


def described(table: Table) -> Table:
    """Returns the columns that users see: count, min, max, mean and deviation.

    The deviation is the population's, as in TAU: the spread is divided by the count.
    """
    return {name: table[name] for name in ("count", "min", "max")} | {
        "mean": table["sum"] / table["count"],
        "deviation": np.sqrt(np.maximum(table["spread"], 0) / table["count"]),
    }
