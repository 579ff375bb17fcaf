"""Reads a recording, as far as it is intact."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tausample.catalog.notes import Note
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.errors import TausampleError
from tausample.recording import checks, chunks, migration, names, redacted, schema
from tausample.scopes import Scope
from tausample.text.printable import listed

_NOT_A_RECORDING = "Give the directory that `tausample run` or `tausample record` made."
_NO_ROWS = {name: schema.table_of(columns, []) for name, columns in schema.SLICE_TABLES.items()}
_NO_SCOPES: list[Scope] = []


def _columns(table: Table, columns: dict[str, str], has_counters: bool = False) -> Table:
    if has_counters:
        columns = columns | dict.fromkeys(tables.counters_in(table), "i8")
    return {name: table[name].astype(kind, copy=False) for name, kind in columns.items()}


def decode_slice(document: dict[str, Any], parts: dict[str, Table]) -> schema.Slice:
    known = {
        name: _columns(parts[name], columns, name in ("samples", "timers"))
        for name, columns in schema.SLICE_TABLES.items()
        if name in parts
    }
    start, end = checks.span(document)
    return schema.Slice(start, end, **known)


@dataclass
class CollectorFile:
    """What one collector wrote. Ids mean something only within it."""

    path: Path
    version: int | None = schema.VERSION  # of its format; None if that is damaged
    header: schema.Header | None = None
    status: schema.Status = field(default_factory=schema.Status)
    processes: dict[int, schema.Process] = field(default_factory=dict)
    threads: dict[int, schema.Location] = field(default_factory=dict)
    streams: dict[int, schema.Location] = field(default_factory=dict)  # on devices
    modules: dict[int, schema.Module] = field(default_factory=dict)
    timers: dict[int, schema.Timer] = field(default_factory=dict)
    events: dict[int, schema.Event] = field(default_factory=dict)
    fatal_signals: dict[int, schema.FatalSignal] = field(default_factory=dict)  # by process
    usages: dict[int, schema.Usage] = field(default_factory=dict)  # by thread
    # Module, address, whether it was guessed, and FrameKind.
    frames: dict[int, tuple[int, int, int, int]] = field(default_factory=dict)
    stacks: dict[int, tuple[int, int]] = field(default_factory=dict)  # caller, frame
    contexts: dict[int, tuple[int, int]] = field(default_factory=dict)  # parent, timer
    call_sites: dict[int, tuple[int]] = field(default_factory=dict)  # by context: a frame
    names: dict[int, list[Scope]] = field(default_factory=dict)
    problems: dict[int, list[Note]] = field(default_factory=dict)
    hot_code: list[schema.HotCode] = field(default_factory=list)
    slices: list[schema.Slice] = field(default_factory=list)
    damaged_bytes: int = 0
    extent: chunks.Extent | None = None

    @functools.cached_property
    def duration(self) -> int:
        """The end of the last slice. It is cached, so ask only once all chunks are read."""
        return max((each.end for each in self.slices), default=0)

    def whole(self, table: str, *columns: str) -> Table:
        """One of the slices' tables, or some of its columns, over the whole run."""
        parts = [getattr(each, table) for each in self.slices] or [_NO_ROWS[table]]
        return {
            name: np.concatenate([part[name] for part in parts]) for name in columns or parts[0]
        }

    def outline(self) -> "CollectorFile":
        """A copy with who ran, when, and how it ended, and nothing that grows with the samples."""
        bulk = ("events", "frames", "stacks", "contexts", "call_sites", "names")
        spans = [schema.Slice(each.start, each.end, **_NO_ROWS) for each in self.slices]
        emptied: dict[str, Any] = {name: {} for name in bulk}
        return dataclasses.replace(self, slices=spans, hot_code=[], **emptied)

    def skim(self, chunk: chunks.Chunk, allowance: chunks.Allowance) -> None:
        """Like `take_in`, but quicker: slices get no rows, and frames get empty names."""
        if chunk.kind == chunks.SLICE:
            start, end = checks.span(chunk.document(allowance))
            self.slices.append(schema.Slice(start, end, **_NO_ROWS))
        elif chunk.kind == chunks.NAMES:
            frames = chunk.decode(allowance)[1]["scopes"]["frame"]
            self.names |= dict.fromkeys(frames.tolist(), _NO_SCOPES)
        elif chunk.kind != chunks.CODE:
            self.take_in(chunk, allowance)

    def take_in(self, chunk: chunks.Chunk, allowance: chunks.Allowance) -> None:
        """Adds a chunk's contents. Raises one of `chunks.MALFORMED` if some are damaged."""
        document, parts = chunk.decode(allowance)
        if self.version != schema.VERSION:
            host = self.header.host if self.header else ""
            migration.upgrade(chunk.kind, document, parts, host=host, modules=self.modules)
        if chunk.kind == chunks.HEADER:
            self.header = redacted.header(checks.header(document))
        elif chunk.kind == chunks.STATUS:
            self.status = checks.status(document)
        elif chunk.kind == chunks.SLICE:
            self._add_slice(decode_slice(document, parts))
        elif chunk.kind == chunks.NAMES:
            self.names |= names.decode(document, _columns(parts["scopes"], schema.SCOPES))
            self.problems.update(
                msgspec.convert(document["problems"], list[tuple[int, list[Note]]])
            )
        elif chunk.kind == chunks.CODE:
            self.hot_code.append(checks.hot_code(document))
        elif chunk.kind == chunks.DEFINITIONS:
            self._define(document, parts)

    def _add_slice(self, piece: schema.Slice) -> None:
        first = self.slices[0] if self.slices else piece
        checks.require(piece.samples.keys() == first.samples.keys())
        checks.require(piece.timers.keys() == first.timers.keys())
        self.slices.append(piece)
        checks.require(not checks.drop_absurd_rows(piece))

    def _records_like(self, record: schema.Record, list_name: str) -> dict[int, Any]:
        if isinstance(record, schema.Location):
            return self.threads if record.kind == schema.LocationKind.THREAD else self.streams
        records: dict[int, Any] = getattr(self, list_name)
        return records

    def _define(self, document: dict[str, Any], parts: dict[str, Table]) -> None:
        """Adds a chunk of definitions. One bad record or table does not cost the others."""
        is_whole = True
        for name, kind in schema.RECORD_LISTS.items():
            for fields in document.get(name, ()):
                try:
                    record = redacted.record(msgspec.convert(fields, kind))
                    self._records_like(record, name)[record.id] = record
                except chunks.MALFORMED:
                    is_whole = False
        for name in (each for each in schema.DEFINED_TABLES if each in parts):
            table = _columns(parts[name], schema.DEFINED_TABLES[name])
            ids, *rest = (table[key] for key in schema.DEFINED_TABLES[name])
            if checks.are_sound_ids(ids, rest[0] if name in ("stacks", "contexts") else None):
                rows = zip(*(column.tolist() for column in rest), strict=True)
                getattr(self, name).update(zip(ids.tolist(), rows, strict=True))
            else:
                is_whole = False
        checks.require(is_whole)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TausampleError(
            f"Cannot read {error.filename or path}: {error.strerror}.", "Check its permissions."
        ) from error


