"""`run`: starts the program, held, and a collector beside it; then stands in for the program.

The collector is a process of its own. So whatever happens to it, this one is left to pass on
signals and the exit status, and the terminal's Ctrl-C and Ctrl-Z reach only the program's group.
"""

import contextlib
import errno
import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tausample import runtime
from tausample.errors import TausampleError
from tausample.sampler import output
from tausample.sampler.options import Messages, Options
from tausample.sampler.user import as_calling_user, calling_user

OWN_FAILURE, CANNOT_EXECUTE, NOT_FOUND = 125, 126, 127
# The rest are faults of our own, or the terminal's business with this process.
_FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF),
    *(signal.SIGXCPU, signal.SIGURG, signal.SIGPWR, signal.SIGIO, signal.SIGWINCH),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}


class LaunchError(TausampleError):
    def __init__(self, program: str, code: int) -> None:
        if code == errno.ENOENT and not os.path.exists(program):
            cause, cure = "command not found", "Check its spelling and PATH."
        elif code == errno.ENOENT and "/" not in program:
            cause, cure = "command not found", f"For the one in this directory, write ./{program}."
        elif code == errno.ENOENT:
            cause, cure = "its interpreter is missing", "Check its #! line or its loader."
        else:
            cause, cure = os.strerror(code), "Give an executable file (chmod +x)."
        super().__init__(f"Cannot run {program}: {cause}.", cure)
        self.status = NOT_FOUND if code == errno.ENOENT else CANNOT_EXECUTE


@dataclass(frozen=True)
class HeldProgram:
    """The collector's handles on a child that has not called exec yet."""

    pid: int
    command: Sequence[str]
    path: str
    gate: socket.socket  # send a byte to start it; it answers with an errno, or closes
    ended_fd: int  # gives the exit status; closes with none if the supervisor is killed
    report_in: socket.socket
    arena_requests: socket.socket

    def release(self) -> None:
        try:
            self.gate.send(b"1")
            code = self.gate.recv(1)
        except OSError as error:
            raise TausampleError("The program was ended before it could start.") from error
        if code:
            raise LaunchError(self.command[0], code[0])


def _find(program: str) -> str:
    with as_calling_user():
        folders = [""] if "/" in program else os.get_exec_path()
        found = [
            path for f in folders if program and os.path.exists(path := os.path.join(f, program))
        ]
        for path in found:
            if os.path.isfile(path) and os.stat(path).st_mode & 0o111:
                return path
    code = errno.ENOENT if not found else errno.EISDIR if os.path.isdir(found[0]) else errno.EACCES
    raise LaunchError(program, code)


def _original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own under the C locale."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environb)
    return {name: value for name, _, value in (e.partition(b"=") for e in entries) if name}


@contextlib.contextmanager
def _preloadable(libraries: list[Path]) -> Iterator[list[Path]]:
    """LD_PRELOAD cannot quote a path, and under sudo the user may not be able to read ours."""
    with as_calling_user():
        is_readable = all(map(os.path.exists, libraries))
    if is_readable and not set("".join(map(str, libraries))) & set(" :$"):
        yield libraries
        return
    with tempfile.TemporaryDirectory(prefix="tausample-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield [Path(shutil.copy(library, folder)) for library in libraries]


def _exec_when_released(
    gate: socket.socket, path: str, command: Sequence[str], environment: dict[bytes, bytes]
) -> NoReturn:
    status = OWN_FAILURE
    try:
        if user := calling_user():
            user.become()
            environment |= user.variables
        if gate.recv(1):
            try:
                os.execve(path, list(command), environment)
            except OSError as error:
                if error.errno != errno.ENOEXEC or b"\0" in Path(path).read_bytes()[:256]:
                    raise
                os.execve("/bin/sh", ["sh", path, *command[1:]], environment)  # as a shell does
    except OSError as error:
        gate.send(bytes([error.errno or errno.EIO]))
        status = NOT_FOUND if error.errno == errno.ENOENT else CANNOT_EXECUTE
    finally:
        os._exit(status)


def _undo_pythons_signal_settings() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)


