"""Records what takes the job's CPUs: other processes, a quota, interrupts and the hypervisor.

The perf backend's switch records do not say who preempts, and the daemon must not. So the collector
compares looks at /proc, with its user's own rights. It takes none until a thread has been preempted
notably, and then spends at most 1% of a CPU on them. Interrupts and stolen time preempt nobody, so
/proc/stat alone is also read at the start and the end, and whenever the run's length has doubled.
"""

import time

from tausample.backend import events
from tausample.linux.syscalls import libc
from tausample.recording import schema
from tausample.sampler.processes.tracker import Thread
from tausample.sampler.sources.base import Source
from tausample.sampler.sources.contention import cpu_times
from tausample.sampler.sources.contention.ledger import Ledger
from tausample.sampler.sources.contention.looks import Looks, collector_time, cpus_of
from tausample.sampler.store.store import Store

# A slice is notable if a thread waited for this share of it, beyond the collector's CPU time.
_NOTABLE_SHARE = 0.04
# A look is due when notable slices add up to this much waiting of their worst threads.
_WAITING_FOR_A_LOOK = 50_000_000
_PAUSE_FOR_ITS_COST = 100  # the time to the next look, as a multiple of the CPU time of this one
# A thread's CPUs are contested if it waited this share as long as the worst one.
_CONTESTED_SHARE = 0.25
_MOST_CONTESTED_THREADS = 1024
# The least share of a CPU's time, and the least time, that is recorded as interrupted.
_NOTABLY_INTERRUPTED, _LEAST_INTERRUPTED = 0.03, 50_000_000
# An idle CPU's ticks often fall in the interrupt that woke it, which then gets the whole tick. So
# this share of its idle time is taken off.
_IDLE_DOUBT = 0.25
_FIRST_INTERRUPT_READING = 10_000_000_000
# With a shorter sampling period, hard interrupts may be mostly our own.
_LEAST_HARMLESS_PERIOD = 1_000_000


class ContentionSource(Source):
    """The source of `schema.Contention`."""

    event_types = (events.ThreadStatus,)

    @classmethod
    def is_wanted(cls, store: Store) -> bool:
        return store.request.measures_waits

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._ledger, self._looks = Ledger(), Looks(store)
        self._slice_start, self._collector_time = store.origin, collector_time()
        self._next_look = 0
        # Since the last look: the waiting that makes one due, and who waited where.
        self._waiting = 0
        self._contested: set[int] = set()
        self._waiting_pid: int | None = None
        self._last_contested: set[int] = set()
        self._quota: float | None = None
        self._first_times = self._latest_times = cpu_times.read()
        self._next_times = store.origin + _FIRST_INTERRUPT_READING

    def on_event(self, event: events.Event) -> None:
        assert isinstance(event, events.ThreadStatus)
        if event.ended:
            self._looks.end_thread(event.thread, event.cpu_time)

    def _take_preempted(self) -> list[tuple[Thread, int]]:
        """Returns the job's threads that were preempted in the slice, the worst first."""
        times, threads = self.store.waits.preempted, self.store.processes.threads
        found = [(threads[id], waited) for id, waited in times.most_common() if id in threads]
        times.clear()
        return [(thread, waited) for thread, waited in found if not thread.process.is_launcher]

    def _cpus_of(self, thread: Thread) -> set[int]:
        """Returns a thread's CPUs. For one that has ended, those last contested stand in."""
        is_alive = thread.record.end is None
        return (cpus_of(thread.record.tid) if is_alive else None) or self._last_contested

    def _is_collector_among(self, preempted: list[tuple[Thread, int]]) -> bool:
        """Whether the collector now runs on a CPU that one of these threads may have waited for."""
        own = libc.sched_getcpu()
        return any(own in (self._cpus_of(thread) or {own}) for thread, _ in preempted)

    def _add_slice(self, now: int) -> None:
        preempted, spent = self._take_preempted(), collector_time()
        span, collector = now - self._slice_start, spent - self._collector_time
        self._slice_start, self._collector_time = now, spent
        if not preempted:
            return
        worst_thread, worst = preempted[0]
        if worst >= _NOTABLE_SHARE * span and not self._is_collector_among(preempted):
            collector = 0
        self._ledger.add_slice(preempted=sum(each for _, each in preempted), collector=collector)
        if worst - collector < _NOTABLE_SHARE * span:
            return
        self._waiting += worst - collector
        self._waiting_pid = worst_thread.process.record.pid
        for thread, waited in preempted[:_MOST_CONTESTED_THREADS]:
            if waited >= _CONTESTED_SHARE * worst:
                self._contested |= self._cpus_of(thread)

    def _look(self) -> None:
        start = time.thread_time_ns()
        if takings := self._looks.look(self._contested, self._waiting_pid):
            self._ledger.add_look(throttled=takings.throttled, others=takings.others)
            self._quota = takings.quota or self._quota
        else:
            self._ledger.add_first_look()
        self._last_contested, self._contested, self._waiting = self._contested, set(), 0
        cost = time.thread_time_ns() - start
        self._next_look = time.monotonic_ns() + _PAUSE_FOR_ITS_COST * cost

    def _with_interrupts(self, record: schema.Contention) -> schema.Contention:
        request = self.store.request
        are_ours = request.source or 0 < (request.period or 0) < _LEAST_HARMLESS_PERIOD
        for cpu, spent in self._latest_times.since(self._first_times):
            whole, in_idle = sum(spent), _IDLE_DOUBT * spent.idle
            interrupts = spent.soft_interrupts + (0 if are_ours else spent.hard_interrupts)
            for shares, taken in ((record.interrupts, interrupts), (record.stolen, spent.stolen)):
                if taken - in_idle >= max(_LEAST_INTERRUPTED, _NOTABLY_INTERRUPTED * whole):
                    shares.append((cpu, round((taken - in_idle) / whole, 3)))
        if record.interrupts:
            record.commonest_softirq = self._latest_times.commonest_softirq_since(self._first_times)
        return record

    def update_status(self, status: schema.Status, is_last: bool) -> None:
        now = time.monotonic_ns()
        self._add_slice(now)
        if is_last:
            is_look_due = self._looks.has_looked and self._waiting > 0
        else:
            is_look_due = self._waiting >= _WAITING_FOR_A_LOOK and now >= self._next_look
        if is_look_due:
            self._look()
        if are_times_due := is_last or now >= self._next_times:
            self._latest_times, self._next_times = cpu_times.read(), 2 * now - self.store.origin
        if is_look_due or are_times_due:
            record = self._with_interrupts(self._ledger.as_record())
            record.quota = self._quota
            is_notable = record.preempted >= _WAITING_FOR_A_LOOK
            status.contention = record if is_notable or record.interrupts or record.stolen else None
