"""A rank's start: it finds or starts its node's collector, registers with it, and calls exec.

Except under Open MPI, Hydra and Flux, the task that starts the collector stays, as its program's
supervisor. A launcher that waits only for tasks would otherwise kill the collector as soon as the
last rank had ended.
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

from tausample import interrupts, runtime
from tausample.errors import TausampleError
from tausample.linux import descriptors
from tausample.sampler.cluster import rendezvous, steps
from tausample.sampler.cluster.rendezvous import Job
from tausample.sampler.collector.deadline import NOTICE
from tausample.sampler.session import program, runtime_sockets, signals
from tausample.sampler.session.program import OWN_FAILURE
from tausample.sampler.settings.options import Messages, Options
from tausample.sampler.system import importing, inherited, yama
from tausample.sampler.system.user import calling_user

# Socket names to try. All ranks go in the same order, so they still meet if another user
# or another launch holds one.
_NAMES = 8
_CONNECT_SECONDS, _ANSWER_SECONDS = 2, 120
_MOST_HANG_UPS = 3


def _close_all_but(kept: Sequence[int]) -> None:
    """Closes the rank's descriptors in a process that is not the rank.

    Hydra notices that a rank has crashed only when its PMI socket closes.
    """
    null = os.open(os.devnull, os.O_RDWR)
    for fd in {0, 1, 2} - {*kept, null}:
        os.dup2(null, fd)
    descriptors.close_all_but(0, 1, 2, *kept)


def _launchers_streams() -> list[int]:
    """Returns the standard streams that a collector keeps open.

    Open MPI, Hydra and Flux wait until a rank's output is closed, and so for the collector.
    """
    with contextlib.suppress(OSError):
        if stat.S_ISFIFO(mode := os.fstat(2).st_mode) or stat.S_ISSOCK(mode) or os.isatty(2):
            return [2]
    return [1, 2]


def _collect(
    listener: socket.socket, job: Job, supervisor: socket.socket | None, say: Messages
) -> NoReturn:
    """Runs in the forked collector."""
    status = 1
    try:
        signals.shield_collector()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _close_all_but(_launchers_streams() + [s.fileno() for s in (listener, supervisor) if s])
        with contextlib.suppress(OSError):
            os.chdir(job.working_directory)
        with importing.many_modules():
            from tausample.sampler.session import node_collector

        node_collector.serve(listener, job, supervisor, say)
        status = 0
    except BaseException as error:
        if not interrupts.is_cause_of(error):
            say.failure(error)
    finally:
        os._exit(status)


def _start_detached(listener: socket.socket, job: Job, say: Messages) -> None:
    """Starts the collector by a double fork: the program must find no child that is not its own."""
    inherited.state().stop_adopting_orphans()
    if not (child := os.fork()):
        try:
            os.setsid()  # before the rank goes on, and its group can be killed
            if not os.fork():
                _collect(listener, job, None, say)
        finally:
            os._exit(0)
    with contextlib.suppress(ChildProcessError):  # SIGCHLD is ignored
        os.waitpid(child, 0)


def _exit_like(code: int) -> NoReturn:
    """Exits as the rank did. `code` is its exit status, or minus its signal."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        signal.raise_signal(-code)
    os._exit(code)


def _start_and_supervise(listener: socket.socket, job: Job, say: Messages) -> None:
    """Forks the collector and the rank, and supervises them. It returns only in the rank."""
    ours, collectors = socket.socketpair()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals.SUPERVISED)
    on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        with collectors:
            if not (collector := os.fork()):
                _collect(listener, job, collectors, say)
        if rank := os.fork():
            listener.close()
            _supervise(rank, collector, ours)
    finally:
        ours.close()
        signal.signal(signal.SIGCHLD, on_child_exit)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _supervise(rank: int, collector: int, connection: socket.socket) -> NoReturn:
    code = OWN_FAILURE
    try:
        _close_all_but([connection.fileno()])
        code, _ = signals.wait_and_forward(
            rank, lambda each: each.si_code <= 0 and each.si_pid != rank, collector=collector
        )
        if code:  # the launcher must hear of it soon, because other ranks may wait for this one
            connection.send(b"!", socket.MSG_NOSIGNAL)
        # The collector lets us go by closing its end, with which it may also die.
        signal.signal(signal.SIGTERM, lambda *_: os.kill(collector, NOTICE))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        connection.recv(1)
    finally:
        _exit_like(code)


