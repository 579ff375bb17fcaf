"""Appends to one collector's file as the run goes, and keeps it small."""

import contextlib
import dataclasses
import fcntl
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from tausample import moments, tables
from tausample.errors import TausampleError
from tausample.recording import chunks, names, reader, schema
from tausample.scopes import Scope

# Merging leaves between half this many slices and this many.
KEPT_SLICES = 64
SHORTEST_SLICE = 100_000_000
MOST_UNWRITTEN_BYTES = 64 << 20
_REMEMBERED_ENDS = 64

AsOwner = Callable[[], contextlib.AbstractContextManager[object]]


def _encode_slice(piece: schema.Slice) -> bytes:
    rare = {
        "events": moments.merge_by(piece.events, list(schema.EVENT_KEYS)),
        "waits": tables.sum_by(piece.waits, list(schema.WAIT_KEYS)),
        "pauses": tables.sum_by(piece.pauses, ["thread"]),
    }
    return chunks.encode(
        chunks.SLICE,
        {"start": piece.start, "end": piece.end},
        samples=tables.sum_by(piece.samples, list(schema.SAMPLE_KEYS)),
        timers=tables.sum_by(piece.timers, list(schema.TIMER_KEYS)),
        **{name: table for name, table in rare.items() if tables.length(table)},
    )


def _encode_definitions(
    records: Iterable[schema.Record], rows: dict[str, list[tuple[int, ...]]]
) -> bytes:
    lists = {kind: name for name, kind in schema.RECORD_LISTS.items()}
    document: dict[str, list[dict[str, object]]] = {}
    for record in records:
        document.setdefault(lists[type(record)], []).append(vars(record))
    parts = {name: schema.table_of(schema.DEFINED_TABLES[name], rows[name]) for name in rows}
    return chunks.encode(chunks.DEFINITIONS, document, **parts)


