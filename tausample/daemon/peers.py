"""Identifies the client at the other end of a socket, and the process behind a pidfd.

Everything here comes from the kernel, and nothing from what the client says.
"""

import ctypes
import os
import re
import select
import socket
from pathlib import Path
from typing import NamedTuple

from tausample.daemon import channel
from tausample.errors import TausampleError
from tausample.linux import special_files
from tausample.linux.syscalls import libc

_SO_PEERGROUPS, _SO_PEERPIDFD = 59, 77


class Peer(NamedTuple):
    """The process that connected, with the identity that it had then."""

    pid: int
    uid: int
    gid: int


def peer_of(connection: socket.socket) -> Peer:
    return Peer(*channel.credentials(connection))


def groups_of(connection: socket.socket, peer: Peer) -> set[int]:
    """Returns the peer's groups.

    It calls libc, because Python's getsockopt has room for only 256.
    """
    groups = (ctypes.c_uint32 * os.sysconf("SC_NGROUPS_MAX"))()
    size = ctypes.c_uint32(ctypes.sizeof(groups))
    has_failed = libc.getsockopt(
        connection.fileno(), socket.SOL_SOCKET, _SO_PEERGROUPS, groups, ctypes.byref(size)
    )
    return {peer.gid, *groups[: 0 if has_failed else size.value // 4]}


def pidfd_of(connection: socket.socket, peer: Peer) -> int:
    """Returns a pidfd for the peer.

    Before Linux 6.5 the socket has none, so it is opened by pid.
    """
    try:
        return connection.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError:
        return special_files.pidfd_open(peer.pid)


def has_ended(pidfd: int, seconds: float = 0) -> bool:
    """Returns whether a process has ended, after waiting up to `seconds` for that."""
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    return bool(poller.poll(seconds * 1e3))


def field_of(path: str, name: str) -> str | None:
    """Returns the value on the line `name: value` of a file in /proc."""
    found = re.search(rb"(?m)^%b:\s*(\S+)$" % name.encode(), Path(path).read_bytes())
    return found[1].decode() if found else None


def pid_of(pidfd: int) -> int | None:
    """Returns a pidfd's pid; None once the process has been reaped.

    Raises ValueError for another kind of descriptor.
    """
    pid = int(field_of(f"/proc/self/fdinfo/{pidfd}", "Pid") or "no pidfd")
    return pid if pid > 0 else None


def _check_namespaces(peer: Peer) -> None:
    """Refuses a peer in another PID or user namespace.

    There, pids mean other processes, and a uid may not ptrace all that it could here.
    """
    for kind in ("pid", "user"):
        if not peer.pid or not os.path.samefile(
            f"/proc/{peer.pid}/ns/{kind}", f"/proc/self/ns/{kind}"
        ):
            raise TausampleError(
                f"The daemon serves no caller in another {kind} namespace.",
                "Start tausample outside the container: tausample run -- apptainer exec ...",
            )


def capabilities_here(peer: Peer) -> int:
    """Returns the capabilities that the peer has in the daemon's user namespace.

    Only the ambient ones count, because running a program with file capabilities clears those. They
    are read before the namespaces are checked: a caller can move into a new user namespace and have
    all capabilities there, but it cannot move back.
    """
    ambient = peer.pid and field_of(f"/proc/{peer.pid}/status", "CapAmb")
    _check_namespaces(peer)
    return int(ambient or "0", 16)


def owns(peer: Peer, pid: int) -> bool:
    """Returns whether a process belongs to the peer's user, or the peer is root."""
    try:
        return os.stat(f"/proc/{pid}").st_uid == peer.uid or not peer.uid
    except OSError:
        return False
