"""A rank's start: it finds its node's collector or starts it, is taken in, and calls exec.

Under Slurm the task that starts the collector stays, as its program's parent. slurmstepd waits only
for tasks, and then kills the collector at once.
"""

import contextlib
import errno
import os
import resource
import signal
import socket
import stat
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from tausample import runtime
from tausample.errors import TausampleError
from tausample.sampler import program
from tausample.sampler.cluster import invitation, meeting, steps
from tausample.sampler.cluster.meeting import Job
from tausample.sampler.deadline import NOTICE
from tausample.sampler.options import Messages, Options
from tausample.sampler.program import FORWARDED, OWN_FAILURE
from tausample.sampler.user import calling_user

# Each rank tries them in the same order, so that a name which another user holds parts none.
_NAMES = 8
_CONNECT_SECONDS, _ANSWER_SECONDS = 2, 120
_MOST_HANG_UPS = 3
_WATCHED = FORWARDED | {signal.SIGCHLD}


def _close_all_but(*kept: int) -> None:
    """Hydra notices that a rank has crashed only when its PMI socket closes."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in {0, 1, 2} - {*kept, null}:
        os.dup2(null, fd)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd not in kept:
            with contextlib.suppress(OSError):
                os.close(fd)


def _launchers_streams() -> list[int]:
    """Open MPI and Hydra wait until a rank's output is closed, and so for whoever holds it."""
    with contextlib.suppress(OSError):
        if stat.S_ISFIFO(mode := os.fstat(2).st_mode) or stat.S_ISSOCK(mode) or os.isatty(2):
            return [2]
    return [1, 2]


def _collect(
    listener: socket.socket, job: Job, stand_in: socket.socket | None, say: Messages
) -> NoReturn:
    status = 1
    try:
        program.leave_the_programs_signals()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _close_all_but(*_launchers_streams(), *(s.fileno() for s in (listener, stand_in) if s))
        with contextlib.suppress(OSError):
            os.chdir(job.working_directory)
        from tausample.sampler.cluster import node

        node.serve(listener, job, stand_in, say)
        status = 0
    except BaseException as error:
        say.failure(error)
    finally:
        os._exit(status)


def _start_detached(listener: socket.socket, job: Job, say: Messages) -> None:
    """The program must not find a child that it did not start."""
    if not (child := os.fork()):
        try:
            os.setsid()  # before the rank goes on, and its group can be killed
            if not os.fork():
                _collect(listener, job, None, say)
        finally:
            os._exit(0)
    with contextlib.suppress(ChildProcessError):  # SIGCHLD is ignored
        os.waitpid(child, 0)


def _end_like(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        signal.raise_signal(-code)
    os._exit(code)


def _start_and_stand_in(listener: socket.socket, job: Job, say: Messages) -> None:
    """Returns only in a child, which goes on as the rank."""
    ours, collectors = socket.socketpair()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _WATCHED)
    on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        with collectors:
            if not (collector := os.fork()):
                _collect(listener, job, collectors, say)
        if rank := os.fork():
            listener.close()
            _stand_in(rank, collector, ours)
    finally:
        ours.close()
        signal.signal(signal.SIGCHLD, on_child_exit)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _stand_in(rank: int, collector: int, line: socket.socket) -> NoReturn:
    code = OWN_FAILURE
    try:
        _close_all_but(line.fileno())
        code = program.wait(rank, lambda each: each.si_code <= 0 and each.si_pid != rank, collector)
        if code:  # Slurm must hear of it soon, because the other ranks may wait for this one
            line.send(b"!", socket.MSG_NOSIGNAL)
        # The collector lets us go by closing its end, with which it may also die.
        signal.signal(signal.SIGTERM, lambda *_: os.kill(collector, NOTICE))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        line.recv(1)
    finally:
        _end_like(code)


def _connect(name: str, job: Job, say: Messages) -> socket.socket | None:
    """Starts the collector if there is none. None if the name is someone else's."""
    give_up = time.monotonic() + _CONNECT_SECONDS
    while True:
        try:
            with program.listen(name) as listener:
                is_slurms = job.step and job.step.is_slurms
                (_start_and_stand_in if is_slurms else _start_detached)(listener, job, say)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_ANSWER_SECONDS)
        if not connection.connect_ex("\0" + name):
            if meeting.trusted_peer(connection) is not None:
                return connection
            give_up = 0
        connection.close()
        if time.monotonic() > give_up:
            return None
        time.sleep(0.01)  # it is bound but does not listen yet, or has just closed


def _ask(job: Job, path: str, say: Messages) -> dict[str, Any]:
    """A collector that is finishing hangs up, and the rank then starts another."""
    for _ in range(_MOST_HANG_UPS):
        names = (f"{job.socket_name}-{number}" for number in range(_NAMES))
        connection = next(filter(None, (_connect(name, job, say) for name in names)), None)
        if connection is None:
            raise TausampleError("other users hold the names of its collector.")
        with connection, contextlib.suppress(ConnectionError):
            options = steps.digest(invitation.as_text(job.options))
            meeting.send(connection, path=os.path.abspath(path), options=options)
            if answer := meeting.receive(connection):
                return answer
    raise TausampleError("its collector keeps failing.")


def _become(path: str, command: Sequence[str], job: Job, say: Messages) -> NoReturn:
    environment = program.original_environment()
    if job.directory:
        environment = runtime.without_preloading(environment)
    try:
        answer = _ask(job, path, say)
    except (TausampleError, OSError) as error:
        say.say(f"warning: a rank on {socket.gethostname()} is not recorded: {error}")
        answer = {}
    if "status" in answer:  # the collector has said why
        os._exit(answer["status"])
    if "address" in answer:
        libraries, address = (
            list(map(Path, answer["libraries"])),
            runtime.Address(*answer["address"]),
        )
        environment = runtime.program_environment(environment, libraries, address)
    try:
        if user := calling_user():
            user.become()
            environment |= user.variables
        program.undo_pythons_signal_settings()
        program.execute(path, command, environment)
    except OSError as error:
        raise program.LaunchError(command[0], error.errno or errno.EIO) from error


def run_rank(command: Sequence[str], options: Options, step: steps.Step, say: Messages) -> NoReturn:
    """`LAUNCHER tausample run -- COMMAND`."""
    _become(program.find(command[0]), command, Job(command, options, step), say)


def _as_it_was_started(running: str, name: str, arguments: Sequence[str]) -> tuple[str, list[str]]:
    """By the name that it was given, so that a script or a link keeps it."""
    if os.path.exists(name) and os.path.samefile(name, running):
        return name, list(arguments)
    if name in arguments[1:3]:  # after its interpreter, and perhaps an option of that
        return name, list(arguments[arguments.index(name, 1) :])
    return running, list(arguments)


def accept_invitation(
    path: Path, running: str, name: str, arguments: Sequence[str], say: Messages
) -> NoReturn:
    """`tausample run -- LAUNCHER`, in a rank or daemon that the runtime has sent here."""
    directory, command, options, variables, working_directory = invitation.read(path)
    os.environ.update(variables)
    job = Job(
        command, options, steps.innermost(os.environ), directory, str(path), working_directory
    )
    _become(*_as_it_was_started(running, name, arguments), job, say)
