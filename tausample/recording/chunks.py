"""The container: a versioned run of checksummed chunks, each JSON and columns."""

import json
import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tausample import tables
from tausample.errors import TausampleError
from tausample.recording.schema import VERSION
from tausample.tables import Array, Table

HEADER, DEFINITIONS, SLICE, NAMES, STATUS = b"HEAD", b"DEFS", b"SLCE", b"NAME", b"STAT"
MAGIC = b"TAUSMPL\n"
# The version comes with its complement, so that a flipped bit does not pass for a newer format.
_PREAMBLE = struct.Struct("<8sII")
PREAMBLE = _PREAMBLE.pack(MAGIC, VERSION, VERSION ^ 0xFFFFFFFF)
MAX_PAYLOAD_BYTES = 1 << 31
_MARKER = b"\x89TSC"
_FRAMING = struct.Struct("<4s4sII")
_COLUMN_TYPES = ("u1", "u2", "u4", "u8", "i8", "f8")
_MANY_ROWS = 1000


def _column(planes: Array, kind: str) -> Array:
    if planes.shape[1] < _MANY_ROWS:
        return np.frombuffer(planes.T.tobytes(), "<" + kind)
    values = np.zeros(planes.shape[::-1], np.uint8)
    for index in np.flatnonzero(planes.max(axis=1)).tolist():  # most planes are all zeros
        values[:, index] = planes[index]
    return values.view("<" + kind)[:, 0]


class Chunk(NamedTuple):
    kind: bytes
    raw: bytes  # with its framing

    def document(self) -> dict[str, Any]:
        """Without unpacking the tables. It raises what `decode` does."""
        unpacker = zlib.decompressobj()
        try:
            size = unpacker.decompress(memoryview(self.raw)[_FRAMING.size :], 4)
            text = unpacker.decompress(
                unpacker.unconsumed_tail, int.from_bytes(size, "little") or 1
            )
        except zlib.error as error:
            raise ValueError(error) from error
        document: dict[str, Any] = json.loads(text)
        return document

    def decode(self) -> tuple[dict[str, Any], dict[str, Table]]:
        """Raises ValueError, LookupError or TypeError if it is not what a writer makes."""
        try:
            payload = zlib.decompressobj().decompress(
                memoryview(self.raw)[_FRAMING.size :], MAX_PAYLOAD_BYTES
            )
        except zlib.error as error:
            raise ValueError(error) from error
        offset = 4 + int.from_bytes(payload[:4], "little")
        document = json.loads(payload[4:offset])
        decoded: dict[str, Table] = {}
        for name, rows, columns in document.pop("tables"):
            decoded[name] = {}
            for column, kind in columns:
                if kind not in _COLUMN_TYPES or rows < 0:
                    raise ValueError(f"bad column {column}")
                size = int(kind[1])
                planes = np.frombuffer(payload, np.uint8, rows * size, offset).reshape(size, rows)
                decoded[name][column] = _column(planes, kind)
                offset += rows * size
        return document, decoded


def encode(kind: bytes, document: dict[str, Any], **named_tables: Table) -> bytes:
    return pack(kind, document, named_tables, zlib.Z_DEFAULT_COMPRESSION)


def pack(
    kind: bytes, document: dict[str, Any], named_tables: dict[str, Table], level: int
) -> bytes:
    layout = [
        [name, tables.length(table), [[key, column.dtype.str[1:]] for key, column in table.items()]]
        for name, table in named_tables.items()
    ]
    text = json.dumps(document | {"tables": layout}, separators=(",", ":")).encode()
    parts = [len(text).to_bytes(4, "little"), text]
    for table in named_tables.values():
        # Like bytes side by side: the high ones are mostly zero and then cost almost nothing.
        for column in map(np.ascontiguousarray, table.values()):
            parts.append(column.view(np.uint8).reshape(-1, column.itemsize).T.tobytes())
    payload = zlib.compress(b"".join(parts), level)
    checksum = zlib.crc32(payload, zlib.crc32(kind))
    return _FRAMING.pack(_MARKER, kind, len(payload), checksum) + payload


def intact(data: bytes | mmap.mmap, offset: int) -> Iterator[tuple[int, Chunk]]:
    """The chunks from `offset` on, each with its own."""
    while 0 <= (offset := data.find(_MARKER, offset)) <= len(data) - _FRAMING.size:
        _, kind, size, checksum = _FRAMING.unpack_from(data, offset)
        end = offset + _FRAMING.size + size
        raw = data[offset:end] if end <= len(data) else b""
        if not raw or zlib.crc32(memoryview(raw)[_FRAMING.size :], zlib.crc32(kind)) != checksum:
            offset += 1
            continue
        yield offset, Chunk(kind, raw)
        offset = end


class Extent(NamedTuple):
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
        magic, version, complement = _PREAMBLE.unpack(self._data[:16].ljust(16, b"\0"))
        if magic == MAGIC and version ^ complement == 0xFFFFFFFF and version > VERSION:
            raise TausampleError(
                f"{path} has format version {version}; this tausample reads up to {VERSION}.",
                "Upgrade tausample.",
            )

    def __iter__(self) -> Iterator[Chunk]:
        self.damaged_bytes = max(len(self._data) - len(PREAMBLE), 0)
        for _, chunk in intact(self._data, len(PREAMBLE)):
            self.damaged_bytes -= len(chunk.raw)
            yield chunk
