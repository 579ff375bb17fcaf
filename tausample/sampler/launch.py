"""`run`: starts the program, held, and a collector beside it; then stands in for the program.

The collector is a process of its own. So whatever happens to it, this one is left to pass on
signals and the exit status, and the terminal's Ctrl-C and Ctrl-Z reach only the program's group.
"""

import contextlib
import errno
import os
import signal
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from tausample import runtime
from tausample.errors import TausampleError
from tausample.sampler import output
from tausample.sampler.cluster import invitation
from tausample.sampler.cluster.roll import Roll
from tausample.sampler.options import Messages, Options
from tausample.sampler.program import (
    CANNOT_EXECUTE,
    FORWARDED,
    NOT_FOUND,
    OWN_FAILURE,
    LaunchError,
    RuntimeSockets,
    execute,
    find,
    leave_the_programs_signals,
    original_environment,
    preloadable,
    undo_pythons_signal_settings,
    wait,
)
from tausample.sampler.user import as_calling_user, calling_user

_START, _DO_NOT_START = b"1", b"0"


@dataclass(frozen=True)
class HeldProgram:
    """The collector's handles on a child that has not called exec yet."""

    pid: int
    command: Sequence[str]
    path: str
    gate: socket.socket  # it answers _START with an errno, or closes
    ended_fd: int  # gives the exit status; closes with none if the supervisor is killed
    sockets: RuntimeSockets
    address: runtime.Address

    def release(self) -> None:
        try:
            self.gate.send(_START)
            code = self.gate.recv(1)
        except OSError as error:
            raise TausampleError("The program was ended before it could start.") from error
        if code:
            raise LaunchError(self.command[0], code[0])


def _keep_from_starting(gate: socket.socket) -> None:
    with contextlib.suppress(OSError):  # it has started, or ended
        gate.send(_DO_NOT_START)


def _exec_when_released(
    gate: socket.socket, path: str, command: Sequence[str], environment: dict[bytes, bytes]
) -> NoReturn:
    status = OWN_FAILURE
    try:
        if user := calling_user():
            user.become()
            environment |= user.variables
        if gate.recv(1) != _DO_NOT_START:  # a collector that is killed says nothing
            execute(path, command, environment)
    except OSError as error:
        status = NOT_FOUND if error.errno == errno.ENOENT else CANNOT_EXECUTE
        gate.send(bytes([error.errno or errno.EIO]), socket.MSG_NOSIGNAL)
    finally:
        os._exit(status)


def _collect(program: HeldProgram, options: Options, directory: Path, say: Messages) -> NoReturn:
    status = 1
    try:
        leave_the_programs_signals()
        from tausample.sampler import session

        session.record_launched(program, options, directory, say)
        status = 0
    except TausampleError as error:  # only raised before any of the program's code has run
        Roll(directory).remove()
        output.discard(directory)
        say.failure(error)
        status = getattr(error, "status", OWN_FAILURE)
    except KeyboardInterrupt:
        pass
    except BaseException as error:
        say.failure(error)
    finally:
        _keep_from_starting(program.gate)
        os._exit(status)


def _let_go_of_standard_streams() -> None:
    """So that a reader sees the end of the program's output when the program closes it."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1):
        if fd != null and _is_inherited(fd):
            os.dup2(null, fd)


def _is_inherited(fd: int) -> bool:
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False


def run(command: Sequence[str], options: Options, say: Messages) -> int:
    """Returns the program's exit status."""
    path = find(command[0])
    # srun's tasks find us through the runtime, and then start anew with what the options say.
    preloads = options.preloads or os.path.basename(path) == "srun"
    with preloadable(replace(options, preloads=preloads)) as libraries:
        sockets = RuntimeSockets()
        directory = output.create(options.output, command[0])
        address, for_launchers = invitation.write(directory, sockets.name, command, options)
        environment = runtime.program_environment(original_environment(), libraries, address)
        environment |= for_launchers
        gate, childs_gate = socket.socketpair()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED | {signal.SIGCHLD})
        on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

        if not (pid := os.fork()):
            gate.close()
            undo_pythons_signal_settings()
            signal.signal(signal.SIGCHLD, on_child_exit)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            _exec_when_released(childs_gate, path, command, environment)
        childs_gate.close()
        try:
            _let_go_of_standard_streams()
            ended_fd, tell_end = os.pipe()
            collector = os.fork()
        except OSError:
            _keep_from_starting(gate)
            raise
        if not collector:
            os.close(tell_end)
            program = HeldProgram(pid, command, path, gate, ended_fd, sockets, address)
            _collect(program, options, directory, say)
        # With the collector gone, nobody must be left waiting on these.
        gate.close()
        sockets.close()
        try:
            return _supervise(pid, collector, tell_end, directory, say)
        finally:
            Roll(directory).remove()  # if the collector was killed


def _as_in_a_shell(code: int) -> int:
    return code if code >= 0 else 128 - code


def _tell_of_killed_collector(number: int, directory: Path, say: Messages) -> None:
    with as_calling_user():
        has_recorded = any(directory.glob("*.tsr"))
    if not has_recorded:
        Roll(directory).remove()
        output.discard(directory)
    outcome = "the recording holds what it had written" if has_recorded else "nothing is recorded"
    say.say(f"the collector ended early ({signal.strsignal(number)}); {outcome}.")


def _supervise(pid: int, collector: int, tell_end: int, directory: Path, say: Messages) -> int:
    typed: set[int] = set()

    def is_for_the_program(received: signal.struct_siginfo) -> bool:
        # The terminal signals its whole process group, so the program has that one already.
        if received.si_code > 0:
            typed.add(received.si_signo)
            # But of a hang-up it tells only the session's leader, which the program would be.
            return received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
        return received.si_pid != pid

    status = _as_in_a_shell(wait(pid, is_for_the_program, collector))
    os.write(tell_end, bytes([status]))
    # What was meant for the program must not cut the recording's last step short.
    while received := signal.sigtimedwait(FORWARDED - {signal.SIGTERM}, 0):
        is_for_the_program(received)

    def is_ctrl_c(received: signal.struct_siginfo) -> bool:
        return received.si_code > 0 and received.si_signo == signal.SIGINT

    collector_status = _as_in_a_shell(wait(collector, is_ctrl_c, collector))
    if collector_status > 128:
        _tell_of_killed_collector(collector_status - 128, directory, say)
    if status == 128 + signal.SIGINT and signal.SIGINT in typed:
        raise KeyboardInterrupt
    has_refused = collector_status in (OWN_FAILURE, CANNOT_EXECUTE, NOT_FOUND)
    return collector_status if has_refused else status
