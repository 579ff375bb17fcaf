"""The `perf` backend: inherited per-task events with stack copies. It needs no privilege."""

import contextlib
import mmap
import os
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from time import monotonic_ns

import numpy as np

from tausample.bpf import counters, events, layouts, perf_events, x86_64
from tausample.bpf.io_rows import IoRows
from tausample.bpf.kernel_choice import KernelChoice
from tausample.bpf.perf_events import Attributes, Flag, PerfRing, Record, explain
from tausample.bpf.request import Request
from tausample.bpf.unwind_maps import UnwindMaps
from tausample.bpf.uprobes import Uprobes
from tausample.recording import schema
from tausample.sampler import descriptors, procfs
from tausample.sampler.perf_endings import PerfEndings
from tausample.sampler.perf_reader import STACK_SIZE_OFFSET, Losses, PerfReader
from tausample.sampler.perf_switches import Switches
from tausample.sampler.perf_threads import PerfThread, State
from tausample.symbolize.unwind.native import STACK_POINTER
from tausample.symbolize.unwind.walker import cursor_at
from tausample.tables import Array, Table

_USER_ONLY = Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HYPERVISOR | perf_events.TIMED
_LARGEST_RING, _SMALLEST_RING = 2 << 20, 16 << 10
# A record's size must fit in 16 bits.
_LARGEST_COPY = 63 << 10
_REGISTER_ORDER = [sorted(x86_64.PERF_REGISTER_BITS).index(b) for b in x86_64.PERF_REGISTER_BITS]
_REGISTERS_64_BIT = 2
_CLOCK_READ_INTERVAL = 50_000_000
# Threads leave this many descriptors, or a third of all, to the files that the program maps.
_SPARED_DESCRIPTORS = 1024


def _sample_time(kind: int, body: bytes) -> int:
    return (
        int.from_bytes(body[8:16], "little") if kind == Record.SAMPLE else perf_events.time_of(body)
    )


def _ring(cleanup: contextlib.ExitStack, cpu: int, size: int, wake_after_bytes: int) -> PerfRing:
    """It belongs to an event on ourselves, so that it outlasts any target."""
    fd = Attributes(perf_events.DUMMY, _USER_ONLY, wake_after_bytes=wake_after_bytes).open(0, cpu)
    cleanup.callback(os.close, fd)
    return cleanup.enter_context(contextlib.closing(PerfRing(fd, size)))


def _connect(event_fd: int, ring: PerfRing) -> None:
    ring.receive_from(event_fd)
    ring.watch_losses(event_fd)


def _has_been_dropped(tid: int) -> bool:
    """The kernel also reports an exit when it takes our events from a program closed to us."""
    try:
        os.close(os.open(f"/proc/{tid}/maps", os.O_RDONLY))
    except OSError as error:
        return isinstance(error, PermissionError) and procfs.is_running(tid)
    return False


