"""Frames on a Unix socket: a 32-bit length, then that many bytes. Descriptors ride on the first."""

import os
import socket
import struct
import time
from collections.abc import Sequence

_LENGTH = struct.Struct("<I")
_MOST_DESCRIPTORS = 2
_CHUNK = 1 << 20


class FrameError(Exception):
    """What arrives is too large or too slow."""


def credentials(connection: socket.socket) -> tuple[int, int, int]:
    """The peer's pid, uid and gid, as the kernel noted them."""
    layout = struct.Struct("iII")
    return layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.fds: list[int] = []  # those of the last frame; they close with the next

    def send(self, data: bytes, fds: Sequence[int] = (), seconds: float | None = None) -> None:
        frame = memoryview(_LENGTH.pack(len(data)) + data)
        self.connection.settimeout(seconds)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))]
        sent = self.connection.sendmsg([frame], rights if fds else [], socket.MSG_NOSIGNAL)
        if sent < len(frame):
            self.connection.sendall(frame[sent:], socket.MSG_NOSIGNAL)

    def receive(self, most_bytes: int, to_begin: float | None, to_finish: float) -> bytearray:
        """Raises EOFError if the peer has hung up. The times are in seconds."""
        self.close_descriptors()
        try:
            self.connection.settimeout(to_begin)
            start, self.fds, _, _ = socket.recv_fds(self.connection, 1, _MOST_DESCRIPTORS)
            for fd in self.fds:
                os.set_inheritable(fd, False)
            deadline = time.monotonic() + to_finish
            (size,) = _LENGTH.unpack(self._filled(bytearray(start), _LENGTH.size, deadline))
            if size > most_bytes:
                raise FrameError(f"it has {size:,} bytes, past the limit of {most_bytes:,}")
            return self._filled(bytearray(), size, deadline)
        except TimeoutError:
            raise FrameError("it came too slowly") from None

    def _filled(self, data: bytearray, size: int, deadline: float) -> bytearray:
        while len(data) < size:
            self.connection.settimeout(max(deadline - time.monotonic(), 1e-6))
            if not (more := self.connection.recv(min(size - len(data), _CHUNK))):
                raise EOFError
            data += more
        return data

    def close_descriptors(self) -> None:
        while self.fds:
            os.close(self.fds.pop())

    def close(self) -> None:
        self.close_descriptors()
        self.connection.close()
