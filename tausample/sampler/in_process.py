"""Hands each process that asks an arena for its timers, and reads the arenas."""

import os
import socket
import struct
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tausample.bpf.slots import MAX_SLOTS
from tausample.printable import listed
from tausample.recording.writer import Writer
from tausample.runtime import layouts
from tausample.runtime.arena import Arena
from tausample.runtime.layouts import Kind
from tausample.runtime.ticks import Ticks
from tausample.sampler import address_space, descriptors, libraries, procfs
from tausample.sampler.arena_traces import ArenaTrace
from tausample.sampler.call_reports import CallReports
from tausample.sampler.context_log import ContextLog
from tausample.sampler.memory import Memory
from tausample.sampler.options import Options
from tausample.sampler.pauses import Pauses
from tausample.sampler.processes import Process, Processes, Thread
from tausample.sampler.runtime_timers import RuntimeTimers
from tausample.sampler.stacks import Stacks
from tausample.sampler.timer_tree import HIDDEN, TimerTree
from tausample.sampler.tracing import Tracing
from tausample.tables import Array, Table

# No sample is taken in less time than this, interrupt and stack copy together.
_SHORTEST_LOGGED = 700
_LOSSES = {
    "calls_lost": "timer_calls_lost",
    "calls_in_signals": "timer_calls_in_signals",
    "values_not_finite": "values_not_finite",
}
_LOG_INTERVALS = 4_000_000, 50_000_000
_MOST_ENDED_THREADS = 64
_REMARKS = {
    Kind.NEVER_STARTED: "Stopped but not running in that thread, and so ignored: {}.",
    Kind.UNSUPPORTED: "The program called {}, which tausample lacks; that did nothing.",
    Kind.SHADOWED: "The program's own libraries define {}. Those calls are left to them.",
    Kind.UNKNOWN_MPI: libraries.UNKNOWN_MPI,
}


@dataclass(eq=False)
class _Client:
    process: Process
    arena: Arena
    trace: ArenaTrace | None
    threads: dict[int, Thread] = field(default_factory=dict)  # by entry
    undefined: list[tuple[int, ...]] = field(default_factory=list)
    words: set[int] = field(default_factory=set)
    losses: Counter[str] = field(default_factory=Counter)


@dataclass
class Services:
    """What the collector lends."""

    processes: Processes
    tree: TimerTree
    timers: RuntimeTimers
    stacks: Stacks
    pauses: Pauses
    reports: CallReports
    ticks: Ticks
    writer: Writer
    note: Callable[[str], None]
    counter_count: int
    counts_of: Callable[[int], Array]  # a thread's
    trace: Tracing | None