def _merged(path: Path, duration: int) -> Iterator[bytes]:
    """The file's chunks, with its slices merged onto a grid that doubles as the run grows."""
    width = SHORTEST_SLICE << (duration // (SHORTEST_SLICE * KEPT_SLICES)).bit_length()
    status = b""
    yield chunks.PREAMBLE
    for chunk in chunks.one_by_one(path):
        if chunk.kind == chunks.STATUS:
            status = chunk.raw
        elif chunk.kind != chunks.SLICE:
            yield chunk.raw
    slices = (
        reader.decode_slice(*chunk.decode())
        for chunk in chunks.one_by_one(path)
        if chunk.kind == chunks.SLICE
    )
    for _, group in itertools.groupby(slices, lambda each: (each.start + each.end) // 2 // width):
        pieces = list(group)
        joined = {
            name: tables.concatenate([getattr(piece, name) for piece in pieces])
            for name in schema.SLICE_TABLES
        }
        yield _encode_slice(schema.Slice(pieces[0].start, pieces[-1].end, **joined))
    yield status


def replace_file(path: Path, contents: Iterable[bytes]) -> None:
    """Readers see the old file or the new one, whatever happens meanwhile."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("xb") as file:
            original = path.stat()
            os.fchmod(file.fileno(), original.st_mode)
            with contextlib.suppress(PermissionError):
                os.fchown(file.fileno(), original.st_uid, original.st_gid)
            file.writelines(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _open_locked(path: Path, mode: str) -> BinaryIO:
    """The lock tells that a collector is still writing. Not every file system has locks."""
    file = cast(BinaryIO, path.open(mode))
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise TausampleError(
            f"{path} is still being written.", "Wait for its run to end."
        ) from None
    except OSError:
        pass
    return file


def add_names(path: Path, scopes: dict[int, list[Scope]], problems: dict[int, list[str]]) -> None:
    with _open_locked(path, "r+b") as file:
        replace_file(path, [file.read(), names.encode(scopes, problems)])


class Writer:
    """What cannot be written waits in memory, and is tried again at each later write."""

    def __init__(
        self, path: Path, header: schema.Header, as_owner: AsOwner = contextlib.nullcontext
    ) -> None:
        self.path = path
        self._as_owner = as_owner
        with as_owner():
            self._file = _open_locked(path, "xb")
        self._records: dict[tuple[type, int], schema.Record] = {}
        self._rows: dict[str, list[tuple[int, ...]]] = {}
        self._status = b""
        self._duration = self._new_slices = self._merged_size = self._unwritten_bytes = 0
        self.unwritten: deque[bytes] = deque()
        self.failure: OSError | None = None  # why some is unwritten
        start = chunks.PREAMBLE + chunks.encode(chunks.HEADER, dataclasses.asdict(header))
        self._ends = deque([self._write_at(0, start)], _REMEMBERED_ENDS)  # of whole chunks

    def _write_at(self, offset: int, data: bytes) -> int:
        rest = memoryview(data)
        while rest:
            written = os.pwrite(self._file.fileno(), rest, offset)
            rest, offset = rest[written:], offset + written
        return offset

    def _append(self, data: bytes) -> None:
        if self._records or self._rows:
            data = _encode_definitions(self._records.values(), self._rows) + data
            self._records, self._rows = {}, {}
        self.unwritten.append(data)
        self._unwritten_bytes += len(data)
        self.catch_up()

    def catch_up(self) -> None:
        try:
            while self.unwritten:
                self._ends.append(self._write_at(self._ends[-1], self.unwritten[0]))
                self._unwritten_bytes -= len(self.unwritten.popleft())
            self.failure = None
        except OSError as error:
            self.failure = error
            with contextlib.suppress(OSError):
                os.ftruncate(self._file.fileno(), self._ends[-1])

    @property
    def is_too_far_behind(self) -> bool:
        return self._unwritten_bytes > MOST_UNWRITTEN_BYTES

    def give_up(self, status: schema.Status | None) -> None:
        """Drops what is unwritten. With no other room, `status` replaces the last chunks."""
        self.unwritten.clear()
        self.failure, self._new_slices = None, 0
        if status is None:
            return
        last_word = chunks.encode(chunks.STATUS, dataclasses.asdict(status))
        for end in reversed(self._ends):
            with contextlib.suppress(OSError):
                os.ftruncate(self._file.fileno(), self._write_at(end, last_word))
                return

    def define(self, record: schema.Record) -> None:
        """Call it again when the record changes. It is written as it stands at the next write."""
        self._records[type(record), record.id] = record

    def add_row(self, table: str, row: tuple[int, ...]) -> None:
        self._rows.setdefault(table, []).append(row)

    def write_slice(self, piece: schema.Slice) -> None:
        self._append(_encode_slice(piece))
        self._duration = piece.end
        self._new_slices += 1
        # Waiting until the file has grown by half keeps the total work of merging linear.
        if self._new_slices > 2 * KEPT_SLICES and self._ends[-1] > 1.5 * self._merged_size:
            self._merge()

    def write_names(
        self, scopes: dict[int, list[Scope]], problems: dict[int, list[str]] | None = None
    ) -> None:
        self._append(names.encode(scopes, problems or {}))

    def write_status(self, status: schema.Status) -> None:
        encoded = chunks.encode(chunks.STATUS, dataclasses.asdict(status))
        if encoded != self._status:
            self._append(encoded)
            self._status = encoded

    def _merge(self) -> None:
        if self.unwritten:
            return
        with self._as_owner():
            # With no room for a second copy the file only stays larger.
            with contextlib.suppress(OSError):
                replace_file(self.path, _merged(self.path, self._duration))
            self._file.close()
            self._file = _open_locked(self.path, "r+b")
        self._new_slices, self._merged_size = 0, os.fstat(self._file.fileno()).st_size
        if self._merged_size != self._ends[-1]:  # its last chunk is now the status
            self._ends.clear()
            self._ends += self._merged_size - len(self._status), self._merged_size

    def close(self) -> None:
        if self._new_slices > (0 if self._merged_size else KEPT_SLICES):
            self._merge()
        self._file.close()
        if self.failure:
            raise self.failure
