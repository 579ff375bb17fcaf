"""Streams single events to a trace file, in bounded memory and up to a size."""

import contextlib
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.linux import private_files
from tausample.recording import copies, schema, trace_file
from tausample.recording.writer import AsOwner

_MOST_HELD_ROWS = 1 << 17
_CACHED_HASHES = 1 << 14
# Kept free for the last commit.
_COMMIT_BYTES, _PLACE_BYTES = 512, 14
_MOST_TRIES = 6
_COMMITS_WAITED = 3
# On a full disk the profile gets a quarter of the trace's room, or this much.
_MOST_GIVEN_BYTES = 32 << 20
AT_MAX_SIZE = "--max-size"


class _Places:
    """Gives each context hash a small number, its place, when an event first has it.

    The context's id is known only at the slice's end, so commits map the places to ids.
    """

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}
        self._waiting: list[tuple[int, int, int]] = []  # hash, place, and commits waited
        self._last = 0
        self._hashes = np.zeros(_CACHED_HASHES, np.uint64)
        self._cached = np.zeros(_CACHED_HASHES, np.int64)

    def __len__(self) -> int:
        return len(self._waiting)

    def _number(self, context_hash: int) -> int:
        if context_hash not in self._numbers:
            self._last = self._numbers[context_hash] = self._last + 1
            self._waiting.append((context_hash, self._last, 0))
        return self._numbers[context_hash]

    def of(self, hashes: Array) -> Array:
        slots = (hashes.view(np.int64) >> 20) & (_CACHED_HASHES - 1)
        numbers: Array = self._cached.take(slots)
        missed = np.flatnonzero((self._hashes.take(slots) != hashes) | (numbers == 0))
        if len(missed):
            distinct, firsts, group = np.unique(hashes[missed], True, True)
            found = np.array(list(map(self._number, distinct.tolist())))
            numbers[missed] = found[group]
            self._hashes[slots[missed[firsts]]], self._cached[slots[missed[firsts]]] = (
                distinct,
                found,
            )
        return numbers

    def settle(self, place_of: Callable[[int], tuple[int, bool]], is_last: bool) -> Table:
        rows, waiting = [], []
        for context_hash, number, age in self._waiting:
            context, is_timer = place_of(context_hash)
            if context == schema.UNKNOWN_CONTEXT and age < _COMMITS_WAITED and not is_last:
                waiting.append((context_hash, number, age + 1))
            else:
                rows.append((number, context, is_timer))
        self._waiting = waiting
        if len(self._numbers) > _CACHED_HASHES:
            self._numbers, self._cached[:] = {}, 0
        return schema.table_of(trace_file.PLACES, rows)


def _by_thread(table: Table) -> Iterator[tuple[int, Table]]:
    threads = table.pop("thread")
    if (threads[1:] < threads[:-1]).any():
        order = np.argsort(threads, kind="stable")
        table, threads = tables.take(table, order), threads[order]
    starts = np.flatnonzero(np.diff(threads, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(threads)], strict=False):
        own = {name: column[start:end] for name, column in table.items()}
        yield int(threads[start]), trace_file.in_time_order(own)


def _encoded(named: dict[str, Table]) -> bytes:
    by_thread: dict[int, dict[str, Table]] = defaultdict(dict)
    for name, table in named.items():
        for thread, own in _by_thread(dict(table)):
            by_thread[thread][name] = own
    return b"".join(trace_file.encode(*each) for each in by_thread.items())


def _before(named: dict[str, Table], moment: int) -> dict[str, Table]:
    return {name: tables.take(table, table["time"] < moment) for name, table in named.items()}


