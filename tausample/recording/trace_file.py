"""The file of single events that --trace writes beside a collector's own."""

import contextlib
import mmap
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.errors import TausampleError
from tausample.recording import checks, chunks, schema

VERSION = 1
SUFFIX = ".tst"
MAGIC = b"TAUTRCE\n"
_PREAMBLE = struct.Struct("<8sII")
PREAMBLE = _PREAMBLE.pack(MAGIC, VERSION, VERSION ^ 0xFFFFFFFF)
CALLS, EVENTS, COMMIT = b"CALL", b"EVNT", b"CMIT"
# An edge is twice its place, plus 1 at a call's end. This one ends all of its thread's calls.
EXEC = 1
COLUMNS = {
    "edges": ("time", "edge"),
    "samples": ("time", "place", "stack", "end", "weight"),
    "waits": ("time", "length", "place", "stack", "end", "cause"),
    "messages": ("time", "kind", "peer", "bytes", "tag", "communicator"),
    "gauges": ("time", "gauge", "value"),
}
PLACES = {"place": "u4", "context": "u8", "is_timer": "u1"}
_BOUNDS = {"time": schema.LONGEST_TIME, "kind": 4, "gauge": 1 << 32}
_FASTEST = 1  # of zlib's levels


def path_beside(collector_file: Path) -> Path:
    return collector_file.with_suffix(SUFFIX)


def empty(name: str) -> Table:
    return {each: np.zeros(0, float if each == "value" else np.int64) for each in COLUMNS[name]}


def _narrowed(column: Array) -> Array:
    if column.dtype.kind == "f" or column.min() < 0:
        return column
    return column.astype(np.min_scalar_type(column.max()))


def encode(thread: int, named: dict[str, Table]) -> bytes:
    """The chunks for one thread's tables, each of which is in time order and not empty."""
    start = min(int(table["time"][0]) for table in named.values())
    document = {"thread": thread, "start": start}
    stored = {}
    for name, table in named.items():
        steps = table | {"time": np.diff(table["time"], prepend=start)}
        stored[name] = {column: _narrowed(steps[column]) for column in COLUMNS[name]}
    calls = {"edges": stored.pop("edges")} if "edges" in stored else {}
    return b"".join(
        chunks.pack(kind, document, parts, _FASTEST)
        for kind, parts in ((CALLS, calls), (EVENTS, stored))
        if parts
    )


def encode_commit(until: int, places: Table, gauges: list[tuple[str, str]]) -> bytes:
    return chunks.encode(COMMIT, {"until": until, "gauges": gauges}, places=places)


def _tables_of(chunk: chunks.Chunk) -> dict[str, Table]:
    document, found = chunk.decode()
    named = {}
    for name in found.keys() & COLUMNS.keys():
        table = {n: found[name][n].astype(c.dtype) for n, c in empty(name).items()}
        for column in table.keys() & _BOUNDS.keys():
            values = table[column].view(np.uint64)  # a negative one is then huge
            checks.require(values.max(initial=0) < _BOUNDS[column])
        named[name] = table | {"time": np.cumsum(table["time"]) + document["start"]}
    return named


class _Heading(msgspec.Struct):
    thread: schema.Id
    start: schema.Time


class _Extent(NamedTuple):
    start: int
    end: int


class TraceFile:
    """Reads a trace file one thread at a time. Nothing after its last commit counts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.until = self.damaged_bytes = 0
        self.gauges: list[tuple[str, str]] = []  # name and unit
        self._extents: dict[tuple[int, bytes], list[_Extent]] = defaultdict(list)
        self._malformed: set[int] = set()  # their starts; that shows only as they are read
        self._places = [schema.table_of(PLACES, [])]
        with self._mapped() as data:
            self._check_version(data[: _PREAMBLE.size])
            self._index(data)
        self.places = tables.drained(self._places)
        self.threads = sorted({thread for thread, _ in self._extents})

    @contextlib.contextmanager
    def _mapped(self) -> Iterator[mmap.mmap | bytes]:
        try:
            with self.path.open("rb") as file:
                is_empty = not self.path.stat().st_size
                data = None if is_empty else mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        except OSError as error:
            raise TausampleError(
                f"Cannot read {self.path}: {error.strerror}.", "Check its permissions."
            ) from error
        with data or contextlib.nullcontext():
            yield data or b""

    def _check_version(self, front: bytes) -> None:
        magic, version, complement = _PREAMBLE.unpack(front.ljust(_PREAMBLE.size, b"\0"))
        if magic == MAGIC and version ^ complement == 0xFFFFFFFF and version > VERSION:
            raise TausampleError(
                f"{self.path} has format version {version}; this tausample reads up to {VERSION}.",
                "Upgrade tausample.",
            )

    def _index(self, data: mmap.mmap | bytes) -> None:
        uncommitted: list[tuple[tuple[int, bytes], _Extent]] = []
        reached, allowance = len(PREAMBLE), chunks.Allowance(self.path)
        for offset, chunk in chunks.intact(data, reached):
            with contextlib.suppress(*chunks.MALFORMED):
                extent = _Extent(offset, offset + len(chunk.raw))
                if chunk.kind == COMMIT:
                    self._commit(*chunk.decode(allowance))
                    for key, each in uncommitted:
                        self._extents[key].append(each)
                    uncommitted = []
                elif chunk.kind in (CALLS, EVENTS):
                    thread = msgspec.convert(chunk.document(allowance), _Heading).thread
                    uncommitted.append(((thread, chunk.kind), extent))
                self.damaged_bytes += offset - reached
                reached = extent.end
        self.damaged_bytes += max(len(data) - reached, 0)

    def _commit(self, document: dict[str, Any], parts: dict[str, Table]) -> None:
        gauges = msgspec.convert(document["gauges"], list[tuple[str, str]])
        until = msgspec.convert(document["until"], schema.Time)
        self._places.append({name: parts["places"][name].astype(PLACES[name]) for name in PLACES})
        self.until, self.gauges = until, gauges or self.gauges

    def _parts(self, thread: int, kind: bytes) -> Iterator[tuple[str, Table]]:
        with self._mapped() as data:
            for start, end in self._extents.get((thread, kind), ()):
                try:
                    yield from _tables_of(chunks.Chunk(kind, data[start:end])).items()
                except chunks.MALFORMED:
                    if start not in self._malformed:
                        self.damaged_bytes += end - start
                    self._malformed.add(start)

    def events(self, thread: int) -> dict[str, Table]:
        """All the thread's tables but its edges, in time order."""
        parts = {name: [empty(name)] for name in COLUMNS}
        for name, table in self._parts(thread, EVENTS):
            parts[name].append(table)
        return {name: in_time_order(tables.drained(parts[name])) for name in parts}

    def edges(self, thread: int, start: int, end: int) -> Table:
        """The starts and ends of calls, in time order. Before `start`, only the last of each."""
        earlier, parts = empty("edges"), []
        for _, table in (each for each in self._parts(thread, CALLS) if each[0] == "edges"):
            first, last = table["time"].searchsorted([start, end + 1])
            parts.append(tables.take(table, np.arange(first, last)))
            if first:
                earlier = tables.concatenate([earlier, tables.take(table, np.arange(first))])
                earlier, starts = tables.grouped(in_time_order(earlier), ["edge"])
                earlier = tables.take(earlier, np.append(starts[1:], len(earlier["edge"])) - 1)
        return in_time_order(tables.drained([earlier, *parts]))


def in_time_order(table: Table) -> Table:
    if (table["time"][1:] >= table["time"][:-1]).all():
        return table
    return tables.take(table, np.argsort(table["time"], kind="stable"))
