"""The perf backend's waits, from the kernel's record of each switch. No Python runs for each."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tausample import tables
from tausample.bpf import events
from tausample.bpf.perf_events import Record
from tausample.sampler.perf_threads import PerfThread, State

_SWITCH = np.dtype(
    [
        *(("type", "u4"), ("misc", "u2"), ("size", "u2")),
        *(("pid", "u4"), ("tid", "u4"), ("time", "i8"), ("cpu", "u4"), ("padding", "u4")),
    ]
)
_IS_OUT, _IS_PREEMPTED = 1 << 13, 1 << 14


class Switches:
    def __init__(self) -> None:
        self._later = np.zeros(0, _SWITCH)
        self._due: dict[int, tables.Array] = {}  # by tid, in time order
        self.lost = 0

    def _parse(self, data: bytes) -> Iterator[tables.Array]:
        at = 0
        while at < len(data):
            records = np.frombuffer(data, _SWITCH, (len(data) - at) // _SWITCH.itemsize, at)
            others = np.flatnonzero(records["type"] != Record.SWITCH)
            yield (records := records[: others[0]] if len(others) else records)
            if (at := at + records.nbytes) < len(data):
                if data[at] == Record.LOST:
                    self.lost += int.from_bytes(data[at + 16 : at + 24], "little")
                at += max(int.from_bytes(data[at + 6 : at + 8], "little"), 8)

    def add(self, rings: Sequence[bytes], now: int) -> None:
        parts = (records for data in rings for records in self._parse(data))
        records = np.concatenate([self._later, *self._due.values(), *parts])
        self._later, records = records[records["time"] > now], records[records["time"] <= now]
        records = records[np.lexsort([records["time"], records["tid"]])]
        tids, starts = np.unique(records["tid"], return_index=True)
        self._due = dict(zip(tids.tolist(), np.split(records, starts[1:]), strict=False))

    def of_ended(self, thread: PerfThread, end: int) -> Iterator[events.Waited]:
        """Its id may go to another thread."""
        records = self._due.pop(thread.tid, self._later[:0])
        count = int(records["time"].searchsorted(end, "right"))
        self._due[thread.tid] = records[count:]
        if count:
            yield _waits_of(thread, records[:count])

    def of_all(self, threads: Mapping[int, PerfThread]) -> Iterator[events.Waited]:
        """The waits that have ended."""
        due, self._due = self._due, {}
        return (
            _waits_of(threads[tid], each)
            for tid, each in due.items()
            if len(each) and tid in threads
        )


def _waits_of(thread: PerfThread, records: tables.Array) -> events.Waited:
    times, misc = records["time"], records["misc"]
    off = np.where(misc & _IS_PREEMPTED, State.PREEMPTED, State.BLOCKED)
    after = np.where(misc & _IS_OUT, off, State.RUNNING)
    before, since = np.append(thread.state, after[:-1]), np.append(thread.state_since, times[:-1])
    # Two switches out in a row mean that records were lost; what happened between is not known.
    ended = (after == State.RUNNING) & (before != State.RUNNING)
    counts = np.ones(len(times), np.int64)
    counts[0] = not thread.is_wait_counted
    thread.state, thread.state_since, thread.is_wait_counted = (
        State(after[-1]),
        int(times[-1]),
        False,
    )
    thread.note_cpus(records["cpu"].astype(int))
    thread.preempted_time += int((times - since)[ended & (before == State.PREEMPTED)].sum())
    is_blocked = before[ended] == State.BLOCKED
    return events.Waited(
        int(times[-1]), thread.id, since[ended], times[ended], is_blocked, counts[ended]
    )
