"""One recording from its set-up to its receipt, for a launched or an attached program."""

import contextlib
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tausample.daemon.channel import credentials
from tausample.errors import TausampleError
from tausample.printable import counted
from tausample.sampler import affinity, closed_world, own_heap
from tausample.sampler.backend import open_backend
from tausample.sampler.cluster.roll import Roll
from tausample.sampler.collector import Collector
from tausample.sampler.deadline import NOTICE, Deadline
from tausample.sampler.files import MappedFile
from tausample.sampler.launch import HeldProgram
from tausample.sampler.options import Messages, Options
from tausample.sampler.plan import Plan
from tausample.sampler.processes import Process
from tausample.sampler.program import RuntimeSockets
from tausample.symbolize import x86_64

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# After the backend has woken us, it cannot again for this long: a storm then comes in batches.
_REST = 2_000_000
_NO_TASKS = (
    "No task of srun was recorded. If they are static, or the nodes lack this directory or "
    "tausample, write `srun tausample run -- PROGRAM`."
)


class _RefusedError(TausampleError):
    """Found once the program is loaded, but before any of its code has run."""


class Loop:
    """Drains the backend on time or when woken, until a handler gives a reason to stop."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._handlers: dict[int, Callable[[], str | None]] = {}
        self._checks: list[Callable[[], str | None]] = []
        self._poller = select.poll()
        # Edge-triggered: a ring counts as readable whenever it holds anything.
        self._wake_ups = select.epoll()
        for fd in collector.backend.wake_fds:
            self._wake_ups.register(fd, select.EPOLLIN | select.EPOLLET)

    def watch(self, fd: int, handler: Callable[[], str | None]) -> None:
        self._handlers[fd] = handler
        self._poller.register(fd, select.POLLIN)

    def forget(self, fd: int) -> None:
        self._poller.unregister(fd)

    def check(self, handler: Callable[[], str | None]) -> None:
        """After each batch, and so at least once a slice."""
        self._checks.append(handler)

    def run(self, deadline: int | None, until_empty: bool) -> str:
        collector, wake_fd, rested_at = self._collector, self._wake_ups.fileno(), 0
        while True:
            now, due = time.monotonic_ns(), min(collector.next_visit, deadline or 1 << 63)
            self._poller.register(wake_fd, select.POLLIN if now >= rested_at else 0)
            timeout = max((due if now >= rested_at else min(due, rested_at)) - now, 0)
            ready = [fd for fd, _ in self._poller.poll(timeout / 1e6)]
            if not ready and time.monotonic_ns() < due:
                continue
            self._wake_ups.poll(0)
            if (
                ready == [wake_fd]
                and time.monotonic_ns() < due
                and not collector.backend.has_news()
            ):
                rested_at = time.monotonic_ns() + _REST
                continue
            collector.take_batch()
            for fd in ready:
                if fd != wake_fd and (reason := self._handlers[fd]()):
                    return reason
            for handler in self._checks:
                if reason := handler():
                    return reason
            if collector.deadline.is_past_for_recording:
                return "the program went on after SIGTERM"
            now = time.monotonic_ns()
            rested_at = now + _REST if wake_fd in ready else 0
            if failure := collector.backend.failure:
                collector.note(
                    f"{failure} The recording ends there, at {(now - collector.origin) / 1e9:.1f} s"
                    ", and its last slice may lack timers and waits; the program went on."
                )
                return "the daemon was lost"
            if collector.storage.is_out_of_room:
                return "there was no room to write"
            if deadline and now >= deadline:
                return "the duration passed"
            if until_empty and not collector.backend.has_members:
                return "the process tree ended"
            if now >= collector.slice_end:
                collector.write_slice()

    def close(self) -> None:
        self._wake_ups.close()


@contextlib.contextmanager
def _stop_signals(deadline: Deadline) -> Iterator[int]:
    """Gives a descriptor that holds the numbers of the signals that ask us to stop."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable)
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup
            signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: deadline.warn())
    try:
        yield readable
    finally:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def open_collector(
    options: Options,
    directory: Path,
    command: Sequence[str],
    pid: int,
    say: Messages,
    joined: bool = False,
) -> Iterator[Collector]:
    if options.collector_cpus:
        affinity.confine(options.collector_cpus)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    own_heap.keep_small()
    signal.signal(signal.SIGIO, lambda *_: None)  # for leases; it only has to wake the loop
    with ThreadPoolExecutor(1) as beside:
        beside.submit(x86_64.disassembler)  # now, and not while samples wait for a guess
        plan = Plan(options, command)
        backend, advice = open_backend(options, plan.request, pid)
    with contextlib.closing(backend), contextlib.closing(plan):
        plan.complete(backend)
        try:
            collector = Collector(backend, options, plan, directory, command, pid, say, joined)
        except OSError as error:
            raise TausampleError(
                f"Cannot write to {directory}: {error.strerror}.", "Give -o another place."
            ) from error
        collector.status.advice = advice
        signal.signal(NOTICE, lambda *_: collector.deadline.warn())
        try:
            collector.begin()
            if pid:
                backend.adopt(pid)
            collector.take_batch()
            yield collector
        finally:
            with contextlib.suppress(TausampleError):  # the stub says where the file is
                collector.storage.empty_spool()


