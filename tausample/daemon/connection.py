"""A client's connection to the daemon."""

import contextlib
import socket
import struct
from collections.abc import Sequence
from typing import Any

import msgspec

from tausample import daemon
from tausample.bpf.counters import UnavailableError
from tausample.daemon import protocol
from tausample.daemon.channel import Channel, FrameError, credentials
from tausample.errors import TausampleError

_TO_BE_GREETED, _TO_BE_ANSWERED = 10, 300  # seconds
_ASK = "Ask the administrator whether it is running."


class LostError(TausampleError):
    """The daemon has died, or does not answer."""


class Connection:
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
            # With a time-out in Python's manner, a full queue would be an error at once.
            limit = struct.pack("qq", _TO_BE_GREETED, 0)
            self.channel.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
            self.channel.connection.connect(path)
        except OSError as error:
            cause = error.strerror or error
            raise TausampleError(f"No daemon answers at {path} ({cause}).", _ASK) from error
        if credentials(self.channel.connection)[1]:
            raise TausampleError(
                f"What listens at {path} is not root's, and so no daemon.",
                f"Check {daemon.SOCKET_VARIABLE}, and start tausample outside any container.",
            )
        greeting: protocol.Greeting = self._reply(protocol.Greeting, _TO_BE_GREETED)
        if protocol.VERSION not in greeting.versions:
            raise TausampleError(
                "The daemon is older than this tausample.", "Ask the administrator to upgrade it."
            )

    def ask(self, message: protocol.Message, kind: Any, fds: Sequence[int] = ()) -> Any:
        """Gives a reply of that type. A refusal is a TausampleError, or an OSError."""
        with contextlib.suppress(OSError):  # if it has hung up, it may have said why first
            self.channel.send(protocol.encode(message), fds, _TO_BE_ANSWERED)
        return self._reply(kind, _TO_BE_ANSWERED)

    def _reply(self, kind: Any, seconds: float) -> Any:
        try:
            data = self.channel.receive(1 << 32, seconds, seconds)
            reply: protocol.Reply = protocol.decode(data, protocol.Reply)
            if (refusal := reply.refusal) is None:
                return protocol.decode(reply.value, kind)
        except (OSError, EOFError) as error:
            raise LostError("The daemon stopped, or was killed.", _ASK) from error
        except (FrameError, msgspec.DecodeError) as error:
            raise LostError(f"The daemon's answer is of no use: {error}.", _ASK) from error
        if refusal.errno:
            raise OSError(refusal.errno, refusal.cause)
        raise (UnavailableError if refusal.is_final else TausampleError)(
            refusal.cause, refusal.cure
        )

    def close(self) -> None:
        self.channel.close()


def standing() -> protocol.Standing:
    """The site's policy, and the caller's recordings."""
    with contextlib.closing(Connection()) as connection:
        found: protocol.Standing = connection.ask(
            protocol.Status(protocol.VERSION), protocol.Standing
        )
        return found
