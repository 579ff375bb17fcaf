"""A client's connection to the daemon."""

import contextlib
import socket
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from tausample import daemon
from tausample.backend.errors import UnavailableError
from tausample.daemon import greeting, protocol
from tausample.daemon.channel import Channel, FrameError, credentials
from tausample.errors import TausampleError

_GREETING_SECONDS, _REPLY_SECONDS = 10, 300
_LARGEST_REPLY = 1 << 32
_ASK = "Ask the administrator whether it is running."


class LostError(TausampleError):
    """The daemon has died, or does not answer."""


@contextlib.contextmanager
def _receiving() -> Iterator[None]:
    """Turns a failure to receive or decode a frame into LostError."""
    try:
        yield
    except (OSError, EOFError) as error:
        raise LostError("The daemon stopped, or was killed.", _ASK) from error
    except (FrameError, msgspec.DecodeError) as error:
        raise LostError(f"The daemon's answer is of no use: {error}.", _ASK) from error


class Connection:
    """An open connection to a daemon that runs as root and speaks this client's protocol."""

    def __init__(self) -> None:
        path = daemon.socket_path()
        self.channel = Channel(socket.socket(socket.AF_UNIX))
        try:
            self._connect(path)
        except BaseException:
            self.close()
            raise

    def _connect(self, path: str) -> None:
        try:
            # With Python's own time-out, a full listen queue would be an error at once.
            limit = struct.pack("qq", _GREETING_SECONDS, 0)
            self.channel.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
            self.channel.connection.connect(path)
        except OSError as error:
            cause = error.strerror or error
            raise TausampleError(f"No daemon answers at {path} ({cause}).", _ASK) from error
        pid, uid, _ = credentials(self.channel.connection)
        if uid:
            raise TausampleError(
                f"What listens at {path} is not root's, and so no daemon.",
                f"Check {daemon.SOCKET_VARIABLE}, and start tausample outside any container.",
            )
        with _receiving():
            data = self.channel.receive(_LARGEST_REPLY, _GREETING_SECONDS, _GREETING_SECONDS)
            first = protocol.decode(data, greeting.Greeting)
        greeting.check(first, pid)

    def ask(self, message: protocol.Message, kind: Any, fds: Sequence[int] = ()) -> Any:
        """Sends a request, and returns its reply as the type `kind`.

        A refusal raises TausampleError, or OSError if it has an error number.
        """
        # If the daemon has hung up, it may have said why first.
        with contextlib.suppress(OSError):
            self.channel.send(protocol.encode(message), fds, _REPLY_SECONDS)
        with _receiving():
            data = self.channel.receive(_LARGEST_REPLY, _REPLY_SECONDS, _REPLY_SECONDS)
            reply: protocol.Reply = protocol.decode(data, protocol.Reply)
            if (refusal := reply.refusal) is None:
                return protocol.decode(reply.value, kind)
        if refusal.errno:
            raise OSError(refusal.errno, refusal.cause)
        raise (UnavailableError if refusal.is_final else TausampleError)(
            refusal.cause, refusal.cure
        )

    def close(self) -> None:
        self.channel.close()


def status() -> protocol.DaemonStatus:
    """Returns the daemon's policy, and the caller's recordings in progress."""
    with contextlib.closing(Connection()) as connection:
        found: protocol.DaemonStatus = connection.ask(
            protocol.Status(protocol.VERSION), protocol.DaemonStatus
        )
        return found
