"""Finds a program and becomes it as a shell would, or stays as its parent."""

import contextlib
import errno
import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from tausample import runtime
from tausample.errors import TausampleError
from tausample.sampler.deadline import NOTICE
from tausample.sampler.options import Options
from tausample.sampler.user import as_calling_user

OWN_FAILURE, CANNOT_EXECUTE, NOT_FOUND = 125, 126, 127
# The rest are faults of our own, or the terminal's business with this process.
FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF),
    *(signal.SIGXCPU, signal.SIGURG, signal.SIGPWR, signal.SIGIO, signal.SIGWINCH),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}


def _how_to_name(program: str) -> str:
    if program.partition("=")[0].isidentifier() and "=" in program:
        return "Set variables in front of tausample, or begin the command with `env`."
    if " " in program:
        return "Give the command without quotes around it, or through `sh -c`."
    return "Check its spelling and PATH."


class LaunchError(TausampleError):
    def __init__(self, program: str, code: int) -> None:
        if code == errno.ENOENT and not os.path.exists(program):
            cause, cure = "command not found", _how_to_name(program)
        elif code == errno.ENOENT and "/" not in program:
            cause, cure = "command not found", f"For the one in this directory, write ./{program}."
        elif code == errno.ENOENT:
            cause, cure = "its interpreter is missing", "Check its #! line or its loader."
        else:
            cause, cure = os.strerror(code), "Give an executable file (chmod +x)."
        super().__init__(f"Cannot run {program}: {cause}.", cure)
        self.status = NOT_FOUND if code == errno.ENOENT else CANNOT_EXECUTE


class RuntimeSockets:
    """Where the program's runtime finds its collector."""

    def __init__(self) -> None:
        self.name = f"tausample-{os.urandom(12).hex()}"
        self.report_in = listen(self.name)
        self.arena_requests = listen(self.name + runtime.ARENA_SOCKET)

    def close(self) -> None:
        self.arena_requests.close()
        self.report_in.close()


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind("\0" + name)
    except OSError:
        listener.close()
        raise
    listener.listen(4096)
    return listener


def find(program: str) -> str:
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


def original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own under the C locale."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environb)
    return {name: value for name, _, value in (e.partition(b"=") for e in entries) if name}


@contextlib.contextmanager
def preloadable(options: Options) -> Iterator[list[Path]]:
    """LD_PRELOAD cannot quote a path, and under sudo the user may not be able to read ours."""
    wanted = [runtime.LIBRARY, *options.wrappers, *[runtime.MEMORY_LIBRARY] * options.tracks_memory]
    libraries = wanted if options.preloads else []
    with as_calling_user():
        is_readable = all(map(os.path.exists, libraries))
    if is_readable and not set("".join(map(str, libraries))) & set(" :$"):
        yield libraries
        return
    with tempfile.TemporaryDirectory(prefix="tausample-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield [Path(shutil.copy(library, folder)) for library in libraries]


def execute(path: str, command: Sequence[str], environment: dict[bytes, bytes]) -> NoReturn:
    try:
        os.execve(path, list(command), environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC or b"\0" in Path(path).read_bytes()[:256]:
            raise
        os.execve("/bin/sh", ["sh", path, *command[1:]], environment)  # as a shell does


def undo_pythons_signal_settings() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)


def leave_the_programs_signals() -> None:
    """For a new collector. A batch system may send a job's warnings to all of its processes."""
    os.setsid()
    for number in (signal.SIGUSR1, signal.SIGUSR2, NOTICE):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _stop_until_continued() -> None:
    signal.raise_signal(signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])


def wait(pid: int, should_forward: Callable[[signal.struct_siginfo], bool], collector: int) -> int:
    """Passes signals on to a child until it ends. Returns its status, or minus its signal."""
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        received = signal.sigwaitinfo(FORWARDED | {signal.SIGCHLD})
        is_forwarded = received.si_signo != signal.SIGCHLD and should_forward(received)
        if is_forwarded:
            os.kill(pid, received.si_signo)
        if received.si_signo == signal.SIGTERM:
            os.kill(collector, NOTICE)
        if received.si_signo == signal.SIGTSTP:
            _stop_until_continued()
            if is_forwarded:
                os.kill(pid, signal.SIGCONT)
