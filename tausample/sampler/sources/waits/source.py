"""Adds the perf backend's waits, and gives the long ones their cause and stack.

The backend reports when threads left and got a CPU, and nothing else. So after each batch, the
threads that it has left asleep are read. A reading counts once a later batch shows that the thread
did not run before the reading had finished. Until then, the wait's time is held back.
"""

import os
import time
from dataclasses import dataclass, field

import numpy as np

from tausample.backend import events
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.recording import schema
from tausample.recording.schema import Cause, End
from tausample.sampler.processes.tracker import Process, Thread
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.waits import gil, intervals
from tausample.sampler.sources.waits.intervals import UNKNOWN, Intervals, Place
from tausample.sampler.sources.waits.pace import SHORTEST_WORTH_A_LOOK, Budget, Pace
from tausample.sampler.sources.waits.reading import Reading, read_sleeper, stack_of, turns_of
from tausample.sampler.sources.waits.storms import Storms
from tausample.sampler.store.stacks import EMPTY_STACK
from tausample.sampler.store.store import Store

# A wait that is younger than this is not read yet. In a storm of short ones, it would be over.
_LEAST_AGE = 250_000
# Time that has been held back for this long goes into its slice as unknown, and is moved later.
_LONGEST_HOLD = 250_000_000


@dataclass(slots=True)
class _Sleep:
    """A wait that has not been seen to end. The backend reports it in pieces."""

    thread: Thread
    since: int
    reported_until: int
    switches_lost: int  # the backend's count when this wait was last known to be going on
    reading: Reading | None = None
    place: Place | None = None  # once it is settled
    held: list[Table] = field(default_factory=list)  # the pieces that wait for a place
    # By context: the count and time of those that could wait no longer. Only the time is filed.
    filed_as_unknown: dict[int, tuple[int, int]] = field(default_factory=dict)
    # Of all pieces together, for --trace.
    context: int = schema.ROOT_CONTEXT
    time: int = 0


