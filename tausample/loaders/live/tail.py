"""Follows one collector's file, and reads each of its chunks once."""

import os
import time
from collections import deque
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tausample.recording import checks, chunks, schema
from tausample.recording.reader import CollectorFile

# A collector's own slices are shorter than this. Longer ones are merged from earlier ones.
_LONGEST_FRESH_SLICE = 3_000_000_000


class _Packed(NamedTuple):
    """A slice that has not been unpacked."""

    start: int
    end: int
    chunk: chunks.Chunk


class Tail:
    """A file's definitions and status, and the slices of its last `span` nanoseconds or more."""

    def __init__(self, path: Path, span: int) -> None:
        self.file = CollectorFile(path)  # without slices
        self.grown_at = time.monotonic()
        self._span, self._slices = span, deque[_Packed]()
        self._open: BinaryIO | None = None
        self._offset = 0

    @property
    def start(self) -> int:
        return self._slices[0].start if self._slices else 0

    @property
    def end(self) -> int:
        return self._slices[-1].end if self._slices else 0

    @property
    def inode(self) -> int | None:
        return os.fstat(self._open.fileno()).st_ino if self._open else None

    def read_on(self) -> bool:
        """Takes in what has been appended, and returns whether that has a new slice.

        The file is opened anew each time, which is what makes NFS show its new end.
        """
        end_before = self.end
        try:
            present = self.file.path.open("rb")
        except FileNotFoundError:  # its collector goes on writing to it, and restores it soon
            present = None
        if present and self._open and os.fstat(present.fileno()).st_ino != self.inode:
            # The new file has merged the slices that the old one still has apart.
            self._read_rest()
            self._offset = 0
        if present:
            self.close()
            self._open = present
        self._read_rest()
        if self.end > end_before:
            self.grown_at = time.monotonic()
        return self.end > end_before

    def _read_rest(self) -> None:
        if not self._open:
            return
        try:
            if os.fstat(self._open.fileno()).st_size < self._offset:  # cut back on a full disk
                self._offset = 0
            self._open.seek(self._offset)
            data = self._open.read()
        except OSError:  # NFS has dropped a file that was replaced
            return
        if not self._offset:
            self.file.version = chunks.readable_version(self.file.path, data)
        start, allowance = self._offset, chunks.Allowance(self.file.path)
        for offset, chunk in chunks.intact(data, 0):
            try:
                is_lasting = self._take(chunk, allowance)
            except chunks.MALFORMED:
                self.file.damaged_bytes, is_lasting = self.file.damaged_bytes + len(chunk.raw), True
            if is_lasting:
                self._offset = start + offset + len(chunk.raw)

    def _take(self, chunk: chunks.Chunk, allowance: chunks.Allowance) -> bool:
        """Returns False for a slice of no length, which the writer's next chunk may overwrite."""
        if chunk.kind != chunks.SLICE:
            self.file.take_in(chunk, allowance)
            return True
        start, end = checks.span(chunk.document(allowance))
        if end > max(start, self.end):
            self._add(_Packed(start, end, chunk))
        return end > start

    def _add(self, piece: _Packed) -> None:
        slices = self._slices
        is_after_merged = slices and slices[-1].end - slices[-1].start > max(
            _LONGEST_FRESH_SLICE, self._span
        )
        if is_after_merged or piece.start < self.end:
            slices.clear()
        slices.append(piece)
        while len(slices) > 1 and piece.end - slices[1].start >= self._span:
            slices.popleft()

    def slices(self) -> list[schema.Slice]:
        """Returns a fresh copy of the last slices."""
        own = self.file
        file = CollectorFile(own.path, version=own.version, header=own.header, modules=own.modules)
        allowance = chunks.Allowance(own.path)
        for piece in self._slices:
            try:
                file.take_in(piece.chunk, allowance)
            except chunks.MALFORMED:
                own.damaged_bytes = max(own.damaged_bytes, len(piece.chunk.raw))
        return file.slices

    def forget_ended(self) -> None:
        """Drops the threads and processes that ended before the last slices, but no rank."""
        file = self.file
        alive = [each for each in file.threads.values() if (each.end or self.end) >= self.start]
        kept = {each.process for each in alive}
        kept.update(each.id for each in file.processes.values() if each.mpi_since is not None)
        kept.update(file.processes.keys() - {each.process for each in file.threads.values()})
        for process in sorted(file.processes.values(), key=lambda each: -each.id):
            parent = file.processes.get(process.parent) if process.parent is not None else None
            is_rank = process.rank is not None and not (parent and parent.rank == process.rank)
            if process.id in kept or is_rank:
                kept.update([process.id, parent.id] if parent else [process.id])
        file.processes = {key: each for key, each in file.processes.items() if key in kept}
        # A process's first thread stays, so that no other is taken for its main thread.
        firsts = {t.process: t for t in sorted(file.threads.values(), key=lambda t: -t.id)}
        threads = [*(each for each in firsts.values() if each.process in kept), *alive]
        file.threads = {each.id: each for each in sorted(threads, key=lambda each: each.id)}

    def close(self) -> None:
        if self._open:
            self._open.close()
            self._open = None