def _reason_to_stop(received: signal.Signals, outlasts_sigterm: bool) -> str | None:
    if received == signal.SIGTERM and outlasts_sigterm:
        return None
    return f"stopped by {received.name}" if received in _STOP_SIGNALS else None


def record(
    collector: Collector,
    loop: Loop,
    deadline: int | None,
    until_empty: bool,
    on_ready: Callable[[], None] = lambda: None,
    outlasts_sigterm: bool = False,
) -> None:
    """With `outlasts_sigterm` it goes on for a while, to see how the program ends."""

    def on_signal() -> str | None:
        return _reason_to_stop(signal.Signals(os.read(signals, 1)[0]), outlasts_sigterm)

    with contextlib.closing(loop), _stop_signals(collector.deadline) as signals:
        loop.watch(signals, on_signal)
        on_ready()
        collector.stop(loop.run(deadline, until_empty))


def _finish_job(collector: Collector, directory: Path, say: Messages) -> None:
    """Waits for the collectors that the launcher has started, if any."""
    roll = Roll(directory)
    records = collector.processes.records()
    # In a batch script, every process has that one.
    has_ranks = any(each.rank_variable not in (None, "SLURM_PROCID") for each in records)
    has_nodes = bool(roll.entries())
    programs = {os.path.basename(each.executable) for each in records}
    if "srun" in programs and collector.processes.address.name and not (has_ranks or has_nodes):
        collector.note(_NO_TASKS)
    collector.finish(saw_the_program=has_ranks or not has_nodes)
    roll.wait_for_all(say.progress, lambda: collector.deadline.is_past_for_waiting)
    roll.remove()


def conclude(collector: Collector, directory: Path, say: Messages) -> None:
    if collector.deadline.is_past_for_naming:  # a receipt would look for the names
        say.say(f"recorded {directory}; after SIGTERM there is no time for a receipt.")
    else:
        say.conclude(directory, collector.options.profile_directory)


def finish(collector: Collector, directory: Path, say: Messages) -> None:
    try:
        _finish_job(collector, directory, say)
        conclude(collector, directory, say)
    except KeyboardInterrupt:
        say.say(f"interrupted; {directory} is whole, and `tausample symbolize` can add its names.")


@contextlib.contextmanager
def _caller(
    listener: socket.socket, collector: Collector
) -> Iterator[tuple[socket.socket, Process | None]]:
    """The next connection, and its process if that is one of ours. Hanging up lets it go on."""
    connection, _ = listener.accept()
    with connection:
        collector.take_batch()  # its fork or exec is in the rings by now
        yield connection, collector.processes.by_pid.get(credentials(connection)[0])
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def _answer_report_ins(
    listener: socket.socket, collector: Collector, check: Callable[[Process], None]
) -> None:
    with _caller(listener, collector) as (connection, process):
        if process and collector.links:
            hang_up = select.poll()
            hang_up.register(connection, select.POLLIN)
            collector.links.cover_waiting(process, lambda: not hang_up.poll(0))
            check(process)


