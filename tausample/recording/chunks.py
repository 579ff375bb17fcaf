"""The container: a versioned run of checksummed chunks, each JSON and columns."""

import errno
import json
import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import msgspec
import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.errors import TausampleError
from tausample.recording import checks
from tausample.recording.schema import VERSION, Count

HEADER, DEFINITIONS, SLICE, NAMES, STATUS = b"HEAD", b"DEFS", b"SLCE", b"NAME", b"STAT"
CODE = b"CODE"
MAGIC = b"TAUSMPL\n"
# The version comes with its complement, so that a flipped bit does not pass for a newer format.
_PREAMBLE = struct.Struct("<8sII")
PREAMBLE = _PREAMBLE.pack(MAGIC, VERSION, VERSION ^ 0xFFFFFFFF)
MAX_PAYLOAD_BYTES = 1 << 31
# zlib reaches 1,032 with a run of zeros, but only 230 at the level that traces use. The rows of
# thousands of sleeping threads come near the first, hence the free gigabyte.
_FREE_BYTES, _MOST_EXPANSION = 1 << 30, 256
# Bytes that may be checksummed in vain, for each of a file's: false markers can overlap.
_MOST_IN_VAIN = 32
MALFORMED = ValueError, LookupError, TypeError, AttributeError, RecursionError
_MARKER = b"\x89TSC"
_FRAMING = struct.Struct("<4s4sII")
_ColumnType = Literal["u1", "u2", "u4", "u8", "i8", "f8"]
_TYPES = {name: np.dtype("<" + name) for name in get_args(_ColumnType)}
_MANY_ROWS = 1000


def _column(planes: Array, kind: np.dtype[Any]) -> Array:
    if planes.shape[1] < _MANY_ROWS:
        return np.frombuffer(planes.T.tobytes(), kind)
    values = np.zeros(planes.shape[::-1], np.uint8)
    for index in np.flatnonzero(planes.max(axis=1)).tolist():  # most planes are all zeros
        values[:, index] = planes[index]
    return values.view(kind)[:, 0]


class Allowance:
    """How much a file's chunks may still unpack to. It grows with each that is read."""

    def __init__(self, path: Path) -> None:
        self._path, self._left = path, _FREE_BYTES

    def earn(self, packed_size: int) -> None:
        self._left += _MOST_EXPANSION * packed_size

    def spend(self, size: int) -> None:
        if size > self._left:
            raise TausampleError(
                f"{self._path} would unpack to over {_MOST_EXPANSION} times its size, the limit.",
                "If tausample wrote it, please report that.",
            )
        self._left -= size


class _Layout(msgspec.Struct):
    tables: list[tuple[str, Count, list[tuple[str, _ColumnType]]]]


class _Payload:
    """A chunk's compressed contents. It unpacks only as much as is asked for."""

    def __init__(self, raw: bytes, allowance: Allowance | None) -> None:
        self._unpacker, self._allowance = zlib.decompressobj(), allowance
        self._rest: bytes | memoryview = memoryview(raw)[_FRAMING.size :]
        self._size = 0
        if allowance:
            allowance.earn(len(raw))
        text = self.take(self._announced(int.from_bytes(self.take(4), "little")))
        try:
            self.document: dict[str, Any] = msgspec.json.decode(text)
        except msgspec.DecodeError:  # it takes no stand-ins for undecodable bytes
            self.document = checks.with_encodable_texts(json.loads(text))
        self.layout = msgspec.convert(self.document, _Layout).tables
        del self.document["tables"]
        self.table_bytes = self._announced(
            sum(
                rows * _TYPES[kind].itemsize
                for _, rows, columns in self.layout
                for _, kind in columns
            )
        )

    def _announced(self, size: int) -> int:
        self._size += size
        checks.require(self._size <= MAX_PAYLOAD_BYTES)
        if self._allowance:
            self._allowance.spend(size)
        return size

    def take(self, size: int) -> bytes:
        try:
            data = self._unpacker.decompress(self._rest, size) if size else b""
        except zlib.error as error:
            raise ValueError(error) from error
        self._rest = self._unpacker.unconsumed_tail
        checks.require(len(data) == size)
        return data


class Chunk(NamedTuple):
    """One intact chunk, not yet unpacked."""

    kind: bytes
    raw: bytes  # with its framing

    def document(self, allowance: Allowance | None = None) -> dict[str, Any]:
        """The JSON part alone, without unpacking the tables. It raises what `decode` does."""
        return _Payload(self.raw, allowance).document

    def decode(self, allowance: Allowance | None = None) -> tuple[dict[str, Any], dict[str, Table]]:
        """The JSON part and the tables. Raises one of MALFORMED if no writer makes such."""
        payload = _Payload(self.raw, allowance)
        data, offset = payload.take(payload.table_bytes), 0
        decoded: dict[str, Table] = {}
        for name, rows, columns in payload.layout:
            decoded[name] = {}
            for column, kind in columns:
                size = _TYPES[kind].itemsize
                planes = np.ndarray((size, rows), np.uint8, data, offset)
                decoded[name][column] = _column(planes, _TYPES[kind])
                offset += rows * size
        return payload.document, decoded


