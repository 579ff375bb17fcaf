"""Reads a recording, as far as it is intact."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tausample import tables
from tausample.errors import TausampleError
from tausample.recording import chunks, names, schema
from tausample.scopes import Scope
from tausample.tables import Table

T = TypeVar("T")
_NOT_A_RECORDING = "Give the directory that `tausample run` or `tausample record` made."
_NO_ROWS = {name: schema.table_of(columns, []) for name, columns in schema.SLICE_TABLES.items()}
_NO_SCOPES: list[Scope] = []


@functools.cache
def _fields_of(kind: type) -> set[str]:
    return {each.name for each in dataclasses.fields(kind)}


def _build(kind: type[T], fields: dict[str, Any]) -> T:
    """Fields that a later release added are skipped."""
    known = _fields_of(kind)  # type: ignore[arg-type]
    return kind(**{name: value for name, value in fields.items() if name in known})


def _columns(table: Table, columns: dict[str, str]) -> Table:
    columns = columns | dict.fromkeys(tables.counters_in(table), "i8")
    return {name: table[name].astype(kind, copy=False) for name, kind in columns.items()}


def decode_slice(document: dict[str, Any], parts: dict[str, Table]) -> schema.Slice:
    known = {
        n: _columns(parts[n], columns) for n, columns in schema.SLICE_TABLES.items() if n in parts
    }
    return schema.Slice(int(document["start"]), int(document["end"]), **known)


@dataclass
class CollectorFile:
    """What one collector wrote. Ids mean something only within it."""

    path: Path
    header: schema.Header | None = None
    status: schema.Status = field(default_factory=schema.Status)
    processes: dict[int, schema.Process] = field(default_factory=dict)
    threads: dict[int, schema.Thread] = field(default_factory=dict)
    modules: dict[int, schema.Module] = field(default_factory=dict)
    timers: dict[int, schema.Timer] = field(default_factory=dict)
    events: dict[int, schema.Event] = field(default_factory=dict)
    deaths: dict[int, schema.Death] = field(default_factory=dict)  # by process
    frames: dict[int, tuple[int, int, int]] = field(
        default_factory=dict
    )  # module, address, guessed
    stacks: dict[int, tuple[int, int]] = field(default_factory=dict)  # caller, frame
    contexts: dict[int, tuple[int, int]] = field(default_factory=dict)  # parent, timer
    call_sites: dict[int, tuple[int]] = field(default_factory=dict)  # by context: a frame
    names: dict[int, list[Scope]] = field(default_factory=dict)
    problems: dict[int, list[str]] = field(default_factory=dict)
    slices: list[schema.Slice] = field(default_factory=list)
    damaged_bytes: int = 0
    extent: chunks.Extent | None = None

    @functools.cached_property
    def duration(self) -> int:
        """Not to be asked before the last chunk is in."""
        return max((each.end for each in self.slices), default=0)

    def whole(self, table: str, *columns: str) -> Table:
        """One of the slices' tables, or some of its columns, over the whole run."""
        parts = [getattr(each, table) for each in self.slices] or [_NO_ROWS[table]]
        return {
            name: np.concatenate([part[name] for part in parts]) for name in columns or parts[0]
        }

    def outline(self) -> "CollectorFile":
        """Who ran, when, and how it ended: none of what grows with the samples."""
        bulk = ("events", "frames", "stacks", "contexts", "call_sites", "names")
        spans = [schema.Slice(each.start, each.end, **_NO_ROWS) for each in self.slices]
        return dataclasses.replace(self, slices=spans, **{name: {} for name in bulk})  # type: ignore[arg-type]

    def skim(self, chunk: chunks.Chunk) -> None:
        """Leaves the slices without rows, and the frames' names empty."""
        if chunk.kind == chunks.SLICE:
            document = chunk.document()
            self.slices.append(
                schema.Slice(int(document["start"]), int(document["end"]), **_NO_ROWS)
            )
        elif chunk.kind == chunks.NAMES:
            self.names |= dict.fromkeys(chunk.decode()[1]["scopes"]["frame"].tolist(), _NO_SCOPES)
        else:
            self.take_in(chunk)

    def take_in(self, chunk: chunks.Chunk) -> None:
        document, parts = chunk.decode()
        if chunk.kind == chunks.HEADER:
            self.header = _build(schema.Header, document)
        elif chunk.kind == chunks.STATUS:
            self.status = _build(schema.Status, document)
        elif chunk.kind == chunks.SLICE:
            self.slices.append(decode_slice(document, parts))
        elif chunk.kind == chunks.NAMES:
            self.names |= names.decode(document, parts["scopes"])
            self.problems.update(document["problems"])
        elif chunk.kind == chunks.DEFINITIONS:
            for name, kind in schema.RECORD_LISTS.items():
                for fields in document.get(name, ()):
                    getattr(self, name)[fields["id"]] = _build(kind, fields)
            for name in parts.keys() & schema.DEFINED_TABLES.keys():
                ids, *rest = (parts[name][key].tolist() for key in schema.DEFINED_TABLES[name])
                getattr(self, name).update(zip(ids, zip(*rest, strict=True), strict=True))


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
    file = CollectorFile(path, extent=source.extent)
    for chunk in source:
        try:
            (file.skim if skims else file.take_in)(chunk)
        except (ValueError, LookupError, TypeError, AttributeError):
            file.damaged_bytes += len(chunk.raw)
    file.damaged_bytes += source.damaged_bytes
    return file


def sizes_of_files(source: str | os.PathLike[str]) -> dict[Path, int]:
    """`source` is a recording's directory, or one file from it."""
    path = Path(source)
    with _explained(path):
        if not path.exists():
            raise TausampleError(f"{path} does not exist.", _NOT_A_RECORDING)
        paths = sorted(path.iterdir()) if path.is_dir() else [path]
        sizes = {each: each.stat().st_size for each in paths if _is_collector_file(each)}
    if not sizes:
        raise TausampleError(f"{path} is not a tausample recording.", _NOT_A_RECORDING)
    return sizes


def insist_on_contents(source: str | os.PathLike[str], files: Sequence[CollectorFile]) -> None:
    if not any(file.header or file.slices for file in files):
        raise TausampleError(
            f"Nothing in {Path(source)} is readable: it is empty, damaged or no recording.",
            "Copy it again from where it was made, or record again.",
        )


def read(source: str | os.PathLike[str]) -> list[CollectorFile]:
    """All of it at once."""
    files = list(map(read_file, sizes_of_files(source)))
    insist_on_contents(source, files)
    return files


def _is_collector_file(path: Path) -> bool:
    # Copying through macOS leaves a ._NAME beside each file.
    return path.suffix == schema.SUFFIX and not path.name.startswith(".") and path.is_file()