def _connect(name: str, job: Job, say: Messages) -> socket.socket | None:
    """Connects to the node's collector, which it starts if there is none.

    Returns None if another user holds the socket's name.
    """
    give_up = time.monotonic() + _CONNECT_SECONDS
    while True:
        try:
            with runtime_sockets.listen(name) as listener:
                if job.step and job.step.needs_supervisor:
                    _start_and_supervise(listener, job, say)
                else:
                    _start_detached(listener, job, say)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_ANSWER_SECONDS)
        if not connection.connect_ex("\0" + name):
            if rendezvous.trusted_peer(connection) is not None:
                return connection
            give_up = 0
        connection.close()
        if time.monotonic() > give_up:
            return None
        time.sleep(0.01)  # it is bound but does not listen yet, or has just closed


def _register_at(name: str, job: Job, path: str, say: Messages) -> dict[str, Any] | None:
    """Returns the answer of the collector at `name`; None if it is another user's or launch's.

    A collector that is finishing hangs up, and the rank then starts another.
    """
    request = {"path": os.path.abspath(path), "options": job.options_digest}
    for _ in range(_MOST_HANG_UPS):
        if (connection := _connect(name, job, say)) is None:
            return None
        with connection, contextlib.suppress(ConnectionError):
            rendezvous.send(connection, **request, rank=job.rank_to_claim)
            if (answer := rendezvous.receive(connection)) is not None:
                return None if "is_taken" in answer else answer
    raise TausampleError("its collector keeps failing.")


def _register(job: Job, path: str, say: Messages) -> dict[str, Any]:
    """Registers with the node's collector, and returns its answer."""
    for number in range(_NAMES):
        if (answer := _register_at(f"{job.socket_name}-{number}", job, path, say)) is not None:
            return answer
    raise TausampleError("other users or launches hold the names of its collector.")


def _register_and_execute(path: str, command: Sequence[str], job: Job, say: Messages) -> NoReturn:
    environment = inherited.state().environment
    if job.directory:
        environment = runtime.without_preloading(environment)
    runtime.own_seccomp_filters()
    interrupts.check()
    try:
        answer = _register(job, path, say)
    except (TausampleError, OSError) as error:
        say.say(f"warning: a rank on {socket.gethostname()} is not recorded: {error}")
        answer = {}
    interrupts.check()
    if ptracer := answer.get("ptracer"):
        yama.name_ptracer(ptracer)
    if "address" in answer:
        libraries = list(map(Path, answer["libraries"]))
        address = runtime.Address(*answer["address"])
        requests = runtime.Requests(*answer["requests"])
        environment = runtime.program_environment(environment, libraries, address, requests)
    try:
        if user := calling_user():
            user.become()
            environment |= user.variables
        program.execute(path, command, environment)
    except OSError as error:
        raise program.LaunchError(command[0], error.errno or errno.EIO) from error


def run_rank(command: Sequence[str], options: Options, step: steps.Step, say: Messages) -> NoReturn:
    """Becomes one rank of `LAUNCHER tausample run -- COMMAND`."""
    job = Job(command=command, options=options, step=step)
    _register_and_execute(program.find(command[0]), command, job, say)


def _as_it_was_started(running: str, name: str, arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Returns the path and arguments with which to execute a process's program again.

    It keeps the name that the process was started by, which matters to a script or a link.
    """
    if os.path.exists(name) and os.path.samefile(name, running):
        return name, list(arguments)
    if name in arguments[1:3]:  # after its interpreter, and perhaps an option of that
        return name, list(arguments[arguments.index(name, 1) :])
    return running, list(arguments)


def run_from_launcher(
    path: Path, running: str, name: str, arguments: Sequence[str], say: Messages
) -> NoReturn:
    """Becomes a rank or a daemon of `tausample run -- LAUNCHER`, which the runtime has sent here.

    `path` is the launcher environment's file, and `running` the process's executable. `name` and
    `arguments` are what was given to its exec.
    """
    from tausample.sampler.cluster import launcher_environment  # other ranks need no msgspec

    launch = launcher_environment.read(path)
    os.environ.update(launch.variables)
    job = Job(
        command=launch.command,
        options=launch.options,
        step=steps.innermost(os.environ, launch.options.rank_variable),
        directory=launcher_environment.recording_of(path),
        launcher_file=str(path),
        working_directory=launch.working_directory,
    )
    executable, command = _as_it_was_started(running, name, arguments)
    command = launcher_environment.with_whole_agent(command, launch)
    _register_and_execute(executable, command, job, say)
