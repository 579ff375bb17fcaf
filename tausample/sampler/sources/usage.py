"""Reads the kernel's counts of I/O calls and page faults, for the threads that it has worked for.

A thread is read when its time in the kernel, or waiting for I/O, has grown notably. So one that
only computes is never read, and a long run reads the others ever more rarely. The counts are gone
with their thread, which leaves its last slice out of them.
"""

import mmap
from collections import Counter
from typing import NamedTuple

from tausample.backend import events
from tausample.columns import tables
from tausample.recording import schema
from tausample.sampler.processes.tracker import Thread
from tausample.sampler.sources.base import Source
from tausample.sampler.store.store import Store
from tausample.sampler.system import procfs

# A thread is read again after this much more time, and this share of what it had before.
_LEAST_TIME, _LEAST_GROWTH = 40_000_000, 0.15
# That time must also be this share of the thread's life, since less makes no finding.
_LEAST_SHARE = 0.02
_MOST_IN_A_SLICE = 256  # threads, each of which takes about 50 microseconds
_IO_FIELDS = ("syscr", "syscw", "rchar", "wchar", "read_bytes", "write_bytes")


class _Reading(NamedTuple):
    io: list[int]  # in the order of _IO_FIELDS
    faults: int


def _read(thread: Thread) -> tuple[_Reading, int] | None:
    """Returns a thread's counts and its process's peak in pages; None if it has gone."""
    pid, tid = thread.process.record.pid, thread.record.tid
    io = procfs.fields(f"/proc/{pid}/task/{tid}/io")  # empty in a kernel that does not count
    faults, peak = procfs.minor_faults(pid, tid), procfs.peak_kilobytes(pid, tid)
    if faults is None or peak is None:
        return None
    counts = [int(io.get(name, 0)) for name in _IO_FIELDS]
    return _Reading(counts, faults), peak * 1024 // mmap.PAGESIZE


def _faults_of_node() -> tuple[int, int]:
    """Returns all page faults so far, and those that NUMA balancing has provoked."""
    words = procfs.read("/proc/vmstat").split()
    counts = dict(zip(words[::2], words[1::2], strict=False))
    return int(counts.get(b"pgfault", 0)), int(counts.get(b"numa_hint_faults", 0))


class UsageSource(Source):
    """The source of `schema.Usage`."""

    event_types = (events.ThreadStarted, events.ThreadStatus)

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        # These are by thread. The first two are its time in the kernel or waiting for I/O.
        self._read_time: Counter[int] = Counter()
        self._unread_time: Counter[int] = Counter()
        # A thread that was attached to has counts from before, so its first reading is its zero.
        self._zeros: dict[int, _Reading | None] = {}
        is_balancing = procfs.read_line("/proc/sys/kernel/numa_balancing").strip(b"0\n")
        self._earlier_faults = _faults_of_node() if is_balancing else None

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.ThreadStarted):
            if event.existed and event.pid not in self.store.processes.held_pids:
                self._zeros[event.thread] = None
        elif isinstance(event, events.ThreadStatus) and event.ended:
            for by_thread in (self._read_time, self._zeros):
                by_thread.pop(event.thread, None)

    def _add_times(self) -> None:
        store = self.store
        store.gather_single_samples()
        for samples in store.samples:
            if (is_meant := store.stacks.are_in_kernel(samples["stack"])).any():
                rows = {name: samples[name][is_meant] for name in ("thread", "time")}
                sums = tables.sum_by(rows, ["thread"])
                pairs = zip(sums["thread"].tolist(), sums["time"].tolist(), strict=True)
                self._unread_time.update(dict(pairs))
        self._unread_time.update(store.waits.perhaps_for_io)
        store.waits.perhaps_for_io.clear()

    def _due_threads(self) -> list[Thread]:
        """Returns the threads to read, the most overdue first, and forgets those that ended."""
        processes, due = self.store.processes, []
        for id, unread in self._unread_time.most_common():
            thread = processes.threads.get(id)
            if thread is None or thread.record.end is not None or thread.process.is_launcher:
                del self._unread_time[id]
                continue
            life, earlier = self.store.reached - processes.start_of(thread), self._read_time[id]
            if unread >= max(_LEAST_TIME, _LEAST_GROWTH * earlier, _LEAST_SHARE * life - earlier):
                due.append(thread)
        return due[:_MOST_IN_A_SLICE]

    def _share_of_real_faults(self) -> float:
        """Returns the share of the node's faults that were not provoked to find where pages lie."""
        if self._earlier_faults is None:
            return 1
        (faults, hints), (earlier, earlier_hints) = _faults_of_node(), self._earlier_faults
        return max(1 - (hints - earlier_hints) / max(faults - earlier, 1), 0)

    def flush(self, is_last: bool) -> None:
        self._add_times()
        if not (due := self._due_threads()):
            return
        real_share = self._share_of_real_faults()
        for thread in due:
            id = thread.record.id
            self._read_time[id] += self._unread_time.pop(id)
            if (found := _read(thread)) is None:
                continue
            reading, peak_pages = found
            zero = self._zeros.get(id, _Reading([0] * len(_IO_FIELDS), 0))
            if zero is None:
                self._zeros[id] = reading
                continue
            io = [max(now - then, 0) for now, then in zip(reading.io, zero.io, strict=True)]
            reads, writes, bytes_read, bytes_written, from_storage, to_storage = io
            self.store.writer.define(
                schema.Usage(
                    id=id,
                    reads=reads,
                    writes=writes,
                    bytes_read=bytes_read,
                    bytes_written=bytes_written,
                    bytes_from_storage=from_storage,
                    bytes_to_storage=to_storage,
                    faults=round(max(reading.faults - zero.faults, 0) * real_share),
                    peak_pages=peak_pages,
                )
            )
