"""The `perf` backend: per-task events with stack copies. It needs no privilege."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from time import monotonic_ns
from typing import TYPE_CHECKING

import numpy as np

from tausample.backend import events, records
from tausample.backend.request import Request
from tausample.columns.tables import Array
from tausample.linux import perf_events
from tausample.linux.perf_events import Attributes, explain
from tausample.sampler.backends.perf import quiet, switches, tasks
from tausample.sampler.backends.perf.adoption import Adoption
from tausample.sampler.backends.perf.counter_totals import CounterTotals
from tausample.sampler.backends.perf.event_set import EventSet
from tausample.sampler.backends.perf.following import Following
from tausample.sampler.backends.perf.opener import Opener
from tausample.sampler.backends.perf.pacing import RateControl
from tausample.sampler.backends.perf.reader import PerfReader, Taken
from tausample.sampler.backends.perf.roles import USER_ONLY, Purpose
from tausample.sampler.backends.perf.samples import SampleMaker
from tausample.sampler.backends.perf.tasks import Ended, TaskRecord, Tasks
from tausample.sampler.backends.perf.threads import PerfThread, State
from tausample.symbolize.unwind.batch_walker import BatchWalker

if TYPE_CHECKING:
    from tausample.sampler.backends.perf.python_reader import PythonReader

_PYTHON_PERIOD_WITHOUT_CLOCK = 4_000_000
_CLOCK_READ_INTERVAL = 50_000_000
_THREADS_FOR_AN_INTERVAL = 32
_FOLLOWED = -1  # as the kind of a task record, whose misc field is then the index of its row
_LOSS_NAMES = {
    Purpose.TASKS: "mapping_records_lost",
    Purpose.SWITCHES: "switches_lost",
    Purpose.FAULTS: "fault_samples_lost",
    Purpose.COUNTER: "counter_samples_lost",
}


class PerfBackend:
    """The `Backend` that uses only perf events on the user's own threads.

    Its samples come with their stacks walked once it has a walker, and else with stack copies.
    """

    name = "perf"
    through_daemon = False
    reports_contexts = False
    bpf = None
    failure: str | None = None

    def __init__(self, cpus: Sequence[int], request: Request) -> None:
        self._request, self._cpu_count = request, len(cpus)
        self._period = 0 if request.source else request.period or 0  # in nanoseconds
        self._counts = Counter(samples_seen=0, samples_lost=0, switches_lost=0)
        self._clocks_read_at = self._unclaimed_losses = 0
        self._is_stopped = self._is_lowered = False
        self._rate = RateControl(monotonic_ns())
        self._unsettled: set[EventSet] = set()  # those that are to choose their sampling event
        # What has been read for the next batch.
        self._events: list[events.Event] = []
        self._samples: list[Array] = []
        self._copies: list[Array] = []
        self._put_aside: list[Taken] = []  # they have only samples and switches
        self._taken_at = 0

        with contextlib.ExitStack() as cleanup:
            try:
                os.close(Attributes(perf_events.DUMMY, USER_ONLY).open(0, cpus[0]))
                self._after_reader = cleanup.enter_context(contextlib.ExitStack())
                self._reader = PerfReader(len(cpus))
                self._opener = Opener(self._reader, cpus, request)
                cleanup.callback(self._opener.close)
                cleanup.callback(self._reader.close)
                self._tasks = Tasks(self._counts, measures_waits=request.measures_waits)
                cleanup.callback(self._tasks.close)
                self._following = Following(self._reader, self._opener, self._tasks, self._counts)
                self._totals = CounterTotals(request)
                cleanup.callback(self._totals.close)
                self._following.before_taking_events = self._totals.keep_counts
                self._adoption = Adoption(
                    request=request,
                    cpu_count=len(cpus),
                    opener=self._opener,
                    following=self._following,
                    tasks=self._tasks,
                    counts=self._counts,
                    read_records=self._read_records,
                    on_followed_root=self._totals.add_followed_root,
                )
                cleanup.callback(self._adoption.close)
            except OSError as error:
                raise explain(error) from error
            self._cleanup = cleanup.pop_all()
        self._sample_maker = SampleMaker(request, self._opener.roles, self._counts)

    def adopt(self, pid: int) -> None:
        try:
            self._adoption.adopt(pid)
        except OSError as error:
            raise explain(error) from error

    @property
    def wake_fds(self) -> list[int]:
        return [self._reader.wake_fd]

    def has_pending_events(self) -> bool:
        return True

    @property
    def has_traced_tasks(self) -> bool:
        return bool(self._tasks.threads.by_tid)

    # What the source of samples does for this backend.

    def use_walker(self, walker: BatchWalker) -> None:
        """Has the reader's threads walk the stacks of the processes that `walker` is given."""
        self._reader.use_walker(walker)

    def start_python_reader(self, walker: BatchWalker) -> "PythonReader":
        """Starts the reader of Python frames, which ends with the backend. May raise OSError."""
        from tausample.sampler.backends.perf.python_reader import PythonReader

        period = self._period or _PYTHON_PERIOD_WITHOUT_CLOCK
        python = PythonReader(walker, period=period, cpu_count=self._cpu_count)
        self._after_reader.callback(python.close)
        self._reader.use_python_reader(python.handle)
        return python

    def fit_copies(self, thread_ids: Array, needs: Array) -> None:
        """Takes the size of copy that each of some samples has needed."""
        ids, group = np.unique(thread_ids, return_inverse=True)
        largest, now = np.zeros(len(ids), needs.dtype), monotonic_ns()
        np.maximum.at(largest, group, needs)
        by_thread = zip(ids.tolist(), np.bincount(group).tolist(), largest.tolist(), strict=True)
        for thread_id, samples, need in by_thread:
            thread = self._tasks.threads.by_id.get(thread_id)
            if thread and (event_set := thread.event_set):
                before = event_set.fit.size
                event_set.fit.observe(samples=samples, need=need, now=now)
                if event_set.fit.size != before:
                    self._unsettled.add(event_set)
        self._choose_sampling_events(now)

    def _choose_sampling_events(self, now: int) -> None:
        self._unsettled = {
            each
            for each in self._unsettled & self._opener.sets
            if each.choose(is_lowered=self._is_lowered, now=now)
        }

    # Reading.

    def can_wait(self, *, cpu_count: int, may_sleep: Callable[[int], bool]) -> bool:
        """Returns whether all that is new can be left to a later batch. See quiet.py."""
        if not self._period:
            return False
        taken = self._reader.take()
        periods = (taken.time - self._taken_at) / self._period
        if not quiet.is_plain(taken):
            self._take_in(taken)
            return False
        self._put_aside.append(taken)
        self._taken_at = taken.time
        return quiet.is_quiet(taken, periods=periods, cpu_count=cpu_count, may_sleep=may_sleep)

    def _read_records(self) -> int:
        """Takes in all that the rings hold, for the next batch. Returns the time reached."""
        return self._take_in(self._reader.take())

    def _take_in(self, taken: Taken) -> int:
        if self._put_aside:
            parts, self._put_aside = [*self._put_aside, taken], []
            taken = taken._replace(
                samples=_joined([each.samples for each in parts]),
                switches=_joined([each.switches for each in parts]),
            )
        self._taken_at = taken.time
        if taken.throttles:
            self._counts["clock_throttled"] += taken.throttles
        # Before the events of ended threads are closed, since their counts are read.
        lost = self._count_losses(taken.overflows) if len(taken.overflows) else Counter[Purpose]()
        if taken.tasks or len(taken.followed):
            self._translate_tasks(taken)
        if lost[Purpose.TASKS]:
            self._tasks.ready.append(events.MappingsMissed(taken.time))
        if len(taken.samples):
            self._add_samples(taken)
        waits: dict[int, events.Waited] = {}
        if len(taken.switches):
            owners, threads = self._tasks.threads.owners_of(taken.switches)
            waits = {
                each.thread: each for each in switches.waits_of(taken.switches, owners, threads)
            }
        self._move_ready(waits)
        return taken.time

    def _count_losses(self, overflows: Array) -> Counter[Purpose]:
        lost = +self._opener.new_losses(overflows)
        self._lose_samples(lost[Purpose.SAMPLES])
        self._counts.update({name: lost[each] for each, name in _LOSS_NAMES.items() if lost[each]})
        return lost

    def _lose_samples(self, count: int) -> None:
        self._counts.update(samples_seen=count, samples_lost=count)
        self._unclaimed_losses += count

    def _translate_tasks(self, taken: Taken) -> None:
        task_records = sorted(tasks.parse(taken.tasks))
        if self._following.is_used:
            self._following.begin_batch(task_records)
            times = taken.followed["time"].tolist()
            task_records += [TaskRecord(time, _FOLLOWED, i, b"") for i, time in enumerate(times)]
            task_records.sort()
        for record in task_records:
            if record.kind == _FOLLOWED:
                self._following.take(taken.followed[record.misc], min(record.time, taken.time))
            else:
                self._tasks.translate(record)
        self._following.end_batch()

    def _add_samples(self, taken: Taken) -> None:
        owners, threads = self._tasks.threads.owners_of(taken.samples)
        samples, lost = self._sample_maker.make(taken.samples, owners, threads)
        self._lose_samples(lost)
        self._totals.add_samples(samples)
        if len(taken.copies):
            samples["leaf"][samples["end"] == records.COPIED] += sum(map(len, self._copies))
            self._copies.append(taken.copies)
            may_be_cut = samples[(samples["end"] == records.COPIED) & (samples["stack_need"] > 0)]
            if len(may_be_cut):
                self.fit_copies(may_be_cut["thread"], may_be_cut["stack_need"])
        self._samples.append(samples)

    def _move_ready(self, waits: dict[int, events.Waited]) -> None:
        """Adds the tasks' events to the batch, with the last ones of each thread that has ended."""
        ready, self._tasks.ready = self._tasks.ready, []
        for each in ready:
            if not isinstance(each, Ended):
                self._events.append(each)
                continue
            thread = each.thread
            if thread.id in waits:
                self._events.append(waits.pop(thread.id))
            thread.read_clocks(is_alive=False)
            has_all_switches = self._request.measures_waits and not self._counts["switches_lost"]
            if has_all_switches and thread.is_sampled and not thread.is_missing:
                thread.add_unread_cpu_time(each.time)
            self._events += self._account(thread, each.time, ended=True)
            self._following.release(thread)
        self._events += waits.values()
        self._tasks.threads.forget_ended()

    def _account(self, thread: PerfThread, time: int, ended: bool) -> Iterator[events.Event]:
        """Yields the events for a thread's time without samples, and its status if it is final."""
        if not ended:
            thread.read_allowed_cpus()
        if self._request.measures_waits:
            if ended and thread.is_sampled:
                thread.state = State.RUNNING
            yield from thread.account_waits(time)
        periods = thread.take_kernel_periods(self._period) if self._period else 0
        lost = min(periods, self._unclaimed_losses)
        self._unclaimed_losses -= lost
        if periods > lost:
            yield events.KernelTime(
                time, thread.id, periods - lost, self._period, since=thread.accounted_at
            )
        thread.accounted_at = time
        if ended or self._is_stopped:
            yield from self._totals.of_thread(thread, time, ended)
            accounted = thread.periods_accounted * self._period
            yield events.ThreadStatus(
                time=time,
                thread=thread.id,
                name=thread.name,
                cpu_time=max(thread.cpu_time, accounted),
                ended=ended,
                placement=thread.cpu_binding,
                unsampled_time=thread.cpu_time - accounted if self._period else 0,
            )

    def _account_for_all(self, now: int) -> None:
        self._clocks_read_at = now
        for thread in list(self._tasks.threads.by_tid.values()):
            if self._tasks.has_ended_silently(thread):
                self._tasks.end_thread(thread, now)
            else:
                self._events += self._account(thread, now, ended=False)
        self._move_ready({})

    def _control_rate(self, now: int) -> None:
        seen, lost = self._counts["samples_seen"], self._counts["samples_lost"]
        is_lowered = self._rate.is_lowered(seen=seen, lost=lost, now=now)
        if is_lowered or self._is_lowered:  # sets that are new since it was lowered, too
            self._unsettled |= self._opener.sets
        self._is_lowered = is_lowered
        if self._unsettled:
            self._choose_sampling_events(now)

    def drain(self) -> events.Batch:
        threads = self._tasks.threads.by_tid
        interval = _CLOCK_READ_INTERVAL * (1 + len(threads) // _THREADS_FOR_AN_INTERVAL)
        if self._is_stopped:  # the newest threads need their clocks read too
            self._read_records()
        # Clocks go first: time whose records were still unread would be counted twice.
        if are_clocks_due := self._is_stopped or monotonic_ns() - self._clocks_read_at > interval:
            for thread in threads.values():
                thread.read_clocks(is_alive=True)
        self._totals.read_if_due(threads.values(), is_stopped=self._is_stopped)
        now = self._read_records()
        if self._following.is_used:
            self._following.poll(now, is_due=are_clocks_due)
        self._tasks.describe_new_programs(now)
        self._move_ready({})
        if are_clocks_due:
            self._account_for_all(now)
        self._events += self._totals.of_families(threads.values())
        self._following.make_room(now)
        self._control_rate(now)

        samples = _joined(self._samples) if self._samples else self._sample_maker.no_samples
        if len(self._samples) > 1:
            samples = samples.take(np.argsort(samples["time"], kind="stable"))
        copies = _joined(self._copies) if self._copies else None
        batch = events.Batch(now, self._events, samples, {}, {}, stack_copies=copies)
        self._events, self._samples, self._copies = [], [], []
        return batch

    def stop(self) -> None:
        self._is_stopped = True
        still_open = sum(each.cpu_time() for each in self._opener.sets)
        self._counts["cpu_time"] = self._following.other_cpu_time + still_open

    def losses(self) -> dict[str, int]:
        return dict(self._counts)

    def close(self) -> None:
        self._cleanup.close()


def _joined(arrays: list[Array]) -> Array:
    """Concatenates as bytes, which for structured arrays is many times faster."""
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([each.view(np.uint8) for each in arrays]).view(arrays[0].dtype)
