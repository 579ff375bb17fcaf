"""`run`: forks the program, held before its exec, and a collector. It then supervises both.

The collector is a process of its own. So whatever happens to it, the supervisor is left to pass on
signals and the exit status, and the terminal's Ctrl-C and Ctrl-Z reach only the program's group.
"""

import os
import signal
import socket
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from tausample import interrupts, runtime
from tausample.errors import TausampleError
from tausample.sampler.cluster import launcher_environment
from tausample.sampler.cluster.node_registry import NodeRegistry
from tausample.sampler.session import held_program, signals
from tausample.sampler.session.held_program import HeldProgram, SharedFlag
from tausample.sampler.session.program import (
    CANNOT_EXECUTE,
    NOT_FOUND,
    OWN_FAILURE,
    find,
    preloadable,
)
from tausample.sampler.session.runtime_sockets import RuntimeSockets
from tausample.sampler.settings.options import Messages, Options
from tausample.sampler.system import importing, inherited, output, parent_reader, yama
from tausample.sampler.system.user import as_calling_user

_FROM_THE_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGHUP}


def _was_killed_while_held(program: HeldProgram) -> bool:
    from tausample.sampler.system import procfs

    return not program.has_started and not procfs.is_running(program.pid)


def _collect(program: HeldProgram, options: Options, directory: Path, say: Messages) -> NoReturn:
    """Runs in the forked collector."""
    status = 1
    try:
        signals.shield_collector()
        with importing.many_modules():
            from tausample.sampler.session import launch_collector

        launch_collector.record(program, options, directory, say)
        status = 0
    except BaseException as error:
        # If the program has not started, the supervisor says why.
        if interrupts.is_cause_of(error):
            if program.has_started:
                say.say(f"interrupted; {directory} holds what came before.")
        elif not _was_killed_while_held(program):
            say.failure(error)
            if isinstance(error, TausampleError):  # none of the program's code has run
                status = getattr(error, "status", OWN_FAILURE)
                _discard(directory)
    finally:
        try:
            held_program.keep_from_starting(program.gate)
        finally:  # even if the supervisor interrupts us now
            os._exit(status)


def _discard(directory: Path) -> None:
    NodeRegistry(directory).remove()
    output.discard(directory)


def run(command: Sequence[str], options: Options, say: Messages) -> int:
    """Runs and records a command, and returns its exit status."""
    path = find(command[0])
    # srun's tasks find a collector through the runtime. They then start anew, as the options say.
    preloads = options.preloads or os.path.basename(path) == "srun"
    pipes, has_started = held_program.inherited_pipes(), SharedFlag()
    # From here on a signal is passed to the program. If it is still held, it usually dies of that.
    signal.pthread_sigmask(signal.SIG_BLOCK, signals.SUPERVISED)
    interrupts.check()
    with preloadable(replace(options, preloads=preloads)) as libraries:
        sockets = RuntimeSockets()
        directory = output.create(options.output, command[0])
        address, for_launchers = launcher_environment.write(
            directory, sockets.name, command, options
        )

        def environment_with(requests: runtime.Requests) -> dict[bytes, bytes]:
            own = inherited.state().environment
            taken_in = address._replace(pid=str(os.getpid())) if address.launcher_file else address
            return runtime.program_environment(own, libraries, taken_in, requests) | for_launchers

        runtime.own_seccomp_filters()
        gate, childs_gate = socket.socketpair()

        if not (pid := os.fork()):
            gate.close()
            held_program.exec_when_released(
                gate=childs_gate,
                has_started=has_started,
                path=path,
                command=command,
                environment_with=environment_with,
            )
        childs_gate.close()
        for number in signal.sigpending() & _FROM_THE_TERMINAL:  # sent before the fork
            os.kill(pid, number)
        try:
            held_program.let_go_of([0, 1])
            ended_fd, end_pipe = os.pipe()
            serving, asking = parent_reader.connected_pair()
            collector = os.fork()
        except OSError:
            held_program.keep_from_starting(gate)
            raise
        if not collector:
            os.close(end_pipe)
            serving.close()
            program = HeldProgram(
                pid=pid,
                command=command,
                path=path,
                gate=gate,
                ended_fd=ended_fd,
                sockets=sockets,
                address=address,
                has_started=has_started,
                pipes=pipes,
                parent_reader=asking if yama.allows_only_ancestors() else None,
            )
            _collect(program, options, directory, say)
        # Only the collector may hold these, so that nobody waits on them if it dies.
        gate.close()
        sockets.close()
        asking.close()
        held_program.let_go_of(pipes)
        if yama.allows_only_ancestors():
            parent_reader.serve_in_background(serving)
        else:
            serving.close()
        try:
            return _supervise(
                pid=pid,
                has_started=has_started,
                collector=collector,
                end_pipe=end_pipe,
                directory=directory,
                options=options,
                say=say,
            )
        finally:
            NodeRegistry(directory).remove()  # if the collector was killed


