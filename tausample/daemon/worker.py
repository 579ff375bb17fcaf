"""Serves one connection in a process of its own, so that the kernel frees all that it held."""

import contextlib
import dataclasses
import os
import socket
import struct
import threading
from collections.abc import Iterator

import msgspec

from tausample.backend.errors import NotServedError, UnavailableError
from tausample.daemon import greeting, peers, protocol
from tausample.daemon.channel import Channel, FrameError
from tausample.daemon.decoder import Confirm
from tausample.daemon.log import RateLimitedLog, log
from tausample.daemon.policy import Policy
from tausample.daemon.quotas import Account
from tausample.daemon.recording import Recording
from tausample.errors import TausampleError

_TIMEOUT = 5  # seconds, for the first request to begin and for any to arrive whole
_SUPERVISION_SECONDS = 0.25
_GRACE_SECONDS = 2  # for a request that is under way when its client dies
_LATER_REQUESTS = (
    protocol.RecordingRequest
    | protocol.TracingRequest
    | protocol.UnwindingRequest
    | protocol.PythonRequest
    | protocol.ProbeRequest
)
_BAD_REQUEST = (FrameError, ValueError, LookupError, OverflowError, RecursionError, struct.error)


def refusal_for(error: TausampleError | OSError) -> bytes:
    """Returns the encoded reply that reports an error."""
    if isinstance(error, OSError):
        refusal = protocol.Refusal(error.strerror or str(error), errno=error.errno or 0)
    else:
        is_final = isinstance(error, UnavailableError)
        refusal = protocol.Refusal(
            error.cause,
            error.cure,
            is_final=is_final,
            is_not_served=isinstance(error, NotServedError),
        )
    return protocol.encode(protocol.Reply(refusal=refusal))


def _reply_with(value: object) -> bytes:
    return protocol.encode(protocol.Reply(msgspec.Raw(protocol.encode(value))))


def _described(message: protocol.Open) -> str:
    """Returns what a client asks for, as text for the log."""
    asked = {name: value for name, value in dataclasses.asdict(message.request).items() if value}
    if features := message.request.features:
        asked["features"] = " ".join(sorted(features))
    return ", ".join(name if value is True else f"{name} {value}" for name, value in asked.items())


class Worker:
    """The daemon's side of one connection."""

    def __init__(
        self, connection: socket.socket, policy: Policy, account: Account, confirm: Confirm
    ) -> None:
        self._channel, self._peer = Channel(connection), peers.peer_of(connection)
        self._policy, self._account, self._confirm = policy, account, confirm
        self._refusals = RateLimitedLog()

    def serve(self) -> None:
        """Serves the client until it closes, dies or sends a bad request."""
        try:
            try:
                self._converse()
            except _BAD_REQUEST as error:
                raise TausampleError(
                    f"The daemon cannot use a request: {str(error)[:200]}.",
                    "If tausample sent it, please report that.",
                ) from error
        except (EOFError, ConnectionError):
            log("hung up", self._peer)
        except (TausampleError, OSError) as error:
            with contextlib.suppress(OSError):
                self._channel.send(self._refuse(error), seconds=_TIMEOUT)

    def _refuse(self, error: TausampleError | OSError) -> bytes:
        cause = error.strerror if isinstance(error, OSError) else error.cause
        self._refusals.log(f"refused: {cause}", self._peer)
        return refusal_for(error)

    def _converse(self) -> None:
        channel, peer = self._channel, self._peer
        client = peers.pidfd_of(channel.connection, peer)
        capabilities = peers.capabilities_here(peer)
        channel.send(protocol.encode(greeting.of_this_daemon()), seconds=_TIMEOUT)
        data = channel.receive(protocol.MOST_BYTES_AT_FIRST, _TIMEOUT, _TIMEOUT)
        message: protocol.FirstRequest = protocol.decode(data, protocol.FirstRequest)
        if message.version != protocol.VERSION:
            raise ValueError(f"it is in version {message.version} of the protocol")
        if isinstance(message, protocol.Status):
            log("asks for the status", peer)
            status = protocol.DaemonStatus(self._policy, self._account.table.recordings(peer.uid))
            channel.send(_reply_with(status), seconds=_TIMEOUT)
            return
        target = peers.pid_of(channel.fds[0]) or peer.pid
        log(f"asks to record: {_described(message)}", peer)
        recording = Recording(
            message,
            target=target,
            peer=peer,
            capabilities=capabilities,
            policy=self._policy,
            account=self._account,
            confirm=self._confirm,
        )
        with contextlib.closing(recording), self._supervising(recording, client):
            if peers.has_ended(client):  # what was read under its pid may be another's
                raise EOFError
            channel.send(_reply_with(recording.opened), recording.fds)
            self._answer_until_closed(recording)
        log("has finished", peer)
        channel.send(_reply_with(None), seconds=_TIMEOUT)

    def _answer_until_closed(self, recording: Recording) -> None:
        """Answers requests until Close.

        A client may be silent, or slow to read, for any length of time: Ctrl-Z must not end a
        recording.
        """
        channel = self._channel
        while True:
            data = channel.receive(protocol.MOST_BYTES, None, _TIMEOUT)
            message = protocol.decode(data, _LATER_REQUESTS)
            if isinstance(message, protocol.Close):
                return
            try:
                reply = _reply_with(recording.serve(message, channel.fds))
            except (TausampleError, OSError) as error:
                reply = self._refuse(error)
            channel.send(reply)

    @contextlib.contextmanager
    def _supervising(self, recording: Recording, client: int) -> Iterator[None]:
        """Runs a thread that supervises the recording, and ends it when the client dies.

        The client's children may hold its socket open, so the thread watches the client's pidfd.
        """
        is_over, turn = threading.Event(), threading.Lock()

        def supervise() -> None:
            try:
                while not peers.has_ended(client, _SUPERVISION_SECONDS):
                    with turn:
                        if is_over.is_set():
                            return
                        recording.supervise()
            finally:
                if not is_over.is_set():
                    self._channel.connection.shutdown(socket.SHUT_RDWR)
                    if not is_over.wait(_GRACE_SECONDS):
                        log("died in the middle of a request", self._peer)
                        os._exit(0)

        threading.Thread(target=supervise, daemon=True).start()
        try:
            yield
        finally:
            with turn:
                is_over.set()
