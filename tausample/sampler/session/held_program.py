"""A forked child that waits before its exec, until the collector is ready to record it."""

import contextlib
import errno
import mmap
import os
import socket
import stat
import string
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from tausample import runtime
from tausample.errors import TausampleError
from tausample.sampler.session.program import (
    CANNOT_EXECUTE,
    NOT_FOUND,
    OWN_FAILURE,
    LaunchError,
    execute,
)
from tausample.sampler.session.runtime_sockets import RuntimeSockets
from tausample.sampler.system import inherited, yama
from tausample.sampler.system.user import calling_user

_START, _DO_NOT_START = b"1", b"0"
_PID_BYTES = 4
# What the supervisor tells the collector: the exit status, and wait4's peak of resident KB.
ENDING = struct.Struct("BQ")


class SharedFlag:
    """One bit that this process and its forks see alike."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1)

    def set(self) -> None:
        self._memory[0] = 1

    def __bool__(self) -> bool:
        return bool(self._memory[0])


@dataclass(frozen=True, kw_only=True)
class HeldProgram:
    """The collector's handles on a child that has not called exec yet."""

    pid: int
    command: Sequence[str]
    path: str
    # It takes _START, the collector's pid and the requests. It answers with an errno, or closes.
    gate: socket.socket
    ended_fd: int  # gives an ENDING; closes with none if the supervisor is killed
    sockets: RuntimeSockets
    address: runtime.Address
    has_started: SharedFlag  # set just before its exec
    pipes: Sequence[int]  # inherited ones, which an option may name as /dev/fd/N
    parent_reader: socket.socket | None = None  # see system/parent_reader.py

    def release(self, requests: runtime.Requests) -> None:
        """Lets the program start, and waits for its exec. Raises TausampleError if that fails."""
        try:
            self.gate.send(_START + os.getpid().to_bytes(_PID_BYTES) + str(requests).encode())
            code = self.gate.recv(1)
        except OSError:
            code = b""
        if code:
            raise LaunchError(self.command[0], code[0])
        if not self.has_started:
            raise TausampleError("The program was ended before it could start.")
        let_go_of(self.pipes)


def keep_from_starting(gate: socket.socket) -> None:
    """Tells the held child to exit. It has no effect once the program has started."""
    with contextlib.suppress(OSError):  # it has started, or ended
        gate.send(_DO_NOT_START)


def exec_when_released(
    *,
    gate: socket.socket,
    has_started: SharedFlag,
    path: str,
    command: Sequence[str],
    environment_with: Callable[[runtime.Requests], dict[bytes, bytes]],
) -> NoReturn:
    """Runs in the child: waits at the gate, and then executes the program or exits.

    If the collector is killed, the gate closes, and the program runs unrecorded.
    """
    status = OWN_FAILURE
    try:
        inherited.state().restore_signals()
        if user := calling_user():
            user.become()
        message = gate.recv(1 + _PID_BYTES + len(string.ascii_lowercase))
        if message != _DO_NOT_START:  # a collector that is killed says nothing
            collector, requests = message[1 : 1 + _PID_BYTES], message[1 + _PID_BYTES :]
            if collector and yama.allows_only_ancestors():
                yama.name_ptracer(int.from_bytes(collector))
            environment = environment_with(runtime.Requests.parse(requests.decode()))
            has_started.set()
            execute(path, command, environment | (user.variables if user else {}))
    except OSError as error:
        status = NOT_FOUND if error.errno == errno.ENOENT else CANNOT_EXECUTE
        gate.send(bytes([error.errno or errno.EIO]), socket.MSG_NOSIGNAL)
    finally:
        os._exit(status)


def inherited_pipes() -> list[int]:
    """Returns the inherited pipes and sockets, other than the standard streams."""
    pipes = []
    with contextlib.suppress(OSError):  # the collector will say that /proc is missing
        for fd in map(int, os.listdir("/proc/self/fd")):
            mode = os.fstat(fd).st_mode if fd > 2 and _is_inherited(fd) else 0
            if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                pipes.append(fd)
    return pipes


def let_go_of(descriptors: Sequence[int]) -> None:
    """Points inherited descriptors at /dev/null, so that only the program holds their files.

    Whoever is at the other end of a pipe then sees it when the program closes it.
    """
    with open(os.devnull, "r+b", buffering=0) as null:
        for fd in filter(_is_inherited, descriptors):
            try:
                os.dup2(null.fileno(), fd)
            except OSError:  # dup2 refuses a number at or above `ulimit -n`
                os.close(fd)


def _is_inherited(fd: int) -> bool:
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False