def _shell_status(code: int) -> int:
    """Returns the status that a shell gives for an exit status, or for minus a signal."""
    return code if code >= 0 else 128 - code


def _report_killed_collector(number: int, directory: Path, say: Messages) -> None:
    with as_calling_user():
        has_recorded = any(directory.glob("*.tsr"))
    if not has_recorded:
        _discard(directory)
    outcome = "the recording holds what it had written" if has_recorded else "nothing is recorded"
    say.say(f"the collector ended early ({signal.strsignal(number)}); {outcome}.")


def _cancel(number: int, collector: int, directory: Path, say: Messages) -> int:
    """Cleans up after the signal `number` has killed the held program. Returns the status."""
    os.kill(collector, signal.SIGINT)
    signals.wait_and_forward(
        collector, lambda received: received.si_signo == signal.SIGINT, collector=collector
    )
    _discard(directory)
    if number == signal.SIGINT:
        raise interrupts.Interrupted
    say.say(f"the program was ended before it could start ({signal.strsignal(number)}).")
    return 128 + number


def _supervise(
    *,
    pid: int,
    has_started: SharedFlag,
    collector: int,
    end_pipe: int,
    directory: Path,
    options: Options,
    say: Messages,
) -> int:
    """Waits for the program, writes its status to `end_pipe`, and waits for the collector.

    Returns the status with which `run` is to exit.
    """
    from_terminal: set[int] = set()

    def is_for_the_program(received: signal.struct_siginfo) -> bool:
        # The terminal signals its whole process group, so the program has that one already.
        if received.si_code > 0:
            from_terminal.add(received.si_signo)
            # But of a hang-up it tells only the session's leader, which the program would be.
            return received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
        return received.si_pid != pid

    code, peak_memory = signals.wait_and_forward(pid, is_for_the_program, collector=collector)
    if code < 0 and not has_started:
        return _cancel(-code, collector, directory, say)
    status = _shell_status(code)
    # What was meant for the program must not cut the recording's last step short.
    while received := signal.sigtimedwait(signals.FORWARDED - {signal.SIGTERM}, 0):
        is_for_the_program(received)
    os.write(end_pipe, held_program.ENDING.pack(status, peak_memory))

    def is_for_the_collector(received: signal.struct_siginfo) -> bool:
        if options.waits_for_all:  # it may still be recording, and these stop that
            is_ignored = signal.getsignal(received.si_signo) == signal.SIG_IGN
            return received.si_signo in (signal.SIGINT, signal.SIGHUP) and not is_ignored
        return received.si_code > 0 and received.si_signo == signal.SIGINT

    collector_status = _shell_status(
        signals.wait_and_forward(collector, is_for_the_collector, collector=collector).code
    )
    if collector_status > 128:
        _report_killed_collector(collector_status - 128, directory, say)
    elif not has_started and collector_status == 1:  # it was interrupted, or has a bug
        _discard(directory)
    if status == 128 + signal.SIGINT and signal.SIGINT in from_terminal:
        raise KeyboardInterrupt
    has_refused = collector_status in (OWN_FAILURE, CANNOT_EXECUTE, NOT_FOUND)
    return collector_status if has_refused else status
