"""Loads a recording of many nodes without ever holding its rows: they wait in a temporary file."""

import contextlib
import functools
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

import numpy as np
import zstandard

from tausample.columns import moments, tables
from tausample.columns.tables import Array, Table
from tausample.errors import TausampleError
from tausample.loaders.recording import blocking_calls, loading, numbering
from tausample.loaders.recording.file_rows import FileRows, Wanted
from tausample.loaders.recording.node_files import NodeFiles
from tausample.loaders.workers import WorkerPool
from tausample.profile import parts, selection
from tausample.profile.measurements import Measurements

R = TypeVar("R")
_MOST_IN_MEMORY = 64 << 20


class Detail(NamedTuple):
    """What a command needs beyond each thread's sums over the selected time."""

    slices: bool = False  # the rows of each slice
    events: bool = False  # the events of each slice
    metadata: bool = False
    waiting: bool = True  # MPI's single blocking calls
    code: bool = True  # the samples' places in loops and in machine code


def _pack(table: Table) -> bytes:
    def narrow(column: Array) -> Array:
        extreme = max(-int(column.min(initial=0)), int(column.max(initial=0)))
        return column.astype(np.min_scalar_type(-extreme - 1))

    columns = {name: narrow(column) for name, column in table.items()}
    return zstandard.ZstdCompressor(1).compress(pickle.dumps(columns, pickle.HIGHEST_PROTOCOL))


def _unpack(packed: bytes) -> Table:
    columns = pickle.loads(zstandard.ZstdDecompressor().decompress(packed))
    return {name: column.astype(np.int64) for name, column in columns.items()}


def _over_time(rows: Table, keys: Sequence[str]) -> Table:
    rows = rows | {parts.LAST_SLICE: rows.get(parts.LAST_SLICE, rows["slice"])}
    return tables.sum_by(rows, keys, least=["slice"], most=[parts.LAST_SLICE])


def _events_over_time(events: Table) -> Table:
    """Merges events over the slices.

    Each row keeps the slice and the position of its first highest value, so that a peak still has a
    time.
    """
    if not tables.length(events):
        return events
    keys = ["thread", "node", "event"]
    events, starts = tables.grouped(events | {"row": np.arange(tables.length(events))}, keys)
    merged = moments.merge_runs(events, starts, keys)
    highest = np.repeat(merged["max"], np.diff(starts, append=tables.length(events)))
    at_peaks = np.flatnonzero(~(events["max"] < highest))
    first = at_peaks[at_peaks.searchsorted(starts)]
    return tables.take(merged | {"slice": events["slice"][first]}, np.argsort(events["row"][first]))


def _condensed(
    span: selection.Span | None, detail: Detail, found: FileRows, offset: int
) -> tuple[FileRows, tuple[bytes, bytes]]:
    """Takes the rows out of `found`, and returns them packed beside it.

    The first of the two packs is summed over time. The second is by slice, and empty unless wanted.
    """
    rows, found.rows, blocking = found.rows, [], found.blocking.totals
    if span:
        is_chosen = span.holds(loading.spans_of(found.outline, offset))
        *rows, found.events, found.call_sites, found.delays, blocking = (
            tables.take(table, is_chosen[table["slice"]])
            for table in (*rows, found.events, found.call_sites, found.delays, blocking)
        )
    keys = ["thread", "node"]
    summed = _over_time(tables.concatenate([_over_time(each, keys) for each in rows]), keys)
    found.call_sites = tables.sum_by(found.call_sites, [*keys, "caller"], least=["slice"])
    found.delays = tables.sum_by(found.delays, keys, least=["slice"])
    found.blocking = found.blocking._replace(totals=blocking_calls.over_time(blocking))
    if not detail.events:
        found.events = _events_over_time(found.events)
    return found, (_pack(summed), _pack(tables.concatenate(rows)) if detail.slices else b"")


def _with_rows(function: Callable[[Table], R], files: list[tuple[bytes, loading.Renumbering]]) -> R:
    return function(tables.concatenate([numbers.of(_unpack(rows)) for rows, numbers in files]))


class _Spool:
    """A `parts.RowStore` that keeps each file's packed rows in a temporary file.

    Unpickling is safe here, because the rows never come from outside this command.
    """

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        self._extents: list[list[tuple[int, int]]] = []
        self.renumberings: list[loading.Renumbering] = []
        self.groups: list[list[int]] = []

    def keep(self, packed: Sequence[bytes]) -> None:
        try:
            self._extents.append([(self._file.tell(), self._file.write(each)) for each in packed])
            self._file.flush()
        except OSError as error:
            raise TausampleError(
                f"Cannot write a temporary file: {error.strerror}.",
                "Set TMPDIR to a folder with more room.",
            ) from error

    def _read(self, index: int, by_slice: bool) -> tuple[bytes, loading.Renumbering]:
        offset, size = self._extents[index][by_slice]
        self._file.seek(offset)
        return self._file.read(size), self.renumberings[index]

    def map(self, function: Callable[[Table], R], by_slice: bool) -> Iterator[R]:
        tasks = ([self._read(index, by_slice) for index in group] for group in self.groups)
        return self._pool.map(functools.partial(_with_rows, function), tasks)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()


def _sharing_ranks(owners_by_file: Sequence[Array]) -> list[list[int]]:
    """Groups the files so that each rank lies within one group. Most files stand alone."""
    groups: dict[int, list[int]] = {}
    group_of: list[int] = []
    first_file: dict[int, int] = {}
    for index, owners in enumerate(owners_by_file):
        group_of.append(index)
        groups[index] = [index]
        met = {group_of[first_file.setdefault(owner, index)] for owner in set(owners.tolist())}
        groups[index] += (each for other in met - {index} for each in groups.pop(other))
        for each in groups[index]:
            group_of[each] = index
    return sorted(map(sorted, groups.values()))


@contextlib.contextmanager
def opened(
    source: str | os.PathLike[str],
    pool: WorkerPool,
    chosen: selection.Selection,
    detail: Detail,
    with_loops: bool = False,
) -> Iterator[Measurements]:
    """Opens a recording as streamed measurements, or loads it whole if it has only one file.

    Only the time that `chosen` selects is kept, so the caller must go on to apply `chosen`.
    """
    files = NodeFiles(source, pool)
    if len(files.outlines) == 1:
        yield loading.load(files, with_loops)
        return
    offsets = numbering.start_offsets(files.outlines)
    span = chosen.span(np.concatenate(list(map(loading.spans_of, files.outlines, offsets))))
    wanted = Wanted(loops=with_loops, waiting=detail.waiting, code=detail.code)
    merger = loading.Merger(files.outlines, wanted)
    with contextlib.closing(_Spool(pool)) as spool:
        for found, packed in merger.visit(files, functools.partial(_condensed, span, detail)):
            merger.add(found)
            spool.keep(packed)
        # Each holds a record of every process and thread, which is a fifth of a report's memory.
        del files
        data, spool.renumberings = merger.finish(detail.metadata)
        del merger
        owners = data.owners()
        spool.groups = _sharing_ranks([owners[each.threads] for each in spool.renumberings])
        given: dict[str, Any] = {each.name: getattr(data, each.name) for each in fields(data)}
        yield parts.Streamed(**given, store=spool)
