"""Column tables in plain numpy, for code that must not import pandas.

A table is a dict of equally long arrays, by column name.
"""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Table: TypeAlias = dict[str, Array]

# With fewer rows than this, a plain sort costs less than looking for a better way.
_FEW_ROWS = 400
# Grouping uses a lookup array in place of a sort if that array needs at most so many slots a row.
_SLOTS_A_ROW = 8


def length(table: Table) -> int:
    return len(next(iter(table.values()), ()))


def take(table: Table, rows: Array) -> Table:
    """Returns the rows that `rows` selects, which holds indices or a boolean mask."""
    if rows.dtype == bool and len(rows) == length(table):
        rows = rows.nonzero()[0]  # once, and not for each column
    return {name: column[rows] for name, column in table.items()}


def concatenate(tables: Sequence[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def drained(tables: Sequence[Table]) -> Table:
    """Concatenates tables and empties them column by column, so it needs little extra memory."""
    return {name: np.concatenate([table.pop(name) for table in tables]) for name in list(tables[0])}


def is_in(column: Array, wanted: Collection[int]) -> Array:
    """Returns a mask of the ids in `column` that are among `wanted`. No id may be negative."""
    highest = int(column.max(initial=0))
    if highest > _SLOTS_A_ROW * len(column) + (1 << 16):
        return np.isin(column, list(wanted))
    marks = np.zeros(highest + 1, bool)
    marks[[each for each in wanted if 0 <= each <= highest]] = True
    return marks.take(column.astype(np.int64, copy=False))


def packed(table: Table, keys: Sequence[str]) -> tuple[Array, int] | None:
    """Packs each row's keys into one integer, which sorts as the keys do.

    Returns those integers and an upper bound on them; None if the keys are no integers or do not
    fit.
    """
    numbers, bound = np.zeros(length(table), np.int64), 1
    for column in (table[key] for key in keys):
        if column.dtype.kind not in "iub" or not len(column):
            return None
        low, high = int(column.min()), int(column.max())
        if (bound * (high - low + 1) * len(column)) >> 62 or max(high, -low) >> 62:
            return None
        if high > low:
            if bound > 1:
                numbers *= high - low + 1
            np.add(numbers, column, out=numbers, dtype=np.int64, casting="unsafe")
            if low:
                numbers -= low
            bound *= high - low + 1
    return numbers, bound


def _packed_if_many(table: Table, keys: Sequence[str]) -> tuple[Array, int] | None:
    return packed(table, keys) if length(table) > _FEW_ROWS else None


def _sorted(table: Table, keys: Sequence[str], numbers: Array | None) -> tuple[Array, Array]:
    """Returns a stable order of the rows, and a mask of where each value of `keys` starts in it.

    `numbers` are the packed keys, if there are any.
    """
    count = length(table)
    if numbers is None:
        order = np.lexsort([table[key] for key in reversed(keys)])
        columns = [table[key][order] for key in keys]
    else:  # numpy sorts values several times faster than it finds an order
        bits = count.bit_length()
        tagged = numbers << bits | np.arange(count)
        tagged.sort()
        order, columns = tagged & ((1 << bits) - 1), [tagged >> bits]
    is_first = np.zeros(count, bool)
    is_first[:1] = True
    for column in columns:
        is_first[1:] |= column[1:] != column[:-1]
    return order, is_first


def grouped(table: Table, keys: Sequence[str]) -> tuple[Table, Array]:
    """Returns the table sorted by `keys`, and the index of the first row of each group."""
    found = _packed_if_many(table, keys)
    order, is_first = _sorted(table, keys, found[0] if found else None)
    return take(table, order), np.flatnonzero(is_first)


def groups(table: Table, keys: Sequence[str]) -> tuple[Array, Array]:
    """Numbers the distinct values of `keys` in sorted order.

    Returns each row's group number, and for each group the index of one of its rows.
    """
    found, count = _packed_if_many(table, keys), length(table)
    if found and found[1] <= _SLOTS_A_ROW * count:
        numbers, bound = found
        is_used, slots = np.zeros(bound, bool), np.empty(bound, np.int64)
        is_used[numbers] = True
        used = np.flatnonzero(is_used)
        slots[used] = np.arange(len(used))
        group, examples = slots[numbers], np.empty(len(used), np.int64)
        examples[group] = np.arange(count)
        return group, examples
    order, is_first = _sorted(table, keys, found[0] if found else None)
    group = np.empty(count, np.int64)
    group[order] = np.cumsum(is_first) - 1
    return group, order[is_first]


def sum_by(
    table: Table, keys: Sequence[str], least: Container[str] = (), most: Container[str] = ()
) -> Table:
    """Returns one row for each distinct value of `keys`, sorted, with the other columns summed.

    The columns in `least` and `most` get their minimum or maximum instead.
    """
    if not length(table):
        return table
    ways: dict[str, np.ufunc] = {
        name: np.minimum if name in least else np.maximum if name in most else np.add
        for name in table
        if name not in keys
    }
    if length(table) <= _FEW_ROWS or any(table[name].dtype != np.int64 for name in ways):
        table, starts = grouped(table, keys)
        return {
            name: ways[name].reduceat(column, starts) if name in ways else column[starts]
            for name, column in table.items()
        }
    group, examples = groups(table, keys)
    sums = {}
    for name, column in table.items():
        is_sum = ways.get(name) is np.add
        sums[name] = np.zeros(len(examples), np.int64) if is_sum else column[examples]
        if name in ways:
            ways[name].at(sums[name], group, column)
    return sums


def sums_for(wanted: Table, known: Table, keys: Sequence[str]) -> Callable[[Array], Array]:
    """Returns a function that takes a value for each known row.

    It gives for each wanted row the sum of the values of the known rows that have the same keys.
    """
    both = concatenate([{name: each[name] for name in keys} for each in (wanted, known)])
    group, examples = groups(both, keys)
    of_wanted, of_known = np.split(group, [length(wanted)])
    return lambda values: np.bincount(of_known, values, len(examples))[of_wanted]


def sum_of_all(
    parts: Iterable[Table],
    keys: Sequence[str],
    least: Container[str] = (),
    most: Container[str] = (),
) -> Table:
    """Returns `sum_by` of all the tables in `parts`, without holding them all in memory."""
    held: list[Table] = []
    new_rows = 0
    for part in parts:
        held.append(part)
        new_rows += length(part)
        if new_rows > 4 * length(held[0]):
            held, new_rows = [sum_by(concatenate(held), keys, least, most)], 0
    return sum_by(concatenate(held), keys, least, most)


def counter_columns(count: int) -> list[str]:
    """Returns the column names for so many hardware or software counters."""
    return [f"counter_{index}" for index in range(count)]


def counters_in(table: Table) -> list[str]:
    """Returns the names of a table's counter columns."""
    return [name for name in table if name.startswith("counter_")]
