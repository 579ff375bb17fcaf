"""A node's collector: it takes in ranks as they come, and ends when they have."""

import contextlib
import itertools
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tausample import cpusets, runtime
from tausample.errors import TausampleError
from tausample.sampler import affinity, output, program, session
from tausample.sampler.cluster import invitation, meeting, roll, steps
from tausample.sampler.cluster.meeting import LINGER_SECONDS, Job
from tausample.sampler.collector import Collector
from tausample.sampler.options import Messages
from tausample.sampler.processes import Process

# A rank speaks as soon as it has connected, but may have to wait for a CPU.
_REQUEST_SECONDS = 5
# When a stand-in's rank has failed: how long the others get to end too, and the most in all.
_GRACE_SECONDS, _LONGEST_HOLD_SECONDS = 1, 6


class _Caller(NamedTuple):
    connection: socket.socket
    pid: int
    path: str
    options: str

    def answer(self, **message: object) -> None:
        """Without an address or a status, it runs its program unrecorded."""
        with self.connection, contextlib.suppress(OSError):
            meeting.send(self.connection, **message)


def _accept(listener: socket.socket) -> _Caller | None:
    connection, _ = listener.accept()
    connection.settimeout(_REQUEST_SECONDS)
    with contextlib.suppress(OSError, KeyError):
        pid = meeting.trusted_peer(connection)
        if pid is not None and (request := meeting.receive(connection)):
            return _Caller(connection, pid, str(request["path"]), str(request["options"]))
    connection.close()
    return None


def _callers(listener: socket.socket) -> Iterator[_Caller]:
    """Until none has come for a while."""
    give_up = time.monotonic() + LINGER_SECONDS
    with contextlib.suppress(TimeoutError):
        while (left := give_up - time.monotonic()) > 0:
            listener.settimeout(left)
            if caller := _accept(listener):
                yield caller
                give_up = time.monotonic() + LINGER_SECONDS


class _Ranks:
    def __init__(self, job: Job, collector: Collector, libraries: list[Path]) -> None:
        self._job, self._collector, self._libraries = job, collector, list(map(str, libraries))
        self.sockets = program.RuntimeSockets()
        self._address = runtime.Address(self.sockets.name, socket.gethostname(), "", job.invitation)
        collector.processes.address = self._address
        self._options = steps.digest(invitation.as_text(job.options))
        self._living: set[Process] = set()
        self._daemons: set[str] = set()
        self._has_named = False
        self.count, self.last_came = 0, time.monotonic()

    def _adopt(self, pid: int) -> Process | None:
        collector, processes = self._collector, self._collector.processes
        if pid not in processes.by_pid and pid:  # 0 is one in a PID namespace that we cannot see
            processes.held_pids.add(pid)
            try:
                collector.backend.adopt(pid)
            except TausampleError as error:
                collector.note(f"A rank on {self._address.host} is not recorded. {error}")
            collector.take_batch()
            processes.held_pids.discard(pid)
        return processes.by_pid.get(pid)

    def take_in(self, caller: _Caller | None) -> None:
        if caller is None:
            return
        process = self._adopt(caller.pid)
        self.count += process not in self._living
        self.last_came = time.monotonic()
        if process is None:
            caller.answer()
            return
        self._living.add(process)
        self._collector.processes.describe_joined(process)
        if not self._job.step:  # orted forks, and leaves its child to go on
            self._daemons.add(os.path.realpath(caller.path))
        if caller.options != self._options:
            self._collector.note(
                "Ranks were given different options; a node's first holds for all."
            )
        session.probe_held(self._collector, process, caller.path)
        address = self._address._replace(pid=str(caller.pid))
        caller.answer(
            address=address if address.invitation else address[:1], libraries=self._libraries
        )

    def why_all_have_ended(self) -> str | None:
        ended = {process for process in self._living if not process.live_threads}
        self._living -= ended
        if self._daemons:
            running = self._collector.processes.by_pid.values()
            if any(each.record.executable in self._daemons for each in running):
                return None
        if ended and self._living and not self._has_named:
            # If it crashed, Open MPI ends the job in a second or two and waits for nobody.
            self._has_named = True
            self._collector.start_naming()
        expected = self._job.step.local_size if self._job.step else 1
        is_one_due = self.count < expected and time.monotonic() < self.last_came + LINGER_SECONDS
        return None if self._living or is_one_due else "the ranks ended"


