"""Who is at the other end, and which process a pidfd holds. Only the kernel's word is taken."""

import ctypes
import os
import re
import select
import socket
from pathlib import Path
from typing import NamedTuple

from tausample.bpf.syscalls import libc
from tausample.daemon import channel
from tausample.errors import TausampleError

_SO_PEERGROUPS, _SO_PEERPIDFD = 59, 77


class Peer(NamedTuple):
    pid: int
    uid: int
    gid: int


def peer_of(connection: socket.socket) -> Peer:
    return Peer(*channel.credentials(connection))


def groups_of(connection: socket.socket, peer: Peer) -> set[int]:
    """Python's getsockopt has room for only 256."""
    groups = (ctypes.c_uint32 * os.sysconf("SC_NGROUPS_MAX"))()
    size = ctypes.c_uint32(ctypes.sizeof(groups))
    place = connection.fileno(), socket.SOL_SOCKET, _SO_PEERGROUPS
    has_failed = libc.getsockopt(*place, groups, ctypes.byref(size))
    return {peer.gid, *groups[: 0 if has_failed else size.value // 4]}


def hold(connection: socket.socket, peer: Peer) -> int:
    """A pidfd for the peer. Before Linux 6.5 the socket has none to give."""
    try:
        return connection.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError:
        return os.pidfd_open(peer.pid)


def has_ended(pidfd: int, seconds: float = 0) -> bool:
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    return bool(poller.poll(seconds * 1e3))


def field_of(path: str, name: str) -> str | None:
    found = re.search(rb"(?m)^%b:\s*(\S+)$" % name.encode(), Path(path).read_bytes())
    return found[1].decode() if found else None


def pid_of(pidfd: int) -> int | None:
    """None once it has been reaped. Raises ValueError for another kind of descriptor."""
    pid = int(field_of(f"/proc/self/fdinfo/{pidfd}", "Pid") or "no pidfd")
    return pid if pid > 0 else None


def _check_namespaces(peer: Peer) -> None:
    """Elsewhere pids mean other processes, and a uid may not ptrace all that it could here."""
    for kind in ("pid", "user"):
        if not peer.pid or not os.path.samefile(
            f"/proc/{peer.pid}/ns/{kind}", f"/proc/self/ns/{kind}"
        ):
            raise TausampleError(
                f"The daemon serves no caller in another {kind} namespace.",
                "Start tausample outside the container: tausample run -- apptainer exec ...",
            )


def capabilities_here(peer: Peer) -> int:
    """The ambient ones, because running a program with file capabilities clears those.

    They are read first: a caller can move into a user namespace and have them all, but not back.
    """
    ambient = peer.pid and field_of(f"/proc/{peer.pid}/status", "CapAmb")
    _check_namespaces(peer)
    return int(ambient or "0", 16)


def owns(peer: Peer, pid: int) -> bool:
    try:
        return os.stat(f"/proc/{pid}").st_uid == peer.uid or not peer.uid
    except OSError:
        return False