def _hand_out_arena(listener: socket.socket, collector: Collector) -> None:
    with _caller(listener, collector) as (connection, process):
        if process:
            collector.in_process.serve(connection, process)


def serve_runtime(
    sockets: RuntimeSockets,
    collector: Collector,
    loop: Loop,
    check: Callable[[Process], None] = lambda _: None,
) -> None:
    report_in, arena_requests = sockets.report_in, sockets.arena_requests
    loop.watch(arena_requests.fileno(), lambda: _hand_out_arena(arena_requests, collector))
    if collector.links:
        loop.watch(report_in.fileno(), lambda: _answer_report_ins(report_in, collector, check))
    else:
        report_in.close()  # with nobody listening, a new process does not wait


def probe_held(collector: Collector, process: Process, path: str) -> MappedFile | None:
    """A static program cannot report in, but a probe made now survives its exec."""
    if collector.links is None:
        return None
    executable = collector.processes.files.at_path(path)
    collector.links.cover(process, [executable] if executable else [])
    return executable


def note_survivors(collector: Collector) -> None:
    left = sum(not each.has_left for each in collector.processes.by_pid.values())
    if left and not (collector.backend.failure or collector.storage.is_out_of_room):
        collector.note(f"The program left {counted(left, 'process', 'processes')} running.")


def _probe_before_start(program: HeldProgram, collector: Collector) -> Callable[[Process], None]:
    """Returns a check for each process that reports in."""
    if collector.links is None:
        return lambda _: None
    probes, first = collector.links.probes, collector.processes.by_pid[program.pid]
    executable = probe_held(collector, first, program.path)
    if executable and closed_world.is_static(executable) and closed_world.is_closed([executable]):
        probes.insist_on_matches()
    unchecked = {first} if executable and executable.binary else set()

    def check(process: Process) -> None:
        files = [mapping.file for mapping in process.space.mappings]
        if process in unchecked and executable in files and closed_world.is_closed(files):
            try:
                probes.insist_on_matches()
            except TausampleError as error:
                os.kill(program.pid, signal.SIGKILL)
                raise _RefusedError(error.cause, error.cure) from error
        unchecked.clear()

    return check


def record_launched(program: HeldProgram, options: Options, directory: Path, say: Messages) -> None:
    """Raises TausampleError only while the program has not started."""
    with open_collector(options, directory, program.command, program.pid, say) as collector:
        if program.pid not in collector.processes.by_pid:
            raise TausampleError("The program was ended before it could start.")

        def on_end() -> str:
            status = os.read(program.ended_fd, 1)
            collector.status.exit_status = status[0] if status else None
            return "the program ended" if status else "tausample was killed"

        loop = Loop(collector)
        loop.watch(program.ended_fd, on_end)
        collector.processes.address = program.address
        serve_runtime(program.sockets, collector, loop, _probe_before_start(program, collector))
        if options.needs_uprobes and not collector.links:  # worth knowing before a long run
            say.say(f"warning: {collector.status.advice}")
        collector.begin()  # preparing probes may have taken a while
        program.release()
        try:
            record(collector, loop, None, until_empty=False)
            program.sockets.close()
            if not Roll(directory).entries():  # or ssh and srun are still waiting for those
                note_survivors(collector)
            finish(collector, directory, say)
        except _RefusedError:
            raise
        except (TausampleError, OSError) as error:
            tell_of_failure(error, collector, directory, say)


def tell_of_failure(error: Exception, collector: Collector, directory: Path, say: Messages) -> None:
    if collector.status.ended and isinstance(error, TausampleError):
        say.failure(error)
    else:
        cause = getattr(error, "strerror", None) or error
        say.say(f"recording stopped ({cause}); {directory} holds what came before.")