class _StandIn:
    """The Slurm task that waits for us. If its rank fails, we save what there is and let it go."""

    def __init__(self, line: socket.socket, collector: Collector, loop: session.Loop) -> None:
        self._line, self._collector, self._loop = line, collector, loop
        self._failed_at: float | None = None
        self._is_saving = False
        loop.watch(line.fileno(), self._hear_of_failure)
        loop.check(self._let_go_in_time)

    def _hear_of_failure(self) -> None:
        self._loop.forget(self._line.fileno())
        self._failed_at = time.monotonic()

    def _let_go_in_time(self) -> None:
        collector = self._collector
        # After a SIGTERM to the task, the step is ending anyway.
        if self._failed_at is None or collector.deadline.ends_recording:
            return
        waited = time.monotonic() - self._failed_at
        if not self._is_saving and waited > _GRACE_SECONDS and collector.advance_naming():
            self._is_saving = True
            collector.write_slice()
            collector.start_naming()
        if (self._is_saving and collector.advance_naming()) or waited > _LONGEST_HOLD_SECONDS:
            collector.storage.copy_spool()
            self._failed_at = None
            self._line.shutdown(socket.SHUT_RDWR)


def _is_last_to_finish(nodes: roll.Roll, step: steps.Step, others_due_until: float) -> bool:
    """If ranks are missing, the roll stays for any that come later."""
    while (finished := nodes.ranks_finished()) is not None:
        if finished < step.size and time.monotonic() < others_due_until:
            time.sleep(0.1)
            continue
        if not nodes.claim_receipt(finished):
            break
        roll.drop_claim(step)
        if finished >= step.size:
            nodes.remove()
        return True
    return False


def _refuse(callers: Iterator[_Caller], first: _Caller, job: Job) -> None:
    """So that the node says it once. A rank that did not ask for tausample runs without it."""
    answer = {} if job.directory else {"status": program.OWN_FAILURE}
    if job.step:
        roll.drop_claim(job.step)
    first.answer(**answer)
    others = (job.step.local_size if job.step else 1) - 1
    for caller in itertools.islice(callers, others):
        caller.answer(**answer)


@contextlib.contextmanager
def _enrolled(job: Job, pid: int) -> Iterator[tuple[Path, roll.Roll]]:
    """Leaves nothing behind if no node gets to record."""
    if not (directory := job.directory):
        assert job.step
        directory = roll.agree_on_directory(job.options.output, job.command[0], job.step)
    nodes = roll.Roll(directory)
    try:
        nodes.enter()
        yield directory, nodes
    except TausampleError:
        nodes.withdraw()
        if not job.directory and not nodes.entries():
            nodes.remove()
        output.discard(directory, output.file_name(pid))
        raise


def _record(
    listener: socket.socket,
    first: _Caller,
    stand_in: socket.socket | None,
    ranks: _Ranks,
    collector: Collector,
) -> None:
    loop = session.Loop(collector)
    with listener, contextlib.closing(ranks.sockets):
        listener.settimeout(None)
        session.serve_runtime(ranks.sockets, collector, loop)
        loop.watch(listener.fileno(), lambda: ranks.take_in(_accept(listener)))
        loop.check(ranks.why_all_have_ended)
        if stand_in:
            _StandIn(stand_in, collector, loop)
        session.record(collector, loop, None, False, lambda: ranks.take_in(first), bool(stand_in))
    session.note_survivors(collector)


def serve(listener: socket.socket, job: Job, stand_in: socket.socket | None, say: Messages) -> None:
    affinity.move_to(cpusets.usable_cpus(os.getpid()))  # it has inherited one rank's binding
    callers = _callers(listener)
    if (first := next(callers, None)) is None:
        return
    try:
        with contextlib.ExitStack() as attempt:
            directory, nodes = attempt.enter_context(_enrolled(job, first.pid))
            libraries = attempt.enter_context(program.preloadable(job.options))
            collector = attempt.enter_context(
                session.open_collector(job.options, directory, job.command, first.pid, say, True)
            )
            cleanup = attempt.pop_all()
    except TausampleError as error:
        if job.directory:
            say.say(f"warning: the ranks on {socket.gethostname()} are not recorded. {error}")
        else:
            say.failure(error)
        _refuse(callers, first, job)
        return
    with cleanup:
        is_first_node = not job.directory and len(nodes.entries()) == 1
        if job.options.needs_uprobes and not collector.links and is_first_node:
            say.say(f"warning: {collector.status.advice}")
        ranks = _Ranks(job, collector, libraries)
        try:
            _record(listener, first, stand_in, ranks, collector)
            with nodes.showing_life():
                collector.finish()
        except (TausampleError, OSError) as error:
            session.tell_of_failure(error, collector, directory, say)
        finally:
            nodes.sign_off(ranks.count)
    if job.directory or not job.step:
        return
    if _is_last_to_finish(nodes, job.step, ranks.last_came + LINGER_SECONDS):
        session.conclude(collector, directory, say)
