"""Reads a recording, as far as it is intact."""

import dataclasses
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tausample import tables
from tausample.errors import TausampleError
from tausample.recording import chunks, names, schema
from tausample.scopes import Scope
from tausample.tables import Table

T = TypeVar("T")
_NOT_A_RECORDING = "Give the directory that `tausample run` or `tausample record` made."


def _build(kind: type[T], fields: dict[str, Any]) -> T:
    """Fields that a later release added are skipped."""
    known = {each.name for each in dataclasses.fields(kind)}  # type: ignore[arg-type]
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

    @property
    def duration(self) -> int:
        return max((each.end for each in self.slices), default=0)

    def whole(self, table: str) -> Table:
        """One of the slices' tables, over the whole run."""
        parts = [getattr(each, table) for each in self.slices]
        return tables.concatenate(parts or [schema.table_of(schema.SLICE_TABLES[table], [])])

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


def read_file(path: Path) -> CollectorFile:
    file, source = CollectorFile(path), chunks.ChunkFile(path)
    for chunk in source:
        try:
            file.take_in(chunk)
        except (ValueError, LookupError, TypeError, AttributeError):
            file.damaged_bytes += len(chunk.raw)
    file.damaged_bytes += source.damaged_bytes
    return file


def read(source: str | os.PathLike[str]) -> list[CollectorFile]:
    """`source` is a recording's directory, or one file from it."""
    path = Path(source)
    try:
        if not path.exists():
            raise TausampleError(f"{path} does not exist.", _NOT_A_RECORDING)
        paths = sorted(path.iterdir()) if path.is_dir() else [path]
        files = [read_file(each) for each in paths if _is_collector_file(each)]
    except OSError as error:
        raise TausampleError(
            f"Cannot read {error.filename or path}: {error.strerror}.", "Check its permissions."
        ) from error
    if not files:
        raise TausampleError(f"{path} is not a tausample recording.", _NOT_A_RECORDING)
    if not any(file.header or file.slices for file in files):
        raise TausampleError(
            f"Nothing in {path} is readable: it is empty, damaged or no recording.",
            "Copy it again from where it was made, or record again.",
        )
    return files


def _is_collector_file(path: Path) -> bool:
    # Copying through macOS leaves a ._NAME beside each file.
    return path.suffix == schema.SUFFIX and not path.name.startswith(".") and path.is_file()
