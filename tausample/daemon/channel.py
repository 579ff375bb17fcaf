"""Sends and receives frames on a Unix socket.

A frame is a 32-bit length, and then that many bytes. Descriptors travel with its first byte.
"""

import os
import socket
import struct
import time
from collections.abc import Sequence

_LENGTH = struct.Struct("<I")
_MOST_DESCRIPTORS = 2
_CHUNK = 1 << 20


class FrameError(Exception):
    """A frame is too large, or arrives too slowly."""


def credentials(connection: socket.socket) -> tuple[int, int, int]:
    """Returns the peer's pid, uid and gid, as the kernel noted them at the connection."""
    layout = struct.Struct("iII")
    return layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))


class Channel:
    """A connected socket that carries frames."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.fds: list[int] = []  # came with the last frame; closed when the next is received

    def send(self, data: bytes, fds: Sequence[int] = (), seconds: float | None = None) -> None:
        frame = memoryview(_LENGTH.pack(len(data)) + data)
        self.connection.settimeout(seconds)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))]
        sent = self.connection.sendmsg([frame], rights if fds else [], socket.MSG_NOSIGNAL)
        if sent < len(frame):
            self.connection.sendall(frame[sent:], socket.MSG_NOSIGNAL)

    def receive(self, most_bytes: int, to_begin: float | None, to_finish: float) -> bytearray:
        """Returns the next frame. Raises EOFError if the peer has hung up.

        `to_begin` is the seconds to wait for the frame's first byte, and `to_finish` for the rest.
        """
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