class WaitSource(Source):
    """The source of waits, for a backend that reports context switches."""

    event_types = (events.Waited, events.WakeUpDelay, events.ThreadStatus)

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return store.backend.bpf is None and store.request.measures_waits

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._intervals, self._pace = Intervals(store), Pace(store.origin)
        self._budget = Budget(os.cpu_count() or 1)
        self._storms = Storms(store, self._budget)
        self._gil = gil.UnreadWaits()
        # All three are by thread, and the oldest comes first.
        self._sleeps: dict[int, _Sleep] = {}
        self._unread: dict[int, _Sleep] = {}
        self._unproved: dict[int, _Sleep] = {}
        self._ended_threads: list[int] = []
        self._batch_time = self._switches_lost = self._active_threads = 0

    def can_wait(self) -> bool:
        return not self._unread  # the backend looks for new sleepers

    def before_batch(self, batch: events.Batch) -> None:
        self._batch_time, self._active_threads = batch.time, 0
        self._switches_lost = self.store.backend.losses().get("switches_lost", 0)

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.Waited():
                thread = self.store.processes.threads.get(event.thread)
                if thread is None or thread.process.is_held or thread.record.end is not None:
                    return
                if len(event.ends) == 1 and event.ends[0] == self._batch_time:
                    self._add_open_wait(thread, event)
                else:
                    self._add_switches(thread, event)
            case events.WakeUpDelay():
                self._intervals.add_delay(event)
            case events.ThreadStatus():
                if sleep := self._sleeps.get(event.thread):
                    self._close(sleep, still_until=event.time)
                self._ended_threads.append(event.thread)

    def _add_open_wait(self, thread: Thread, event: events.Waited) -> None:
        """Takes the latest piece of a wait that is still going on."""
        piece = intervals.measured(self.store, thread, event)
        sleep, start = self._sleeps.get(event.thread), int(event.starts[0])
        if sleep and not (event.is_blocked[0] and self._goes_on(sleep, start)):
            self._close(sleep, still_until=0)
            sleep = None
        if event.is_blocked[0]:
            self._extend(sleep or self._open(thread, since=start), piece)
        else:
            self._add_finished(thread, piece)

    def _add_switches(self, thread: Thread, event: events.Waited) -> None:
        """Takes the waits that a thread has finished, and notes if it has begun another."""
        self._active_threads += 1
        sleep = self._sleeps.get(event.thread)
        finished = intervals.measured(self.store, thread, event) if len(event.ends) else {}
        if sleep:
            if finished and event.is_blocked[0] and self._goes_on(sleep, int(event.starts[0])):
                self._extend(sleep, {name: column[:1] for name, column in finished.items()})
                finished = {name: column[1:] for name, column in finished.items()}
                self._pace.note_wait(sleep.reported_until - sleep.since, sleep.reported_until)
            self._close(sleep, still_until=sleep.reported_until)
        if tables.length(finished):
            self._add_finished(thread, finished)
            longest = int(np.where(finished["is_blocked"], finished["time"], 0).max())
            if longest >= SHORTEST_WORTH_A_LOOK:
                self._pace.note_wait(longest, event.time)
        if not len(event.ends) or event.time > event.ends[-1]:
            self._open(thread, since=event.time)

    def _add_finished(self, thread: Thread, finished: Table) -> None:
        """Adds whole intervals that were not read."""
        if spans := self.store.waits.held.get(thread.record.tid):
            starts, is_held = finished["start"], np.zeros(tables.length(finished), bool)
            for began, end in spans.items():
                is_held |= finished["is_blocked"] & (starts >= began) & (starts < end)
            if is_held.any():
                held = tables.take(finished, is_held)
                held["context"] = np.full_like(held["context"], schema.ROOT_CONTEXT)
                self._intervals.add(thread, held, self._place_of_held())
                self._intervals.trace(thread, held, self._place_of_held())
                finished = tables.take(finished, ~is_held)
        finished = self._without_glimpsed(thread, finished)
        if tables.length(finished):
            self._storms.note_unread(thread, finished)
            finished = self._without_gil_waits(thread, finished)
        if tables.length(finished):
            self._intervals.add(thread, finished, UNKNOWN)
            self._intervals.trace(thread, finished, UNKNOWN)

    def _without_gil_waits(self, thread: Thread, unread: Table) -> Table:
        """Adds the unread waits that are taken to be for the GIL, and returns the others."""
        marks = self._gil.taken_for_gil(thread, unread["time"])
        if marks is None or not (marks := marks & unread["is_blocked"]).any():
            return unread
        waits = tables.take(unread, marks)
        self.store.losses["gil_time_estimated"] += int(waits["time"].sum())
        self._intervals.add(thread, waits, gil.ESTIMATED)
        self._intervals.trace(thread, waits, gil.ESTIMATED)
        return tables.take(unread, ~marks)

    def _without_glimpsed(self, thread: Thread, finished: Table) -> Table:
        """Adds the waits that a glimpse has met, and returns the other intervals."""
        met = dict(self._storms.met(thread, finished, self._switches_lost))
        for index, place in met.items():
            wait = tables.take(finished, np.array([index]))
            self._gil.note_read(thread, int(wait["time"][0]), place.cause)
            self._intervals.add(thread, wait, place)
            self._intervals.trace(thread, wait, place)
        return (
            {n: np.delete(column, list(met)) for n, column in finished.items()} if met else finished
        )

    def _place_of_held(self) -> Place:
        """Returns the place of waits for the collector, which are in ppoll."""
        stacks = self.store.stacks
        return Place(stacks.push(EMPTY_STACK, stacks.overhead_frame()), End.ROOT, Cause.POLL)

    def _waits_for_collector(self, sleep: _Sleep) -> bool:
        spans = self.store.waits.held.get(sleep.thread.record.tid, {})
        return any(began <= sleep.since < end for began, end in spans.items())

    # One wait, from its start to its end.

    def _open(self, thread: Thread, *, since: int) -> _Sleep:
        number = thread.record.id
        sleep = _Sleep(thread, since, since, self._switches_lost)
        self._sleeps[number] = self._unread[number] = sleep
        return sleep

    def _has_not_run(self, sleep: _Sleep) -> bool:
        """Returns whether the lack of a switch proves that a thread has not run.

        After the kernel has dropped switches, the thread's own statistics must confirm that.
        """
        if sleep.switches_lost == self._switches_lost:
            return True
        tid = sleep.thread.process.live_threads.get(sleep.thread.record.id)
        if tid and sleep.reading and sleep.reading.turns and sleep.reading.turns == turns_of(tid):
            sleep.switches_lost = self._switches_lost
        return sleep.switches_lost == self._switches_lost

    def _goes_on(self, sleep: _Sleep, start: int) -> bool:
        """Returns whether a blocked interval from `start` is the next piece of a wait."""
        return start == sleep.reported_until and self._has_not_run(sleep)

    def _extend(self, sleep: _Sleep, piece: Table) -> None:
        if sleep.place is None and self._waits_for_collector(sleep):
            self._settle(sleep, self._place_of_held())
        if self._waits_for_collector(sleep):
            piece["context"] = np.full(1, schema.ROOT_CONTEXT, np.uint64)
        sleep.context, sleep.reported_until = int(piece["context"][0]), int(piece["end"][0])
        sleep.time += int(piece["time"][0])
        if sleep.place:
            self._intervals.add(sleep.thread, piece, sleep.place)
        else:
            sleep.held.append(piece)

    def _prove(self, sleep: _Sleep, *, still_until: int) -> None:
        """Accepts a wait's reading if the thread is known not to have run until after it."""
        reading = sleep.reading
        if reading and reading.finished_at <= still_until and self._has_not_run(sleep):
            native, process = (reading.frames, reading.end), sleep.thread.process
            stack, end = stack_of(self.store, process, reading.space, native, reading.python)
            self.store.losses["waits_closed"] += int(reading.is_closed)
            sleep.reading = reading._replace(frames=[], python=None)
            self._settle(sleep, Place(stack, end, reading.cause))

    def _settle(self, sleep: _Sleep, place: Place) -> None:
        """Gives a wait its place, and with it all the time that has been reported so far."""
        number, sleep.place = sleep.thread.record.id, place
        self._unread.pop(number, None)
        self._unproved.pop(number, None)
        for piece in sleep.held:
            self._intervals.add(sleep.thread, piece, place)
        sleep.held = []
        add, now = self._intervals.add_sum, self._batch_time
        for context, (count, moved) in sleep.filed_as_unknown.items():
            add(number, context, UNKNOWN, time=-moved, moment=now)
            add(number, context, place, time=moved, count=count, moment=now)

    def _place_of_unread(self, sleep: _Sleep) -> Place:
        marks = self._gil.taken_for_gil(sleep.thread, np.array([sleep.time]))
        if marks is None or not marks[0]:
            return UNKNOWN
        self.store.losses["gil_time_estimated"] += sleep.time
        return gil.ESTIMATED

    def _close(self, sleep: _Sleep, *, still_until: int) -> None:
        """Ends a wait. The thread is known not to have run before `still_until`."""
        if sleep.place is None:
            self._prove(sleep, still_until=still_until)
        if sleep.place:
            self._gil.note_read(sleep.thread, sleep.time, sleep.place.cause)
        else:
            self._settle(sleep, self._place_of_unread(sleep))
        del self._sleeps[sleep.thread.record.id]
        if self.store.trace and sleep.place and sleep.time:
            columns = {"end": "i8", "time": "i8", "context": "u8", "is_blocked": "?"}
            row = sleep.reported_until, sleep.time, sleep.context, True
            self._intervals.trace(sleep.thread, schema.table_of(columns, [row]), sleep.place)

    # The end of a batch, and of a slice.

    def after_batch(self, batch: events.Batch) -> None:
        for sleep in list(self._unproved.values()):
            self._prove(sleep, still_until=batch.time)
        self._read_sleepers()
        self._storms.after_batch(batch.time, self._switches_lost)
        self._intervals.commit()
        while self._ended_threads:
            self._gil.forget_thread(self._ended_threads[-1])
            self._intervals.forget(self._ended_threads.pop())
        self.poll_interval = self._pace.interval(batch.time, active_threads=self._active_threads)

    def _read_sleepers(self) -> None:
        old_enough = time.monotonic_ns() - _LEAST_AGE
        due = [sleep for sleep in self._unread.values() if sleep.since < old_enough]
        for sleep in self._budget.rationed(due):
            number, process = sleep.thread.record.id, sleep.thread.process
            if self._waits_for_collector(sleep):
                self._settle(sleep, self._place_of_held())
                continue
            if not self._has_not_run(sleep):  # its next piece begins a new wait
                self._close(sleep, still_until=0)
                continue
            try:
                sleep.reading = read_sleeper(self.store, process, process.live_threads[number])
            except TimeoutError:
                return
            if sleep.reading:
                self._unproved[number] = self._unread.pop(number)
            else:
                self._settle(sleep, UNKNOWN)

    def before_unmap(self, process: Process, exec_time: int | None) -> None:
        self.store.inspector.forget(process.record.pid)
        self._gil.forget_process(process)

    def flush(self, is_last: bool) -> None:
        if is_last:
            for sleep in list(self._sleeps.values()):
                self._close(sleep, still_until=self._batch_time)
        for sleep in self._unread.values():
            if sleep.held and sleep.held[0]["end"][0] < self._batch_time - _LONGEST_HOLD:
                self._file_as_unknown(sleep)
        self._intervals.commit()

    def _file_as_unknown(self, sleep: _Sleep) -> None:
        for piece in sleep.held:
            context, count, length = (int(piece[name][0]) for name in ("context", "count", "time"))
            counted, filed = sleep.filed_as_unknown.get(context, (0, 0))
            sleep.filed_as_unknown[context] = counted + count, filed + length
            self._intervals.add(sleep.thread, piece | {"count": np.zeros(1, np.int64)}, UNKNOWN)
        sleep.held = []
