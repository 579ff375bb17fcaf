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

from tausample import moments, tables
from tausample.crew import Crew
from tausample.errors import TausampleError
from tausample.loaders import numbering, recording
from tausample.loaders.file_rows import FileRows
from tausample.loaders.node_files import NodeFiles
from tausample.profile import idle, parts, selection
from tausample.profile.measurements import Measurements
from tausample.tables import Array, Table

R = TypeVar("R")
_MOST_IN_MEMORY = 64 << 20


class Detail(NamedTuple):
    """What is wanted beyond each thread's sums over the selected time."""

    slices: bool = False  # of the rows
    events: bool = False  # those of each slice
    metadata: bool = False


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
    """Each row keeps the slice and the place of its first highest value, for the heap's peak."""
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
    """Takes out the rows, and gives them packed: summed over time, and by slice if wanted."""
    rows, found.rows = found.rows, []
    if span:
        is_chosen = span.holds(recording.spans_of(found.outline, offset))
        *rows, found.events, found.call_sites = (
            tables.take(table, is_chosen[table["slice"]])
            for table in (*rows, found.events, found.call_sites)
        )
    keys = ["thread", "node"]
    summed = _over_time(tables.concatenate([_over_time(each, keys) for each in rows]), keys)
    found.call_sites = tables.sum_by(found.call_sites, [*keys, "caller"], least=["slice"])
    if not detail.events:
        found.events = _events_over_time(found.events)
    return found, (_pack(summed), _pack(tables.concatenate(rows)) if detail.slices else b"")


def _with_rows(
    function: Callable[[Table], R], files: list[tuple[bytes, recording.Renumbering]]
) -> R:
    return function(tables.concatenate([numbers.of(_unpack(rows)) for rows, numbers in files]))


class _Spool:
    """Each file's packed rows, for `parts.Source`. They never come from outside this command."""

    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        self._extents: list[list[tuple[int, int]]] = []
        self.renumberings: list[recording.Renumbering] = []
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

    def _read(self, index: int, by_slice: bool) -> tuple[bytes, recording.Renumbering]:
        offset, size = self._extents[index][by_slice]
        self._file.seek(offset)
        return self._file.read(size), self.renumberings[index]

    def map(self, function: Callable[[Table], R], by_slice: bool) -> Iterator[R]:
        tasks = ([self._read(index, by_slice) for index in group] for group in self.groups)
        return self._crew.map(functools.partial(_with_rows, function), tasks)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()


def _sharing_ranks(owners_by_file: Sequence[Array]) -> list[list[int]]:
    """Groups files so that each rank lies within one group. As a rule a file is one by itself."""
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
    crew: Crew,
    chosen: selection.Selection,
    detail: Detail,
    with_loops: bool = False,
) -> Iterator[Measurements]:
    """Only the chosen time is kept, and `chosen` must then be applied. One file is loaded whole."""
    files = NodeFiles(source, crew)
    if len(files.outlines) == 1:
        yield recording.load(files, with_loops)
        return
    offsets = numbering.start_offsets(files.outlines)
    span = chosen.span(np.concatenate(list(map(recording.spans_of, files.outlines, offsets))))
    merger = recording.Merger(files.outlines, with_loops)
    with contextlib.closing(_Spool(crew)) as spool:
        for found, packed in merger.visit(files, functools.partial(_condensed, span, detail)):
            merger.add(found)
            spool.keep(packed)
        data, spool.renumberings = merger.finish(detail.metadata)
        owners = idle.owners(data)
        spool.groups = _sharing_ranks([owners[each.threads] for each in spool.renumberings])
        given: dict[str, Any] = {each.name: getattr(data, each.name) for each in fields(data)}
        yield parts.Streamed(**given, source=spool)
