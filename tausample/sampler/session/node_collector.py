"""A node's collector in a parallel job. Ranks register as they start, and it ends with the last."""

import contextlib
import itertools
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tausample.errors import TausampleError
from tausample.linux import cpusets
from tausample.sampler.cluster import node_registry, steps
from tausample.sampler.cluster.rendezvous import LINGER_SECONDS, Job
from tausample.sampler.collector import affinity
from tausample.sampler.collector.collector import Collector
from tausample.sampler.session import lifecycle, program, registration, sigterm_files
from tausample.sampler.session.early_saving import EarlySaving
from tausample.sampler.session.event_loop import EventLoop
from tausample.sampler.session.registration import Caller, Ranks
from tausample.sampler.session.survivors import Survivors
from tausample.sampler.settings.options import Messages
from tausample.sampler.system import output

# When a supervisor's rank has failed: how long the other ranks get to end too, and the longest that
# the supervisor is kept waiting.
_GRACE_SECONDS, _LONGEST_HOLD_SECONDS = 1, 6
# Any node may be the last, so each prepares the run summary's findings while it finishes. If they
# are many, only the last does, afterwards, and only for a run beside which that wait is short.
_FEW_NODES, _LONG_RUN_SECONDS = 4, 30


def _let_go_of_output() -> None:
    """Closes the output of the rank that has started this collector, for which launchers wait."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as null:
        for fd in (1, 2):
            os.dup2(null.fileno(), fd)


def _limit_launchers_wait(seconds: int, ranks: Ranks, directory: Path, say: Messages) -> None:
    """Lets the launcher go that long after the first rank's end, whatever the collector is at."""

    def give_way() -> None:
        say.say(f"the launcher cannot wait for the run summary; see `tausample info {directory}`.")
        _let_go_of_output()

    timer = threading.Timer(seconds, give_way)
    timer.daemon = True
    ranks.on_first_end = timer.start


class _Supervisor:
    """The connection to the task that waits for this collector (see rank_start.py).

    If that task's rank fails, the collector saves what it has and lets the task exit.
    """

    def __init__(self, connection: socket.socket, collector: Collector, loop: EventLoop) -> None:
        self._connection, self._collector, self._loop = connection, collector, loop
        self._failed_at: float | None = None
        self._is_saving = False
        loop.watch(connection.fileno(), self._on_rank_failure)
        loop.check(self._release_in_time)

    def _on_rank_failure(self) -> None:
        self._loop.forget(self._connection.fileno())
        self._failed_at = time.monotonic()

    def _release_in_time(self) -> None:
        collector = self._collector
        # After a SIGTERM the step is ending anyway, and its other ranks may still have work to do.
        if self._failed_at is None or collector.deadline.expects_kill:
            return
        waited = time.monotonic() - self._failed_at
        if not self._is_saving and waited > _GRACE_SECONDS and collector.advance_symbolization():
            self._is_saving = True
            collector.write_slice()
            collector.start_symbolization()
        is_saved = self._is_saving and collector.advance_symbolization()
        if is_saved or waited > _LONGEST_HOLD_SECONDS:
            collector.copy_spool()
            self._failed_at = None
            self._connection.shutdown(socket.SHUT_RDWR)
            _let_go_of_output()


def _is_last_to_finish(nodes: node_registry.NodeRegistry, step: steps.Step, ranks: Ranks) -> bool:
    """Returns whether this collector is the one to print the job's run summary.

    If ranks may be missing, the node registry stays for any that come later. That of a launch with
    no name goes, because a later launch would be taken for it.
    """
    while (finished := nodes.ranks_finished()) is not None:
        have_all_come = finished >= step.size if step.size else ranks.have_started_mpi
        if not have_all_come and time.monotonic() < ranks.last_came + LINGER_SECONDS:
            time.sleep(0.1)
            continue
        if not nodes.claim_summary(finished):
            break
        node_registry.drop_claim(step)
        if have_all_come or step.rank_if_nameless is not None:
            nodes.remove()
        return True
    return False


def _refuse(callers: Iterator[Caller], job: Job, error: Exception, say: Messages) -> None:
    """Lets the node's ranks run unrecorded after a failure, which the job reports only once.

    If they exited, the ranks on other nodes could wait for them for ever.
    """
    if job.step and job.step.is_on_one_node:
        what = "the ranks run unrecorded"
    else:
        what = f"the ranks on {socket.gethostname()} run unrecorded, and any others that fail alike"
    with node_registry.turn_to_tell(job.step, str(error), LINGER_SECONDS) as is_ours:
        if is_ours:
            say.say(f"warning: {what}. {error}")
        if job.step:
            node_registry.drop_claim(job.step)
        for caller in itertools.islice(callers, job.most_callers):
            caller.answer()


