"""Appends to one collector's file as the run goes, and keeps it small."""

import contextlib
import dataclasses
import fcntl
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from tausample.catalog.notes import Note
from tausample.columns import moments, tables
from tausample.errors import TausampleError
from tausample.linux import private_files
from tausample.recording import chunks, copies, migration, names, reader, redacted, schema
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
        "blocking_calls": tables.sum_by(
            piece.blocking_calls, list(schema.BLOCKING_KEYS), least=["shortest"]
        ),
        # The ranks of an instance lie together, which compresses best.
        "collectives": tables.grouped(piece.collectives, list(schema.COLLECTIVE_KEYS))[0],
        "delays": tables.sum_by(piece.delays, list(schema.DELAY_KEYS)),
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
        document.setdefault(lists[type(record)], []).append(vars(redacted.record(record)))
    parts = {name: schema.table_of(schema.DEFINED_TABLES[name], rows[name]) for name in rows}
    return chunks.encode(chunks.DEFINITIONS, document, **parts)


def _merged(fd: int, duration: int) -> Iterator[bytes]:
    """The file's chunks, with its slices merged onto a grid that doubles as the run grows."""
    width = SHORTEST_SLICE << (duration // (SHORTEST_SLICE * KEPT_SLICES)).bit_length()
    status = b""
    yield chunks.PREAMBLE
    for chunk in chunks.one_by_one(fd):
        if chunk.kind == chunks.STATUS:
            status = chunk.raw
        elif chunk.kind != chunks.SLICE:
            yield chunk.raw
    slices = (
        reader.decode_slice(*chunk.decode())
        for chunk in chunks.one_by_one(fd)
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


def _lock(file: BinaryIO, path: Path) -> None:
    """The lock tells that a collector is still writing. Not every file system has locks."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise TausampleError(
            f"{path} is still being written.", "Wait for its run to end."
        ) from None
    except OSError:
        pass


def add_names(path: Path, scopes: dict[int, list[Scope]], problems: dict[int, list[Note]]) -> None:
    """Appends names to a finished file, which keeps its format version."""
    with path.open("r+b") as file:
        _lock(file, path)
        earlier = file.read()
        version = chunks.version_of(earlier) or schema.VERSION
        contents = [earlier, names.encode(scopes, migration.problems_for(version, problems))]
        copies.replace(path, contents, like=os.fstat(file.fileno())).close()


class Writer:
    """Appends chunks to one collector's file.

    What cannot be written waits in memory, and is tried again at each later write.
    """

    def __init__(
        self, path: Path, header: schema.Header, as_owner: AsOwner = contextlib.nullcontext
    ) -> None:
        self.path = path
        self._as_owner = as_owner
        with as_owner():
            self._file = private_files.create(path)
        _lock(self._file, path)
        self._records: dict[tuple[type, int], schema.Record] = {}
        self._rows: dict[str, list[tuple[int, ...]]] = {}
        self._status = b""
        self._provisional: bytes | None = None  # it follows the last of the whole chunks
        self._duration = self._new_slices = self._merged_size = self._unwritten_bytes = 0
        self.unwritten: deque[bytes] = deque()
        self.failure: OSError | None = None  # why some is unwritten
        document = dataclasses.asdict(redacted.header(header))
        start = chunks.PREAMBLE + chunks.encode(chunks.HEADER, document)
        self._ends = deque([self._write_at(0, start)], _REMEMBERED_ENDS)  # of whole chunks

    def _write_at(self, offset: int, data: bytes) -> int:
        copies.write_at(self._file, offset, data)
        return offset + len(data)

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
            if self._provisional is not None:
                os.ftruncate(self._file.fileno(), self._write_at(self._ends[-1], self._provisional))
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
        """Queues a record, to be written as it then stands. Call it again after each change."""
        self._records[type(record), record.id] = record

    def add_row(self, table: str, row: tuple[int, ...]) -> None:
        self._rows.setdefault(table, []).append(row)

    def set_provisional_events(self, last: schema.Slice, parts: list[tables.Table]) -> None:
        """Sets rows of events that end the file, in a slice of no length, until replaced."""
        if parts:
            rows = {
                name: {column: values[:0] for column, values in getattr(last, name).items()}
                for name in schema.SLICE_TABLES
            }
            rows["events"] = tables.concatenate(
                [{n: each[n].astype(kind) for n, kind in schema.EVENTS.items()} for each in parts]
            )
            self._provisional = _encode_slice(schema.Slice(last.end, last.end, **rows))
        elif self._provisional:
            self._provisional = b""

    def write_slice(self, piece: schema.Slice) -> None:
        self._append(_encode_slice(piece))
        self._duration = piece.end
        self._new_slices += 1
        # Waiting until the file has grown by half keeps the total work of merging linear.
        if self._new_slices > 2 * KEPT_SLICES and self._ends[-1] > 1.5 * self._merged_size:
            self._merge()

    def write_names(
        self, scopes: dict[int, list[Scope]], problems: dict[int, list[Note]] | None = None
    ) -> None:
        self._append(names.encode(scopes, problems or {}))

    def write_code(self, code: schema.HotCode) -> None:
        self._append(chunks.encode(chunks.CODE, msgspec.to_builtins(code)))

    def write_status(self, status: schema.Status) -> None:
        encoded = chunks.encode(chunks.STATUS, dataclasses.asdict(status))
        if encoded != self._status:
            self._append(encoded)
            self._status = encoded

    @property
    def is_in_place(self) -> bool:
        """False once the file has been deleted, moved or replaced."""
        with self._as_owner():
            return copies.is_at(self._file, self.path)

    def _go_on_in(self, file: BinaryIO) -> None:
        _lock(file, self.path)
        old, self._file = self._file, file
        old.close()

    def write_again(self, path: Path) -> None:
        """Copies all that is written to `path`, and goes on there."""
        with self._as_owner():
            file = copies.replace(path, copies.blocks_of(self._file))
        self.path = path
        self._go_on_in(file)

    def _merge(self) -> None:
        if self.unwritten or not self.is_in_place:
            return
        fd = self._file.fileno()
        # With no room for a second copy the file only stays larger.
        with self._as_owner(), contextlib.suppress(OSError):
            os.ftruncate(fd, self._ends[-1])  # what is provisional
            merged = _merged(fd, self._duration)
            self._go_on_in(copies.replace(self.path, merged, like=os.fstat(fd)))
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
