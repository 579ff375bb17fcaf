"""Serves one connection, in a process of its own. When that ends, the kernel frees all it held."""

import contextlib
import dataclasses
import os
import socket
import struct
import threading
from collections.abc import Iterator

import msgspec

from tausample.bpf.counters import UnavailableError
from tausample.daemon import peers, protocol
from tausample.daemon.channel import Channel, FrameError
from tausample.daemon.decoder import Confirm
from tausample.daemon.ledger import Account
from tausample.daemon.log import RationedLog, log
from tausample.daemon.policy import Policy
from tausample.daemon.recording import Recording
from tausample.errors import TausampleError

_PATIENCE = 5  # seconds, for the first request to begin and for any to arrive whole
_PATROL_SECONDS = 0.25
_GRACE_SECONDS = 2  # for a request that is under way when its client dies
_LATER_REQUESTS = (
    protocol.OfRecording | protocol.OfTracing | protocol.OfUnwinding | protocol.OfProbes
)
_NONSENSE = (FrameError, ValueError, LookupError, OverflowError, RecursionError, struct.error)


def refusal_for(error: TausampleError | OSError) -> bytes:
    if isinstance(error, OSError):
        refusal = protocol.Refusal(error.strerror or str(error), errno=error.errno or 0)
    else:
        is_final = isinstance(error, UnavailableError)
        refusal = protocol.Refusal(error.cause, error.cure, is_final=is_final)
    return protocol.encode(protocol.Reply(refusal=refusal))


def _reply_with(value: object) -> bytes:
    return protocol.encode(protocol.Reply(msgspec.Raw(protocol.encode(value))))


def _described(message: protocol.Open) -> str:
    asked = {name: value for name, value in dataclasses.asdict(message.request).items() if value}
    return ", ".join(name if value is True else f"{name} {value}" for name, value in asked.items())


class Worker:
    def __init__(
        self, connection: socket.socket, policy: Policy, account: Account, confirm: Confirm
    ) -> None:
        self._channel, self._peer = Channel(connection), peers.peer_of(connection)
        self._policy, self._account, self._confirm = policy, account, confirm
        self._refusals = RationedLog()

    def serve(self) -> None:
        try:
            try:
                self._converse()
            except _NONSENSE as error:
                raise TausampleError(
                    f"The daemon cannot use a request: {str(error)[:200]}.",
                    "If tausample sent it, please report that.",
                ) from error
        except (EOFError, ConnectionError):
            log("hung up", self._peer)
        except (TausampleError, OSError) as error:
            with contextlib.suppress(OSError):
                self._channel.send(self._refuse(error), seconds=_PATIENCE)

    def _refuse(self, error: TausampleError | OSError) -> bytes:
        cause = error.strerror if isinstance(error, OSError) else error.cause
        self._refusals.log(f"refused: {cause}", self._peer)
        return refusal_for(error)

    def _converse(self) -> None:
        channel, peer = self._channel, self._peer
        client = peers.hold(channel.connection, peer)
        capabilities = peers.capabilities_here(peer)
        channel.send(_reply_with(protocol.Greeting([protocol.VERSION])), seconds=_PATIENCE)
        data = channel.receive(protocol.MOST_BYTES_AT_FIRST, _PATIENCE, _PATIENCE)
        message: protocol.Opening = protocol.decode(data, protocol.Opening)
        if message.version != protocol.VERSION:
            raise ValueError(f"it is in version {message.version} of the protocol")
        if isinstance(message, protocol.Status):
            log("asks for the status", peer)
            standing = protocol.Standing(self._policy, self._account.ledger.recordings(peer.uid))
            channel.send(_reply_with(standing), seconds=_PATIENCE)
            return
        target = peers.pid_of(channel.fds[0]) or peer.pid
        log(f"asks to record: {_described(message)}", peer)
        recording = Recording(
            message, target, peer, capabilities, self._policy, self._account, self._confirm
        )
        with contextlib.closing(recording), self._patrolling(recording, client):
            if peers.has_ended(client):  # what was read under its pid may be another's
                raise EOFError
            channel.send(_reply_with(recording.opened), recording.fds)
            self._answer_until_closed(recording)
        log("has finished", peer)
        channel.send(_reply_with(None), seconds=_PATIENCE)

    def _answer_until_closed(self, recording: Recording) -> None:
        """A client may be silent or slow to read for any time: Ctrl-Z must not end a recording."""
        channel = self._channel
        while True:
            data = channel.receive(protocol.MOST_BYTES, None, _PATIENCE)
            message = protocol.decode(data, _LATER_REQUESTS)
            if isinstance(message, protocol.Close):
                return
            try:
                reply = _reply_with(recording.serve(message, channel.fds))
            except (TausampleError, OSError) as error:
                reply = self._refuse(error)
            channel.send(reply)

    @contextlib.contextmanager
    def _patrolling(self, recording: Recording, client: int) -> Iterator[None]:
        """The client's children may hold its socket open, so its own end is watched for too."""
        is_over, turn = threading.Event(), threading.Lock()

        def patrol() -> None:
            try:
                while not peers.has_ended(client, _PATROL_SECONDS):
                    with turn:
                        if is_over.is_set():
                            return
                        recording.patrol()
            finally:
                if not is_over.is_set():
                    self._channel.connection.shutdown(socket.SHUT_RDWR)
                    if not is_over.wait(_GRACE_SECONDS):
                        log("died in the middle of a request", self._peer)
                        os._exit(0)

        threading.Thread(target=patrol, daemon=True).start()
        try:
            yield
        finally:
            with turn:
                is_over.set()