def _narrowed(column: Array) -> Array:
    """Returns a long column of integers in the smallest type that holds them.

    Its zeros would take no room, but unpacking them is a third of the time of reading a file.
    """
    if len(column) < _MANY_ROWS or column.dtype.kind not in "iu" or column.min() < 0:
        return column
    return column.astype(np.min_scalar_type(column.max()))


def encode(kind: bytes, document: dict[str, Any], **named_tables: Table) -> bytes:
    if kind == SLICE:
        named_tables = {
            name: {key: _narrowed(column) for key, column in table.items()}
            for name, table in named_tables.items()
        }
    return pack(kind, document, named_tables, zlib.Z_DEFAULT_COMPRESSION)


def pack(
    kind: bytes, document: dict[str, Any], named_tables: dict[str, Table], level: int
) -> bytes:
    layout = [
        [name, tables.length(table), [[key, column.dtype.str[1:]] for key, column in table.items()]]
        for name, table in named_tables.items()
    ]
    text = json.dumps(document | {"tables": layout}, separators=(",", ":"), default=vars).encode()
    parts = [len(text).to_bytes(4, "little"), text]
    for table in named_tables.values():
        # Like bytes side by side: the high ones are mostly zero and then cost almost nothing.
        for column in map(np.ascontiguousarray, table.values()):
            parts.append(column.view(np.uint8).reshape(-1, column.itemsize).T.tobytes())
    payload = zlib.compress(b"".join(parts), level)
    checksum = zlib.crc32(payload, zlib.crc32(kind))
    return _FRAMING.pack(_MARKER, kind, len(payload), checksum) + payload


def intact(data: bytes | mmap.mmap, offset: int) -> Iterator[tuple[int, Chunk]]:
    """The intact chunks from `offset` on, each with its offset."""
    patience = _MOST_IN_VAIN * len(data)
    while 0 <= (offset := data.find(_MARKER, offset)) <= len(data) - _FRAMING.size:
        _, kind, size, checksum = _FRAMING.unpack_from(data, offset)
        end = offset + _FRAMING.size + size
        raw = data[offset:end] if end <= len(data) and size <= patience else b""
        if not raw or zlib.crc32(memoryview(raw)[_FRAMING.size :], zlib.crc32(kind)) != checksum:
            offset, patience = offset + 1, patience - len(raw)
            continue
        yield offset, Chunk(kind, raw)
        offset = end


def one_by_one(fd: int) -> Iterator[Chunk]:
    """A file's chunks, with only one in memory at a time. Damage is an OSError."""
    offset = len(PREAMBLE)
    while framing := os.pread(fd, _FRAMING.size, offset):
        raw = os.pread(fd, _FRAMING.size + int.from_bytes(framing[8:12], "little"), offset)
        if (found := next(intact(raw, 0), None)) is None or found[0]:
            raise OSError(errno.EIO, "it is damaged")
        offset += len(raw)
        yield found[1]


def version_of(data: bytes) -> int | None:
    """The format version of the file that begins with `data`; None if its preamble is damaged."""
    magic, version, complement = _PREAMBLE.unpack(data[:16].ljust(16, b"\0"))
    return version if magic == MAGIC and version ^ complement == 0xFFFFFFFF else None


def readable_version(path: Path, data: bytes) -> int | None:
    """As `version_of`, but refuses a file that a newer tausample has written."""
    if (version := version_of(data)) and version > VERSION:
        raise TausampleError(
            f"{path} has format version {version}; this tausample reads up to {VERSION}.",
            "Upgrade tausample.",
        )
    return version


class Extent(NamedTuple):
    """Which file was read, and how far."""

    inode: int
    size: int


class ChunkFile:
    """Yields the intact chunks of a file, and counts the bytes that are not.

    With the `extent` of an earlier reading, it leaves out what has been appended since.
    """

    def __init__(self, path: Path, extent: Extent | None = None) -> None:
        with path.open("rb") as file:
            inode = os.fstat(file.fileno()).st_ino
            self._data = file.read(extent.size if extent and extent.inode == inode else -1)
        self.extent = Extent(inode, len(self._data))
        self.damaged_bytes = 0
        self.version = readable_version(path, self._data)

    def __iter__(self) -> Iterator[Chunk]:
        self.damaged_bytes = max(len(self._data) - len(PREAMBLE), 0)
        for _, chunk in intact(self._data, len(PREAMBLE)):
            self.damaged_bytes -= len(chunk.raw)
            yield chunk