class InProcess:
    def __init__(self, options: Options, slots_fd: int | None, services: Services) -> None:
        self._options, self._slots_fd, self._services = options, slots_fd, services
        self._clients: dict[Process, _Client] = {}
        self._logs: dict[int, ContextLog] = {}  # by thread
        self._has_logs = slots_fd is None and (options.is_sampling or options.measures_waits)
        self._remarks: dict[int, dict[str, None]] = {kind: {} for kind in _REMARKS}
        self._memory = Memory(options, services.tree, services.stacks)
        self.losses: Counter[str] = Counter()
        # How soon the logs must be read again; None if there are none.
        self.log_interval: int | None = None

    def _settings(self, process: Process) -> dict[str, int]:
        ticks, throttle = self._services.ticks, self._options.throttle
        ticks.update()
        clock = self._services.pauses.of(process)
        return {
            "begin": clock.begin_ticks,
            "clock": clock.word,
            "throttle_calls": throttle.calls if throttle.is_on else (1 << 64) - 1,
            "throttle_ticks": round(throttle.microseconds * 1e3 / ticks.length),
            "salt": int.from_bytes(os.urandom(8)),
            "shortest_logged": round(_SHORTEST_LOGGED / ticks.length) * self._has_logs,
            "image": process.image or 0,
            "slot_count": 0 if self._slots_fd is None else MAX_SLOTS,
            "uses_tsc": ticks.uses_tsc,
            "by_call_site": self._options.by_call_site,
            "counter_count": self._services.counter_count * (self._slots_fd is not None),
        }

    def serve(self, connection: socket.socket, process: Process) -> None:
        self.finish(process)  # if we missed its exec
        tracing = self._services.trace
        tracing = tracing if tracing and tracing.wants(process) else None
        try:
            descriptors.insist_on_one()
            settings = self._settings(process)
            arena = Arena(settings, self._memory.heap_bytes(process), bool(tracing))
        except OSError as error:
            self._services.note(f"No memory for a process's own timers: {error.strerror}.")
            self.losses["timer_processes_refused"] += 1
            return
        classes = self._options.memory_classes
        trace = ArenaTrace(tracing, arena, self._services.ticks, classes) if tracing else None
        self._clients[process] = _Client(process, arena, trace)
        self._memory.start(process, arena)
        self.log_interval = _LOG_INTERVALS[0] if self._has_logs or trace else self.log_interval
        sizes = struct.pack("QQ", arena.size, settings["slot_count"] * layouts.SLOT.itemsize)
        fds = [arena.fd] if self._slots_fd is None else [arena.fd, self._slots_fd]
        try:
            socket.send_fds(connection, [sizes], fds, socket.MSG_NOSIGNAL)
        except OSError:
            pass  # finish() says that it never used its arena
        finally:
            os.close(arena.fd)

    def _thread_of(self, client: _Client, entry: int) -> Thread | None:
        threads = self._services.processes.threads
        known, tid, started = client.arena.identity(entry)
        if known:
            thread = threads.get(known)
            return thread if thread and thread.process is client.process else None
        pid, own_pid = client.process.record.pid, client.arena.count("pid")
        if own_pid != pid:
            tid = pid if tid == own_pid else procfs.outer_tids(pid).get(tid, 0)
        thread = client.process.last_with_tid.get(tid)
        end = thread and self._services.processes.end_of(thread)
        return None if end and end < self._services.ticks.time_of(started) - 1_000_000 else thread

    def _find_threads(self, client: _Client, tid: int | None = None) -> None:
        """One that is too new for the backend to have reported is found next time."""
        arena = client.arena
        has_our_ids = arena.count("pid") == client.process.record.pid
        for entry in arena.ready_entries_of(tid) if tid and has_our_ids else arena.ready_entries():
            if entry not in client.threads and (thread := self._thread_of(client, entry)):
                client.threads[entry] = thread
                if self._has_logs:
                    started = client.arena.identity(entry)[2]
                    self._logs[thread.record.id] = log = ContextLog(client.arena, entry, started)
                    log.refresh(self._services.ticks.update())

    def _read_toggles(self, client: _Client) -> float:
        toggles, has_gap = client.arena.new_toggles()
        if toggles:
            self._services.pauses.of(client.process).add(toggles, has_gap)
        return len(toggles) / layouts.TOGGLES

    def read_pauses(self, process: Process) -> None:
        if client := self._clients.get(process):
            self._services.ticks.update()
            self._read_toggles(client)

    def _read_traces(self) -> list[float]:
        filled = []
        for client in self._clients.values():
            if client.trace and not client.trace.is_stopped:
                threads = len(client.process.live_threads)
                filled.append(client.trace.share_filled(threads, len(self._clients)))
                if filled[-1]:
                    self._find_threads(client)
                    client.trace.read(client.threads)
        return filled

    def read_logs(self) -> None:
        """Before a batch's samples are looked up."""
        filled = self._read_traces() if self._services.trace else []
        if not (filled or (self._has_logs and self._clients)):
            self.log_interval = None
            return
        now = self._services.ticks.update()
        filled += [self._read_toggles(client) for client in self._clients.values()]
        filled += [log.refresh(now) for log in self._logs.values()]
        shortest, longest = _LOG_INTERVALS
        # Aim at an eighth of the fullest log, and slow down only gradually.
        factor = min(1 / 8 / max(*filled, 1e-9), 1.5)
        self.log_interval = min(max(int((self.log_interval or 0) * factor), shortest), longest)

    def log_of(self, thread: Thread) -> ContextLog | None:
        if thread.record.id not in self._logs and (client := self._clients.get(thread.process)):
            # In a storm of threads, thousands of other entries are too new to be found.
            tid = thread.process.live_threads.get(thread.record.id, thread.record.tid)
            self._find_threads(client, tid)
        return self._logs.get(thread.record.id)

    def read(self, process: Process, gone_at: int | None = None, is_last: bool = False) -> None:
        """`gone_at` is when an exec ended all its timers."""
        if (client := self._clients.get(process)) is None:
            return
        services = self._services
        services.ticks.update()
        self._find_threads(client)
        self._read_toggles(client)
        clock = services.pauses.of(process)

        def measured_now() -> int:
            self._read_toggles(client)
            return clock.measured_ticks()

        ends = {
            entry: end
            for entry, thread in client.threads.items()
            if (end := services.processes.end_of(thread) or gone_at)
        }
        ended, totals = list(ends), client.arena.totals
        if client.trace:  # first, so that the reading defines all that it names
            client.trace.read(client.threads, ended, is_last)
            client.trace.note_exec(client.threads, gone_at)
        new = totals.choose(list(client.threads))
        timers = totals.timers(
            {e: clock.measured_ticks(at) for e, at in ends.items()}, measured_now
        )
        self._define(client, new, is_last)
        threads = np.zeros(max(client.threads, default=0) + 1, np.uint32)
        threads[list(client.threads)] = [thread.record.id for thread in client.threads.values()]
        self._take_numbers(client, timers, threads)
        self._take_remarks(client)
        self._memory.read(process, client.arena, threads, is_last)
        if ended:
            client.arena.release(ended)
            for entry in ended:
                self._logs.pop(client.threads.pop(entry).record.id, None)

    def _define(self, client: _Client, new: Table, is_last: bool) -> None:
        services, arena, space = self._services, client.arena, client.process.space
        names = ("row", "kind", "context", "parent", "subject", "name", "call_site")
        if new:
            client.undefined += zip(*(new[name].tolist() for name in names), strict=True)
        cost, waiting = round(arena.count("call_ticks") * services.ticks.length), []
        for definition in client.undefined:
            row, kind, context, parent, subject, name, call_site = definition
            addresses = [address for address in (0 if name else subject, call_site) if address]
            # It may be in a library that is too new for the backend to have reported.
            if not is_last and not all(address_space.find(space.mappings, a) for a in addresses):
                waiting.append(definition)
                continue
            if name:
                timer = services.timers.named(*arena.names_at(name), cost)
            else:
                timer = services.timers.function(space, subject, cost)
            if timer == HIDDEN and kind == Kind.FLAT:
                arena.totals.exclude(row, context)
            elif timer == HIDDEN:
                self._memory.hide(client.process, context)
            frame = services.stacks.user_frame(space, call_site - 1) if call_site and timer else 0
            services.tree.define(context, parent, timer, frame)
            client.words.add(context)
        client.undefined = waiting

    def _take_numbers(self, client: _Client, timers: Table, threads: Array) -> None:
        """`threads` has their ids, by entry."""
        services, arena, tree = self._services, client.arena, self._services.tree
        if timers:
            time = np.rint(timers["ticks"] * services.ticks.length)
            tree.add_totals(timers | {"thread": threads[timers["entry"]], "time": time})
            self.losses["timer_calls_overflowed"] += int(timers["calls"] @ timers["is_overflow"])
        tree.add_throttled(arena.totals.throttled())
        if reports := arena.totals.whole_numbers(Kind.REPORT):
            reports["thread"] = threads[reports["entry"]]
            services.reports.add(reports, services.ticks.length)
        if events := arena.totals.events():
            keys = list(zip(events["name"].tolist(), events["kind"].tolist(), strict=True))
            ids = {
                (name, kind): tree.event(arena.names_at(name)[0], kind == Kind.CONTEXT_EVENT).id
                for name, kind in dict.fromkeys(keys)
            }
            event = np.array([ids[key] for key in keys])
            tree.add_values(events | {"thread": threads[events["entry"]], "event": event})
        if counts := arena.totals.counts(lambda entry: services.counts_of(int(threads[entry]))):
            tree.add_totals(counts | {"thread": threads[counts["entry"]]})

    def _take_remarks(self, client: _Client) -> None:
        tree, arena = self._services.tree, client.arena
        for kind, parent, subject, name in arena.totals.remarks():
            if kind == Kind.OVERLAP:
                tree.add_overlap(parent, subject)
            elif kind == Kind.METADATA:
                client.process.record.metadata.update([arena.names_at(name)])
                self._services.writer.define(client.process.record)
            else:
                self._remarks[kind][arena.names_at(name)[0]] = None
        for theirs, ours in _LOSSES.items():
            if (count := arena.count(theirs)) > client.losses[ours]:
                self.losses[ours] += count - client.losses[ours]
                client.losses[ours] = count

    def read_all(self, is_last: bool) -> None:
        if self._clients:
            self._services.ticks.update()
        with self._services.reports.gathering(self._services.ticks.length):
            for process in self._clients:
                self.read(process, is_last=is_last)
        for process in self._services.processes.by_pid.values() if is_last else ():
            self._memory.finish(process)

    def make_room(self) -> None:
        """A storm of short threads would use up the entries within one slice."""
        for process, client in self._clients.items():
            if len(client.arena.ready_entries()) > len(process.live_threads) + _MOST_ENDED_THREADS:
                self.read(process)

    def finish(self, process: Process, gone_at: int | None = None) -> None:
        """For a process that has ended or called exec, while its mappings are still known."""
        self.read(process, gone_at, is_last=True)
        self._memory.finish(process, has_called_exec=bool(process.live_threads))
        if (client := self._clients.pop(process, None)) is None:
            return
        self._services.tree.retire(list(client.words))
        for thread in client.threads.values():
            self._logs.pop(thread.record.id, None)
        self.losses["timer_threads_lost"] += len(client.arena.ready_entries()) - len(client.threads)
        self.losses["timer_processes_lost"] += not client.arena.count("pid")

    def warnings(self) -> list[str]:
        return self._memory.warnings() + [
            _REMARKS[Kind(kind)].format(listed([f"'{name}'" for name in names]))
            for kind, names in self._remarks.items()
            if names
        ]