class PerfBackend:
    name, is_served = "perf", False
    unwind_maps: UnwindMaps | None = None
    uprobes: Uprobes | None = None
    slots_fd: int | None = None
    io: IoRows | None = None
    kernel_choice = KernelChoice()
    failure: str | None = None

    def __init__(self, cpus: Sequence[int], request: Request) -> None:
        self._request, self._switches = request, Switches()
        self._period = 0 if request.source else request.period or 0  # of time
        self.estimated_counters: list[int] = []
        self._cleanup = contextlib.ExitStack()
        self._threads: dict[int, PerfThread] = {}  # the live ones, by tid
        self._endings = self._cleanup.enter_context(contextlib.closing(PerfEndings()))
        self._thread_count = self._clocks_read_at = self._unclaimed_losses = 0
        self._waiting: list[tuple[int, int, int, bytes]] = []
        self._ready: list[events.Event] = []
        self._undescribed: set[int] = set()
        self._passed_over: set[int] = set()
        self._counters = Counter(samples_seen=0, samples_lost=0)
        self._lost = Losses(0, 0, 0)
        self._inherited_clocks: list[int] = []
        self._is_stopped = False
        try:
            ring_bytes = self._open_rings(cpus)
            kinds = self._sample_rings, self._news_rings, self._switch_rings
            self._reader = PerfReader(*(list(rings.values()) for rings in kinds))
        except OSError as error:
            self._cleanup.close()
            raise explain(error) from error
        self._copy_bytes = min(_LARGEST_COPY, ring_bytes // 8 // 1024 * 1024)
        self._cleanup.callback(self._reader.close)

    def _open(self, attributes: Attributes, pid: int, cpu: int) -> int:
        fd = attributes.open(pid, cpu)
        self._cleanup.callback(os.close, fd)
        return fd

    def _open_rings(self, cpus: Sequence[int]) -> int:
        """As large as the limit on locked memory allows. Returns the size of those for samples."""
        size = _LARGEST_RING
        while True:
            with contextlib.ExitStack() as attempt:
                try:
                    self._sample_rings = {cpu: _ring(attempt, cpu, size, size // 4) for cpu in cpus}
                    # Apart from the stack copies: a lost mapping can give wrong names.
                    small = max(size // 8, mmap.PAGESIZE)
                    self._news_rings = {cpu: _ring(attempt, cpu, small, 1) for cpu in cpus}
                    switching = cpus if self._request.measures_waits else ()
                    self._switch_rings = {
                        cpu: _ring(attempt, cpu, 2 * small, small // 2) for cpu in switching
                    }
                except perf_events.NoLockedMemoryError:
                    if (size := size // 2) >= _SMALLEST_RING:
                        continue
                    raise
                self._cleanup.push(attempt.pop_all())
                return size

    def configure_timers(self, begin: int, starts_paused: bool, by_call_site: bool) -> None:
        """The collector drops the samples from a pause, and the runtime does the rest."""

    def _threads_under(self, pid: int) -> list[tuple[int, int, int]]:
        """A held process is only its thread; reading all of /proc for each rank would be slow."""
        return [(pid, pid, 0)] if self._request.holds_root else procfs.thread_tree(pid)

    def set_traced(self, thread: int, is_traced: bool) -> None:
        """Its samples and switches are read in any case."""

    def stop_tracing(self) -> None:
        """Likewise."""

    def adopt(self, pid: int) -> None:
        """An event is inherited only by later threads, so list them until all have one."""
        tried: set[int] = set()
        events_before = -1
        while events_before != len(self._inherited_clocks):
            events_before = len(self._inherited_clocks)
            new = [thread for thread in self._threads_under(pid) if thread[1] not in tried]
            tried.update(tid for _, tid, _ in new)
            for process, tid, parent in self._affordable(new):
                self._take_in()
                if tid in self._threads:  # it inherited its events
                    continue
                try:
                    self._adopt_thread(process, tid, parent)
                except ProcessLookupError:
                    continue
                except OSError as error:
                    if process == pid or not isinstance(error, PermissionError):
                        raise explain(error) from error
                    self._counters["threads_lost"] += 1

    def _affordable(self, threads: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
        """If the descriptors do not reach: main threads, and then those that have run longest."""
        if self._request.holds_root:
            return threads
        self._take_in()
        threads = [each for each in threads if each[1] not in self._threads]
        each_cpu = 1 + bool(self._request.period) + bool(self._switch_rings)
        spare = descriptors.unused() - min(_SPARED_DESCRIPTORS, descriptors.limit() // 3)
        count = max(spare // (2 + each_cpu * len(self._news_rings)), not self._thread_count)
        if len(threads) <= count:
            return threads
        in_order = sorted(
            threads,
            key=lambda each: (0, 0) if each[0] == each[1] else (1, -procfs.cpu_time(*each[:2])),
        )
        left_out = {tid for _, tid, _ in in_order[count:]}
        self._passed_over.update(filter(procfs.is_running, left_out))
        self._counters["threads_passed_over"] = len(self._passed_over)
        return [each for each in threads if each[1] not in left_out]

    def _open_sampling(self, tid: int, cpu: int) -> int:
        fd = counters.open_on(
            *(self._request.source or counters.CLOCK, tid, cpu, _USER_ONLY | Flag.INHERIT),
            period=self._request.period,
            sample_type=perf_events.SAMPLE_WITH_STACK,
            user_registers=sum(1 << bit for bit in x86_64.PERF_REGISTER_BITS),
            user_stack_bytes=self._copy_bytes,
            read_format=perf_events.with_losses(),
        )
        self._cleanup.callback(os.close, fd)
        return fd

    def _adopt_thread(self, pid: int, tid: int, parent: int) -> None:
        inherited = _USER_ONLY | Flag.INHERIT
        clock = self._open(Attributes(perf_events.TASK_CLOCK, _USER_ONLY), tid, -1)
        news, switches = (
            Attributes(config, inherited | flags, read_format=perf_events.with_losses())
            for config, flags in (
                (perf_events.TASK_CLOCK, Flag.TASK | perf_events.REPORT_MAPPINGS),
                (perf_events.DUMMY, Flag.CONTEXT_SWITCH),
            )
        )
        for cpu, ring in self._news_rings.items():
            self._inherited_clocks.append(self._open(news, tid, cpu))
            _connect(self._inherited_clocks[-1], ring)
            if self._request.period:
                _connect(self._open_sampling(tid, cpu), self._sample_rings[cpu])
            if self._switch_rings:
                _connect(self._open(switches, tid, cpu), self._switch_rings[cpu])
        name = procfs.read(f"/proc/{tid}/comm").rstrip(b"\n")
        self._start_thread(monotonic_ns(), pid, tid, parent, name, clock)

    def _start_thread(
        self, time: int, pid: int, tid: int, parent: int, name: bytes, clock: int | None = None
    ) -> None:
        self._thread_count += 1
        thread = self._threads[tid] = PerfThread(self._thread_count, pid, tid, name, clock)
        self._endings.start_thread(thread)
        thread.state_since = time
        thread.read_allowed_cpus()
        if clock is None and self._switch_rings:
            thread.state = State.PREEMPTED
        elif self._switch_rings:
            thread.state = State.BLOCKED if procfs.is_blocked(tid) else State.RUNNING
            thread.preempted_time = procfs.run_queue_time(pid, tid) or 0
        self._ready.append(
            events.ThreadStarted(
                time, thread.id, pid, tid, parent, 0, name, 0, existed=clock is not None
            )
        )

    @property
    def wake_fds(self) -> list[int]:
        return [self._reader.wake_fd]

    def has_news(self) -> bool:
        return True

    @property
    def has_members(self) -> bool:
        return bool(self._threads)

    def _take_in(self) -> int:
        """Translates the records whose causes have all been read. Returns the time reached."""
        now, records, switches, lost = self._reader.take()
        before, self._lost = self._lost, lost
        self._lose_samples(lost.samples - before.samples)
        self._switches.add(switches, now)
        self._waiting += [
            (_sample_time(kind, body), kind, misc, body) for kind, misc, body in records
        ]
        self._waiting.sort(key=lambda record: record[0])
        due = sum(record[0] <= now for record in self._waiting)
        for record in self._waiting[:due]:
            self._translate(*record)
        del self._waiting[:due]
        if lost.news > before.news:
            self._counters["mapping_records_lost"] = lost.news
            self._ready.append(events.MappingsMissed(now))
        return now

    def _lose_samples(self, count: int) -> None:
        self._counters.update(samples_seen=count, samples_lost=count)
        self._unclaimed_losses += count

    def _translate(self, time: int, kind: int, misc: int, body: bytes) -> None:
        if kind == Record.SAMPLE:
            self._take_sample(time, body)
        elif kind == Record.MMAP2:
            self._ready.append(perf_events.parse_mapping(body))
        elif kind == Record.COMM:
            self._rename(time, bool(misc & perf_events.MISC_COMM_EXEC), body)
        elif kind == Record.FORK:
            pid, parent, tid, parent_tid = struct.unpack_from("IIII", body)
            creator = self._threads.get(parent_tid)
            if tid not in self._threads:
                self._start_thread(time, pid, tid, parent, creator.name if creator else b"")
        elif kind == Record.EXIT:
            if thread := self._threads.pop(struct.unpack_from("III", body)[2], None):
                self._ready += self._switches.of_ended(thread, time)
                self._ready += self._endings.end_thread(thread, time)
                thread.read_clocks(is_alive=False)
                self._ready += self._account(thread, time, ended=True)
                self._counters["threads_dropped"] += _has_been_dropped(thread.tid)
        elif kind == Record.THROTTLE:
            self._counters["clock_throttled"] += 1

    def _rename(self, time: int, is_exec: bool, body: bytes) -> None:
        pid, tid = struct.unpack_from("II", body)
        if is_exec and tid not in self._threads:  # another thread has taken over the main one's id
            for other in [each for each in self._threads.values() if each.pid == pid][:1]:
                self._threads[tid] = self._threads.pop(other.tid)
                other.tid = tid
        if thread := self._threads.get(tid):
            thread.name = perf_events.text_at(body, 8)
            if is_exec:
                self._ready.append(events.MappingsDropped(time, pid))
                self._undescribed.add(tid)

    def _take_sample(self, time: int, body: bytes) -> None:
        _, tid, _, cpu, abi = struct.unpack_from("IIQQQ", body)
        thread = self._threads.get(tid)
        if thread is None or abi != _REGISTERS_64_BIT:
            self._lose_samples(1)
            return
        self._counters["samples_seen"] += 1
        thread.periods_accounted += 1
        thread.cpus.add(cpu)
        values = struct.unpack_from(f"{len(_REGISTER_ORDER)}Q", body, 32)
        *registers, pc = (values[index] for index in _REGISTER_ORDER)
        stack, sp = body[STACK_SIZE_OFFSET + 8 :], registers[STACK_POINTER]
        self._ready.append(
            events.LateSample(
                *(time, thread.id, schema.ROOT_CONTEXT, self._period, 0, 0, []),
                cursor=cursor_at(registers, pc),
                stack=stack,
                stack_is_cut=True,  # also by a page that was never touched
                counts=(self._request.period or 0,) * bool(self._request.source),
                uncopied=range(sp + len(stack), sp + self._copy_bytes),
            )
        )

    def _account(self, thread: PerfThread, time: int, ended: bool) -> Iterator[events.Event]:
        if not ended:
            thread.read_allowed_cpus()
        if self._switch_rings:
            thread.state = State.RUNNING if ended else thread.state
            yield from thread.account_waits(time)
        periods = thread.take_kernel_periods(self._period) if self._period else 0
        lost = min(periods, self._unclaimed_losses)
        self._unclaimed_losses -= lost
        if periods > lost:
            yield events.KernelTime(time, thread.id, periods - lost, self._period)
        if ended or self._is_stopped:
            cpu_time = max(thread.cpu_time, thread.periods_accounted * self._period)
            yield events.ThreadStatus(
                time, thread.id, thread.name, cpu_time, ended, thread.placement
            )

    def _describe_new_programs(self, time: int) -> Iterator[events.Event]:
        for tid in list(self._undescribed):
            thread, arguments = self._threads.get(tid), procfs.read(f"/proc/{tid}/cmdline")
            if thread and not arguments:  # the exec is not that far yet
                continue
            self._undescribed.remove(tid)
            if thread:
                environment = procfs.read(f"/proc/{tid}/environ")
                yield events.Executed(time, thread.id, 0, thread.name, arguments, environment)

    def _has_ended_unheard(self, thread: PerfThread) -> bool:
        """Its exit record can be lost or never made: one born at attach may lack an event."""
        was_missing, thread.is_missing = (
            thread.is_missing,
            not os.path.exists(f"/proc/{thread.tid}"),
        )
        return thread.is_missing and (was_missing or bool(self._counters["mapping_records_lost"]))

    def drain(self) -> events.Batch:
        now = self._take_in()
        interval = _CLOCK_READ_INTERVAL * (1 + len(self._threads) // 32)
        if are_clocks_due := self._is_stopped or now - self._clocks_read_at > interval:
            for thread in self._threads.values():
                thread.read_clocks(is_alive=True)
            # Time on the clocks whose records were still unread would be counted twice.
            now = self._clocks_read_at = self._take_in()
        self._ready += self._describe_new_programs(now)
        self._ready += self._switches.of_all(self._threads)
        if are_clocks_due:
            for thread in list(self._threads.values()):
                is_gone = self._has_ended_unheard(thread)
                self._ready += self._account(thread, now, ended=is_gone)
                if is_gone:
                    self._ready += self._endings.end_thread(thread, now)
                    del self._threads[thread.tid]
        ready, self._ready = self._ready, []
        return events.Batch(now, ready, np.zeros(0, layouts.SAMPLE), {}, {})

    def read_totals(self) -> tuple[Table, Table]:
        return {}, {}

    def counts_of(self, thread: int) -> Array:
        return np.zeros(layouts.MAX_COUNTERS, np.int64)

    def stop(self) -> None:
        self._is_stopped = True
        clocks = (int.from_bytes(os.read(fd, 16)[:8], "little") for fd in self._inherited_clocks)
        self._counters["cpu_time"] = sum(clocks)

    def counters(self) -> dict[str, int]:
        return dict(self._counters, switches_lost=max(self._switches.lost, self._lost.switches))

    def close(self) -> None:
        self._cleanup.close()