def read_file(
    path: Path, skims: bool = False, extent: chunks.Extent | None = None
) -> CollectorFile:
    with _explained(path):
        source = chunks.ChunkFile(path, extent)
    file = CollectorFile(path, version=source.version, extent=source.extent)
    allowance = chunks.Allowance(path)
    for chunk in source:
        try:
            (file.skim if skims else file.take_in)(chunk, allowance)
        except chunks.MALFORMED:
            file.damaged_bytes += len(chunk.raw)
    file.damaged_bytes += source.damaged_bytes
    if not skims:
        checks.insist_on_depths(path, file.stacks, file.contexts, file.names)
    return file


def _what_to_give(path: Path) -> str:
    """A hint that names recordings near `path`, which may be a program or a folder of them."""
    if path.is_dir():
        folder, start = path, ""
    else:
        folder, start = path.parent, path.name.partition(".tausample")[0]
    near = sorted(str(each) for each in folder.glob("*.tausample") if each.name.startswith(start))
    return f"{_NOT_A_RECORDING} Did you mean {listed(near, 3)}?" if near else _NOT_A_RECORDING


def sizes_of_files(source: str | os.PathLike[str]) -> dict[Path, int]:
    """The collectors' files and their sizes. `source` is a recording, or one file of it."""
    path = Path(source)
    with _explained(path):
        if not path.exists():
            raise TausampleError(f"{path} does not exist.", _what_to_give(path))
        paths = sorted(path.iterdir()) if path.is_dir() else [path]
        sizes = {each: each.stat().st_size for each in paths if _is_collector_file(each)}
    if not sizes:
        raise TausampleError(f"{path} is not a tausample recording.", _what_to_give(path))
    return sizes


def insist_on_contents(source: str | os.PathLike[str], files: Sequence[CollectorFile]) -> None:
    if not any(file.header or file.slices for file in files):
        raise TausampleError(
            f"Nothing in {Path(source)} is readable: it is empty, damaged or no recording.",
            "Copy it again from where it was made, or record again.",
        )


def read(source: str | os.PathLike[str]) -> list[CollectorFile]:
    """Reads all of a recording's files into memory."""
    files = list(map(read_file, sizes_of_files(source)))
    insist_on_contents(source, files)
    return files


def _is_collector_file(path: Path) -> bool:
    # Copying through macOS leaves a ._NAME beside each file.
    return path.suffix == schema.SUFFIX and not path.name.startswith(".") and path.is_file()