def _collect(program: HeldProgram, options: Options, directory: Path, say: Messages) -> NoReturn:
    status = 1
    try:
        os.setsid()
        from tausample.sampler import session

        session.record_launched(program, options, directory, say)
        status = 0
    except TausampleError as error:  # only raised before any of the program's code has run
        output.discard(directory)
        say.failure(error)
        status = getattr(error, "status", OWN_FAILURE)
    except BaseException as error:
        say.failure(error)
    finally:
        os._exit(status)


def _stop_until_continued() -> None:
    signal.raise_signal(signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])


def _wait(pid: int, should_forward: Callable[[signal.struct_siginfo], bool]) -> int:
    """Passes signals on to a child until it ends. Returns its status as a shell would."""
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        received = signal.sigwaitinfo(_FORWARDED | {signal.SIGCHLD})
        is_forwarded = received.si_signo != signal.SIGCHLD and should_forward(received)
        if is_forwarded:
            os.kill(pid, received.si_signo)
        if received.si_signo == signal.SIGTSTP:
            _stop_until_continued()
            if is_forwarded:
                os.kill(pid, signal.SIGCONT)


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


def _listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("\0" + name)
    listener.listen(4096)
    return listener


def run(command: Sequence[str], options: Options, say: Messages) -> int:
    """Returns the program's exit status."""
    path = _find(command[0])
    with contextlib.ExitStack() as cleanup:
        name = f"tausample-{os.urandom(12).hex()}"
        wanted = [
            runtime.LIBRARY,
            *options.wrappers,
            *[runtime.MEMORY_LIBRARY] * options.tracks_memory,
        ]
        libraries = cleanup.enter_context(_preloadable(wanted if options.preloads else []))
        environment = runtime.program_environment(_original_environment(), libraries, name)
        report_in, arena_requests = _listen(name), _listen(name + runtime.ARENA_SOCKET)
        directory = output.create(options.output, command[0])
        gate, childs_gate = socket.socketpair()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED | {signal.SIGCHLD})
        on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

        if not (pid := os.fork()):
            gate.close()
            _undo_pythons_signal_settings()
            signal.signal(signal.SIGCHLD, on_child_exit)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            _exec_when_released(childs_gate, path, command, environment)
        childs_gate.close()
        _let_go_of_standard_streams()
        ended_fd, tell_end = os.pipe()
        if not (collector := os.fork()):
            os.close(tell_end)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            program = HeldProgram(pid, command, path, gate, ended_fd, report_in, arena_requests)
            _collect(program, options, directory, say)
        # With the collector gone, nobody must be left waiting on these.
        gate.close()
        arena_requests.close()
        report_in.close()
        return _supervise(pid, collector, tell_end, say)


def _supervise(pid: int, collector: int, tell_end: int, say: Messages) -> int:
    typed: set[int] = set()

    def is_for_the_program(received: signal.struct_siginfo) -> bool:
        # The terminal signals its whole process group, so the program has that one already.
        if received.si_code > 0:
            typed.add(received.si_signo)
        return received.si_code <= 0 and received.si_pid != pid

    status = _wait(pid, is_for_the_program)
    os.write(tell_end, bytes([status]))
    # What was meant for the program must not cut the recording's last step short.
    while received := signal.sigtimedwait(_FORWARDED, 0):
        is_for_the_program(received)
    collector_status = _wait(
        collector, lambda received: received.si_code > 0 and received.si_signo == signal.SIGINT
    )
    if collector_status in (OWN_FAILURE, CANNOT_EXECUTE, NOT_FOUND):
        return collector_status
    if collector_status > 128:
        name = signal.strsignal(collector_status - 128)
        say.say(f"the collector ended early ({name}); the recording holds what it had written.")
    if status == 128 + signal.SIGINT and signal.SIGINT in typed:
        raise KeyboardInterrupt
    return status
