"""Has probe offsets confirmed by a process without privilege, because that means parsing ELF.

Each file gets a new process, so that a malicious file which takes one over cannot vouch for any
other file.
"""

import contextlib
import os
import resource
import signal
import socket
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from tausample.bpf import layouts
from tausample.columns.tables import Array
from tausample.daemon.channel import Channel, FrameError
from tausample.linux import descriptors
from tausample.linux.syscalls import libc

# The check itself. It takes a file's descriptor, and for each probe the offsets of its instruction
# and of its semaphore. It returns which of the probes are safe.
Confirm = Callable[[int, list[tuple[int, int]]], list[bool]]

_SECONDS, _MEMORY = 60, 4 << 30
_MOST_BYTES = 1 << 24
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38


def _drop_privileges(uid: int, kept_fd: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for fd in range(3):
        os.dup2(null, fd)
    descriptors.close_all_but(0, 1, 2, kept_fd)
    os.chdir("/")
    os.setgroups([])
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)
    if libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        raise PermissionError


def _answer(file_fd: int, channel: Channel, confirm: Confirm) -> None:
    """Checks one file's probes, under limits on time and memory."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_SECONDS)
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    for kind in (resource.RLIMIT_NPROC, resource.RLIMIT_CORE):
        resource.setrlimit(kind, (0, 0))
    probes = np.frombuffer(channel.receive(_MOST_BYTES, _SECONDS, _SECONDS), layouts.PROBE)
    channel.send(bytes(confirm(file_fd, probes[["offset", "semaphore"]].tolist())))


def _fork_one_for_each(requests: socket.socket, uid: int, confirm: Confirm) -> NoReturn:
    """The decoder's main loop, which forks a child for each request."""
    try:
        _drop_privileges(uid, requests.fileno())
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while fds := socket.recv_fds(requests, 1, 2)[1]:
            if not os.fork():
                requests.close()
                _answer(fds[0], Channel(socket.socket(fileno=fds[1])), confirm)
                break
            for fd in fds:
                os.close(fd)
    finally:
        os._exit(0)


class Decoder:
    """The unprivileged process that confirms one recording's probes.

    It is a fork, so make it before any BPF map or kernel address is in this process's memory.
    """

    def __init__(self, uid: int, confirm: Confirm) -> None:
        self._requests, theirs = socket.socketpair()
        self._pid = os.fork()
        if not self._pid:
            _fork_one_for_each(theirs, uid, confirm)
        theirs.close()

    def confirmed(self, file_fd: int, probes: Array) -> Array:
        """Returns a mask of the safe probes in an array of layouts.PROBE.

        A decoder that fails has confirmed nothing.
        """
        ours, theirs = socket.socketpair()
        verdicts = bytearray()
        with (
            contextlib.closing(Channel(ours)) as channel,
            contextlib.suppress(OSError, EOFError, FrameError),
        ):
            with theirs:
                socket.send_fds(self._requests, [b"1"], [file_fd, theirs.fileno()])
            channel.send(probes.tobytes(), seconds=_SECONDS)
            verdicts = channel.receive(len(probes), _SECONDS, 1)
        mask: Array = np.frombuffer(verdicts.ljust(len(probes), b"\0"), np.uint8) == 1
        return mask

    def close(self) -> None:
        self._requests.close()
        os.waitpid(self._pid, 0)
