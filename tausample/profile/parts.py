"""Measurements whose rows are too many to hold, and so are visited a part at a time.

Each rank lies within one part. The functions here take ordinary Measurements too, as one part. The
callbacks that they are given may run in another process, so those must be picklable.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile.measurements import Measurements
from tausample.profile.sampled_code import SampledCode
from tausample.profile.system_use import SystemUse
from tausample.profile.tree import Tree

R = TypeVar("R")
Change = Callable[[Table], Table]
# A row that sums several slices has the first in its column "slice", and the last in this one.
LAST_SLICE = "last_slice"


class RowStore(Protocol):
    """Where the rows of streamed measurements are kept."""

    def map(self, function: Callable[[Table], R], by_slice: bool) -> Iterator[R]:
        """Calls `function` with each part's rows, which are summed over time unless `by_slice`."""


def _moved(new_nodes: Array, rows: Table) -> Table:
    return rows | {"node": new_nodes[rows["node"]]}


@dataclass(frozen=True, kw_only=True)
class Streamed(Measurements):
    """Measurements whose rows stay in `store`, and go through `changes` as they are visited.

    The field `rows` is empty. The other tables are in memory, but summed over time.
    """

    store: RowStore
    changes: tuple[Change, ...] = ()

    def moved_to(self, tree: Tree, new_nodes: Array) -> Measurements:
        return changed(super().moved_to(tree, new_nodes), functools.partial(_moved, new_nodes))

    def where(self, is_kept: Callable[[Table], Array]) -> Measurements:
        return changed(super().where(is_kept), functools.partial(_kept, is_kept))

    def with_rows(self, rows: Table) -> Measurements:
        """Returns ordinary Measurements that have these rows."""
        given: dict[str, Any] = {f.name: getattr(self, f.name) for f in fields(Measurements)}
        return replace(Measurements(**given), rows=rows)


def _kept(is_kept: Callable[[Table], Array], rows: Table) -> Table:
    return tables.take(rows, is_kept(rows))


def _is_marked(column: str, marks: Array, table: Table) -> Array:
    found: Array = marks[table[column]]
    return found


def marked(column: str, marks: Array) -> Callable[[Table], Array]:
    """Returns a picklable test for `Measurements.where`: is `marks` set at a row's `column`?"""
    return functools.partial(_is_marked, column, marks)


def changed(data: Measurements, change: Change) -> Measurements:
    """Returns the measurements with `change` applied to their rows, at once or when visited."""
    if isinstance(data, Streamed):
        return replace(data, changes=(*data.changes, change))
    return replace(data, rows=change(data.rows))


def _visit(
    bare: Measurements, changes: tuple[Change, ...], function: Callable[..., R], rows: Table
) -> R:
    for change in changes:
        rows = change(rows)
    return function(replace(bare, rows=rows))


def _call(function: Callable[..., R], arguments: tuple[Any, ...], part: Measurements) -> R:
    return function(part, *arguments)


def each(
    data: Measurements, function: Callable[..., R], *arguments: Any, by_slice: bool = False
) -> Iterator[R]:
    """Yields `function(part, *arguments)` for each part.

    A part of streamed data has its tree and rows, but no threads, metadata, events or call sites.
    """
    if not isinstance(data, Streamed):
        return iter([function(data, *arguments)])
    bare = replace(
        data.with_rows({}),
        threads=data.threads.where(np.zeros(len(data.threads), bool)),
        metadata={},
        events={},
        event_names=[],
        call_sites={},
        blocking_calls={},
        delays={},
        callers=[],
        built={},
        system=SystemUse(),
        code=SampledCode(),
    )
    call = functools.partial(_call, function, arguments)
    return data.store.map(functools.partial(_visit, bare, data.changes, call), by_slice)


def _edges(part: Measurements) -> list[int]:
    rows = part.rows
    if not tables.length(rows):
        return []
    is_used = np.zeros(len(part.slices), bool)
    is_used[rows["slice"]] = is_used[rows.get(LAST_SLICE, rows["slice"])] = True
    return [int(part.slices[is_used].min()), int(part.slices[is_used].max())]


def time_covered(data: Measurements) -> tuple[int, int] | None:
    """Returns the start of the first slice that has rows and the end of the last, if any has."""
    edges = [edge for found in each(data, _edges) for edge in found]
    return (min(edges), max(edges)) if edges else None


def _plain_rows(part: Measurements) -> Table:
    """Returns a part's rows without the column LAST_SLICE.

    An extra row of zeros lies in the last slice, and so shows how far the rows reach in time.
    """
    rows = dict(part.rows)
    ends = rows.pop(LAST_SLICE)
    last = np.argsort(part.slices[ends, 1])[-1:]
    keys = {"thread": rows["thread"][last], "node": rows["node"][last], "slice": ends[last]}
    return tables.concatenate([rows, dict.fromkeys(rows, last * 0) | keys])


def _by_node(part: Measurements) -> Table:
    return tables.sum_by(_plain_rows(part), ["node"], least=["thread", "slice"])


def gathered(data: Measurements, by_thread: bool) -> Measurements:
    """Returns measurements whose rows are in memory.

    Streamed rows are summed over time, and over the threads too unless `by_thread`.
    """
    if not isinstance(data, Streamed):
        return data
    if by_thread:
        return data.with_rows(tables.concatenate(list(each(data, _plain_rows))))
    return data.with_rows(tables.sum_of_all(each(data, _by_node), ["node"], ["thread", "slice"]))
