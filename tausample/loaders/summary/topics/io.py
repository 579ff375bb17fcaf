"""The run summary's line on `--io`."""

from dataclasses import dataclass, field
from typing import Any, Self

from tausample.catalog import io
from tausample.catalog.events import Attribute, EventType
from tausample.loaders.summary.topics import Topic
from tausample.text.printable import counted


@dataclass
class Totals(Topic):
    """The bytes and calls of reading and writing, and the files."""

    key = "io"
    label = "I/O"
    kinds = (io.BYTES, io.BANDWIDTH, io.TIME, io.OTHER_BYTES)
    is_in_event_counts = False  # there are six for each file

    bytes_read: int = 0
    reads: int = 0
    bytes_written: int = 0
    writes: int = 0
    files: set[Attribute] = field(default_factory=set)
    # What only /proc has shown. It is no part of the figures above.
    other_bytes_read: int = 0
    other_bytes_written: int = 0

    def add_event(self, event: EventType, *, count: int, total: float) -> None:
        is_write = event.attributes.get("direction") == io.WRITE
        if event.is_a(io.OTHER_BYTES) and is_write:
            self.other_bytes_written += round(total)
        elif event.is_a(io.OTHER_BYTES):
            self.other_bytes_read += round(total)
        if not event.is_a(io.BYTES):
            return
        if "file" in event.attributes:  # its values are in the event for all files too
            self.files.add(event.attributes["file"])
        elif is_write:
            self.bytes_written += round(total)
            self.writes += count
        else:
            self.bytes_read += round(total)
            self.reads += count

    def add(self, other: Self) -> None:
        self.bytes_read += other.bytes_read
        self.reads += other.reads
        self.bytes_written += other.bytes_written
        self.writes += other.writes
        self.files |= other.files
        self.other_bytes_read += other.other_bytes_read
        self.other_bytes_written += other.other_bytes_written

    def line(self) -> str | None:
        parts = []
        if self.files:
            read = f"{self.bytes_read:,} bytes in {counted(self.reads, 'read')}"
            written = f"{self.bytes_written:,} in {counted(self.writes, 'write')}"
            parts.append(f"{read}, {written}, of {counted(len(self.files), 'file')}")
        if self.other_bytes_read or self.other_bytes_written:
            read, written = f"{self.other_bytes_read:,}", f"{self.other_bytes_written:,}"
            parts.append(f"{read} bytes read and {written} written with no file known")
        return "; ".join([*parts, "see --view io"]) if parts else None

    def as_json(self) -> dict[str, Any] | None:
        return vars(self) | {"files": len(self.files)} if self.line() else None
