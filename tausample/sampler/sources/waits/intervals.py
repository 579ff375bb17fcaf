"""Files off-CPU intervals under their threads, timers and slices, a batch at a time."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tausample.backend import events
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.recording import schema
from tausample.recording.schema import Cause, End
from tausample.sampler.processes.tracker import Process, Thread
from tausample.sampler.store.stacks import EMPTY_STACK
from tausample.sampler.store.store import Store

_COLUMNS = "context", "is_blocked", "count", "time"


class Place(NamedTuple):
    """Where and why a thread was blocked."""

    stack: int
    end: int
    cause: int


UNKNOWN = Place(EMPTY_STACK, End.ROOT, Cause.UNKNOWN)


def measured(store: Store, thread: Thread, event: events.Waited) -> Table:
    """Returns an event's intervals: start, end, context, is_blocked, count and time.

    `time` leaves out pauses. Call it as the event comes, while the log of contexts reaches back.
    """
    # Before its exec, a launched program is still tausample.
    starts = np.maximum(event.starts, store.processes.start_of(thread))
    ends = np.maximum(event.ends, starts)
    times = store.pauses.measured_between(thread.process, starts, ends)
    if log := store.arenas.log_of(thread):
        contexts = log.contexts_at(store.ticks.at_each((starts + ends) // 2))
    else:
        contexts = np.full(len(starts), schema.ROOT_CONTEXT, np.uint64)
    return {
        "start": starts,
        "end": ends,
        "context": contexts,
        "is_blocked": event.is_blocked,
        "count": np.where(times > 0, event.counts, 0),
        "time": times,
    }


class _Part(NamedTuple):
    """Intervals of one thread that share a place and a slice."""

    thread: int
    place: Place
    moment: int  # in that slice
    intervals: Table


class Intervals:
    """The intervals of the present batch, until `commit` sums them into the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._parts: list[_Part] = []
        self._traced: list[_Part] = []
        self._delays: list[events.WakeUpDelay] = []
        # By thread, and then by context and place: wake-ups, and the time taken for blocked.
        self._woken: dict[int, dict[tuple[int, Place], tuple[int, int]]] = defaultdict(dict)

    def add(self, thread: Thread, intervals: Table, place: Place) -> None:
        """Adds a table from `measured`. `place` is that of the blocked intervals among them."""
        schedule, number = self._store.schedule, thread.record.id
        first, last = int(intervals["start"][0]), int(intervals["end"][-1])
        latest = schedule.rounded(last)
        if cuts := schedule.cuts_between(first, latest):
            for begin, end in itertools.pairwise([first, *cuts, last]):
                part = self._between(thread.process, intervals, begin, end)
                self._parts.append(_Part(number, place, min(end, latest), part))
        else:
            self._parts.append(_Part(number, place, latest, intervals))

    def _between(self, process: Process, intervals: Table, begin: int, end: int) -> Table:
        """Returns what lies between two moments of each interval. It counts where it starts."""
        part = tables.take(intervals, (intervals["end"] > begin) & (intervals["start"] < end))
        starts, ends = np.maximum(part["start"], begin), np.minimum(part["end"], end)
        return part | {
            "count": np.where(part["start"] >= begin, part["count"], 0),
            "time": self._store.pauses.measured_between(process, starts, ends),
        }

    def trace(self, thread: Thread, intervals: Table, place: Place) -> None:
        """Adds whole waits to --trace, if that is on."""
        if self._store.trace:
            self._traced.append(_Part(thread.record.id, place, 0, intervals))

    def add_delay(self, event: events.WakeUpDelay) -> None:
        self._delays.append(event)

    def forget(self, thread: int) -> None:
        """Forgets a thread that has ended. Call it after the commit of its last intervals."""
        self._woken.pop(thread, None)

    def commit(self) -> None:
        """Hands the store all that has been added."""
        parts, traced, delays = self._parts, self._traced, self._delays
        self._parts, self._traced, self._delays = [], [], []
        if parts:
            self._commit_sums(parts)
        if traced:
            self._commit_traced(traced)
        for event in delays:
            self._move_wake_up_delay(event.thread, event.delay)

    def _commit_sums(self, parts: list[_Part]) -> None:
        keys = ["part", "context", "is_blocked"]
        sums = tables.sum_by(_joined(parts, _COLUMNS), keys)
        columns = (sums[name].tolist() for name in ("part", *_COLUMNS))
        for index, context, is_blocked, count, time in zip(*columns, strict=True):
            thread, place, moment, _ = parts[index]
            if is_blocked:
                wake_ups, blocked = self._woken[thread].get((context, place), (0, 0))
                self._woken[thread][context, place] = wake_ups + max(count, 1), blocked + time
            else:
                place = UNKNOWN._replace(cause=Cause.PREEMPTED)
            self.add_sum(thread, context, place, count=count, time=time, moment=moment)

    def add_sum(
        self, thread: int, context: int, place: Place, *, time: int, count: int = 0, moment: int = 0
    ) -> None:
        """Adds a row to the store. With a negative `time` it corrects earlier ones."""
        stack, end, cause = place
        if cause == Cause.UNKNOWN and not self._is_of_launcher(thread):
            self._store.losses["waits_not_read"] += count
            self._store.losses["blocked_time_not_read"] += time
        self._store.waits.add(
            thread, context, cause=cause, count=count, time=time, stack=(stack, end), moment=moment
        )

    def _is_of_launcher(self, thread_id: int) -> bool:
        """On a full node their waits are read only once in a slice, and reports leave them out."""
        thread = self._store.processes.threads.get(thread_id)
        return bool(thread and thread.process.is_launcher)

    def _commit_traced(self, parts: list[_Part]) -> None:
        assert self._store.trace
        waits = _joined(parts, ("end", "time", "context", "is_blocked"))
        keys = np.array([(each.thread, *each.place) for each in parts], np.int64)
        threads, stacks, ends, causes = keys[waits["part"]].T
        is_blocked = waits["is_blocked"]
        traced = {
            "thread": threads,
            "time": waits["end"],
            "length": waits["time"],
            "context": waits["context"],
            "stack": np.where(is_blocked, stacks, EMPTY_STACK),
            "end": np.where(is_blocked, ends, End.ROOT),
            "cause": np.where(is_blocked, causes, Cause.PREEMPTED),
        }
        self._store.trace.add_waits(tables.take(traced, waits["time"] > 0))

    def _move_wake_up_delay(self, thread: int, delay: int) -> None:
        """Turns some blocked time into preempted time.

        Switch records show no wake-up, so the wait for a CPU after a wake-up looked blocked.
        """
        woken = self._woken.pop(thread, {})
        wake_ups = sum(count for count, _ in woken.values())
        for (context, place), (count, time) in woken.items():
            if moved := min(delay * count // wake_ups, time):
                self.add_sum(thread, context, place, time=-moved)
                self.add_sum(thread, context, UNKNOWN._replace(cause=Cause.PREEMPTED), time=moved)


def _joined(parts: list[_Part], names: tuple[str, ...]) -> Table:
    """Returns some columns of all parts, and each row's index in `parts` as the column `part`."""
    lengths = [tables.length(each.intervals) for each in parts]
    columns: dict[str, Array] = {"part": np.repeat(np.arange(len(parts)), lengths)}
    return columns | {n: np.concatenate([each.intervals[n] for each in parts]) for n in names}
