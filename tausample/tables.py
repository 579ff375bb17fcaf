"""Column tables in plain numpy, for code that must not import pandas."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Table: TypeAlias = dict[str, Array]


def length(table: Table) -> int:
    return len(next(iter(table.values()), ()))


def take(table: Table, rows: Array) -> Table:
    return {name: column[rows] for name, column in table.items()}


def concatenate(tables: Sequence[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def grouped(table: Table, keys: Sequence[str]) -> tuple[Table, Array]:
    """A table with rows, sorted by `keys`, and the row at which each value of them starts."""
    table = take(table, np.lexsort([table[key] for key in reversed(keys)]))
    is_first = np.zeros(length(table), bool)
    is_first[0] = True
    for key in keys:
        is_first[1:] |= table[key][1:] != table[key][:-1]
    return table, np.flatnonzero(is_first)


def sum_by(table: Table, keys: Sequence[str]) -> Table:
    """One row for each distinct value of `keys`, in their order, with the other columns summed."""
    if not length(table):
        return table
    table, starts = grouped(table, keys)
    return {
        name: column[starts] if name in keys else np.add.reduceat(column, starts)
        for name, column in table.items()
    }


def counter_columns(count: int) -> list[str]:
    return [f"counter_{index}" for index in range(count)]


def counters_in(table: Table) -> list[str]:
    return [name for name in table if name.startswith("counter_")]