@contextlib.contextmanager
def _registered(job: Job, pid: int) -> Iterator[tuple[Path, node_registry.NodeRegistry]]:
    """Enters this node in the job's registry, and gives the recording's folder and the registry.

    It leaves nothing behind if no node gets to record.
    """
    if not (directory := job.directory):
        assert job.step
        directory = node_registry.agree_on_directory(job.options.output, job.command[0], job.step)
    nodes = node_registry.NodeRegistry(directory)
    try:
        nodes.enter()
        yield directory, nodes
    except (TausampleError, OSError):
        nodes.withdraw()
        if not job.directory and not nodes.entries():
            nodes.remove()
        output.discard(directory, output.file_name(pid))
        raise


def _save_on_sigterm(
    job: Job, collector: Collector, loop: EventLoop, directory: Path, say: Messages
) -> EarlySaving:
    claim = sigterm_files.ExportClaim(directory)

    def may_export() -> bool:
        return not job.directory and claim.take()  # or `run` in front of the launcher does

    saving = EarlySaving(collector, say, may_export=may_export)
    if job.directory:
        loop.check(sigterm_files.Receiver(directory, collector.deadline).poll)
    loop.schedule(saving.step)
    return saving


def _record(
    *,
    listener: socket.socket,
    first: Caller,
    ranks: Ranks,
    nodes: node_registry.NodeRegistry,
    collector: Collector,
    loop: EventLoop,
) -> None:
    calls = registration.Calls(listener, loop, ranks.register)
    with (
        contextlib.closing(calls),
        contextlib.closing(ranks.sockets),
        contextlib.ExitStack() as waiting,
    ):
        # `run` in front of the launcher waits only for nodes that have a heartbeat.
        survivors = Survivors(collector, lambda _: waiting.enter_context(nodes.heartbeat()))
        ranks.sockets.serve(collector, loop)
        loop.schedule(lambda: collector.polled.due)
        loop.check(lambda: survivors.why_to_stop(ranks.why_all_have_ended()))
        lifecycle.record(
            collector,
            loop,
            on_ready=lambda: ranks.register([first]),
            outlasts_sigterm=True,
        )
    survivors.add_note()


def serve(
    listener: socket.socket, job: Job, supervisor: socket.socket | None, say: Messages
) -> None:
    """Records the ranks that connect to `listener`, until all have ended."""
    affinity.move_to(cpusets.usable_cpus(os.getpid()))  # it has inherited one rank's binding
    callers = registration.callers(listener)
    if (first := next(callers, None)) is None:
        return
    try:
        with contextlib.ExitStack() as attempt:
            directory, nodes = attempt.enter_context(_registered(job, first.pid))
            libraries = attempt.enter_context(program.preloadable(job.options))
            collector = attempt.enter_context(
                lifecycle.open_collector(
                    options=job.options,
                    directory=directory,
                    command=job.command,
                    pid=first.pid,
                    say=say,
                    joined=True,
                    expected_roots=job.step.likely_local_size if job.step else 1,
                )
            )
            cleanup = attempt.pop_all()
    except (TausampleError, OSError) as error:
        _refuse(itertools.chain([first], callers), job, error, say)
        return
    with contextlib.ExitStack() as concluding:
        is_analysing = False
        with cleanup:
            is_first_node = not job.directory and len(nodes.entries()) == 1
            if is_first_node:
                lifecycle.warn_of_missing_uprobes(collector, say)
            ranks, loop = Ranks(job, collector, libraries, nodes), EventLoop(collector)
            if supervisor:
                _Supervisor(supervisor, collector, loop)
            if job.step and job.step.patience:
                _limit_launchers_wait(job.step.patience, ranks, directory, say)
            try:
                with contextlib.closing(_save_on_sigterm(job, collector, loop, directory, say)):
                    _record(
                        listener=listener,
                        first=first,
                        ranks=ranks,
                        nodes=nodes,
                        collector=collector,
                        loop=loop,
                    )
                if job.step and not job.directory and len(nodes.entries()) <= _FEW_NODES:
                    concluding.enter_context(lifecycle.analysing(collector, say))
                    is_analysing = True
                with nodes.heartbeat():
                    collector.finish()
            except (TausampleError, OSError) as error:
                lifecycle.report_failure(error, collector, say)
            finally:
                nodes.sign_off(ranks.count)
        if job.directory or not job.step:
            return
        if _is_last_to_finish(nodes, job.step, ranks):
            if not is_analysing and lifecycle.seconds_recorded(collector) >= _LONG_RUN_SECONDS:
                concluding.enter_context(lifecycle.analysing(collector, say))
            lifecycle.conclude(collector, say)