class TraceWriter:
    """Writes a trace file, and keeps `status` up to date. Times are as in the recording."""

    def __init__(self, path: Path, max_size: int, as_owner: AsOwner) -> None:
        with as_owner():
            self._file = private_files.create(path)
        self.path, self._as_owner, self._max_size = path, as_owner, max_size
        self._has_ended = False  # the file stays open all the same, in case it is deleted
        self.places, self.status = _Places(), schema.TraceStatus()
        self._gauges: dict[tuple[str, str], int] = {}
        self._gauge_bytes = self._gauges_written = self._held_rows = self._committed = 0
        self._held: dict[str, list[Table]] = defaultdict(list)
        self._complete_until = 0
        self._cut: int | None = None  # once the rest cannot fit: when the trace is to end
        self._append(trace_file.PREAMBLE)
        self._commits = deque([(self.status.bytes, 0, 0)])  # bytes, events and time reached

    def gauge(self, name: str, unit: str) -> int:
        if (name, unit) not in self._gauges:
            self._gauge_bytes += len(ascii(name)) + 16
        return self._gauges.setdefault((name, unit), len(self._gauges))

    def add(self, name: str, table: Table) -> None:
        """Adds events. The table has a column `thread` besides those of trace_file.COLUMNS."""
        if self._cut is not None:
            table = tables.take(table, table["time"] < self._cut)
        if self.status.stopped is None and tables.length(table):
            kinds = trace_file.empty(name) | {"thread": np.zeros(0, np.int64)}
            self._held[name].append(
                {n: table[n].astype(c.dtype, copy=False) for n, c in kinds.items()}
            )
            self._held_rows += tables.length(table)
            if self._held_rows > _MOST_HELD_ROWS:
                self._flush(is_complete=False)

    def reach(self, moment: int) -> None:
        """Promises that all events before `moment` will have been added by the next commit."""
        self._complete_until = moment

    def _stop(self, moment: int, why: str) -> None:
        if self.status.stopped is None:
            self.status.stopped, self.status.why_stopped = max(moment, self._committed), why

    def _append(self, data: bytes) -> bool:
        try:
            copies.write_at(self._file, self.status.bytes, data)
        except OSError as error:
            self._stop(self._committed, error.strerror or "a failed write")
            with contextlib.suppress(OSError):  # the room may be the profile's last
                os.ftruncate(self._file.fileno(), self.status.bytes)
            return False
        self.status.bytes += len(data)
        return True

    def _flush(self, is_complete: bool) -> None:
        """Writes the held events. Near the size limit they wait for earlier ones to arrive."""
        named = {name: tables.drained(parts) for name, parts in self._held.items()}
        self._held, self._held_rows = defaultdict(list), 0
        room = self._max_size - self.status.bytes - _COMMIT_BYTES
        room -= self._gauge_bytes + _PLACE_BYTES * len(self.places)
        data = _encoded(named)
        for tries in range(_MOST_TRIES + 1):
            if len(data) <= max(room, 0):
                break
            times = np.concatenate([table["time"] for table in named.values()])
            share = 0.9 * max(room, 0) / len(data) if tries < _MOST_TRIES else 0
            self._cut = int(np.quantile(times, share, method="lower"))
            named = _before(named, self._cut)
            data = _encoded(named)
        if self._cut is not None and not is_complete:
            self._held.update({name: [table] for name, table in named.items()})
        elif data and self._append(data):
            for name, table in named.items():
                count = (~table["edge"] & 1).sum() if name == "edges" else tables.length(table)
                self.status.events += int(count)
        if self._cut is not None and is_complete:
            self._stop(min(self._cut, self._complete_until), AT_MAX_SIZE)

    def commit(self, place_of: Callable[[int], tuple[int, bool]], is_last: bool) -> None:
        """Makes the events so far count. Call it after the slice that defines their ids."""
        if self._has_ended:
            return
        self._flush(is_complete=True)
        stopped = self.status.stopped
        is_last |= stopped is not None
        self._committed = self._complete_until if stopped is None else stopped
        gauges = [*self._gauges] if len(self._gauges) > self._gauges_written else []
        self._gauges_written = len(self._gauges)
        places = self.places.settle(place_of, is_last)
        data = trace_file.encode_commit(self._committed, places, gauges)
        if self.status.bytes + len(data) <= self._max_size:
            if self._append(data):
                self._remember_commit()
        else:
            self._stop(self._committed, AT_MAX_SIZE)
        self._has_ended = is_last

    def _remember_commit(self) -> None:
        """Keeps the recent commits. The oldest of them is the one that `give_way` goes back to."""
        size, commits = self.status.bytes, self._commits
        commits.append((size, self.status.events, self._committed))
        while len(commits) > 2 and size - commits[1][0] >= min(size // 4, _MOST_GIVEN_BYTES):
            commits.popleft()

    def give_way(self, why: str) -> bool:
        """Ends the trace at an earlier commit, so that the profile has room. It does so once."""
        if not self._commits:
            return False
        size, events, until = self._commits[0]
        self._commits.clear()
        try:
            os.ftruncate(self._file.fileno(), size)
        except OSError:
            return False
        self._has_ended = True
        self._held.clear()
        status = self.status
        status.bytes, status.events, status.stopped, status.why_stopped = size, events, until, why
        return True

    @property
    def is_in_place(self) -> bool:
        """False once the file has been deleted, moved or replaced."""
        with self._as_owner():
            return copies.is_at(self._file, self.path)

    def write_again(self, path: Path) -> None:
        """Copies all that is written to `path`, and goes on there."""
        with self._as_owner():
            old, self._file = self._file, copies.replace(path, copies.blocks_of(self._file))
        self.path = path
        old.close()

    def close(self) -> None:
        self._has_ended = True
        self._file.close()
