"""The daemon's log: one line on standard error for each thing that happens."""

import contextlib
import os
import time

from tausample.daemon.peers import Peer
from tausample.text.printable import printable

_LONGEST_LINE = 1000
_MOST_IN_A_MINUTE = 100


def log(text: str, peer: Peer | None = None) -> None:
    """Writes one line, with the client that it concerns."""
    moment = "" if "JOURNAL_STREAM" in os.environ else time.strftime("%Y-%m-%dT%H:%M:%S%z ")
    who = f"uid {peer.uid}, pid {peer.pid}: " if peer else ""
    with contextlib.suppress(OSError):
        os.write(2, f"{moment}{who}{printable(text[:_LONGEST_LINE])}\n".encode(errors="replace"))


class RateLimitedLog:
    """A log for the lines that a client can cause at will.

    Without a limit here, the journal would drop other clients' lines along with them.
    """

    def __init__(self) -> None:
        self._minute_ends, self._count = 0.0, 0

    def log(self, text: str, peer: Peer) -> None:
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends, self._count = now + 60, 0
        self._count += 1
        if self._count <= _MOST_IN_A_MINUTE:
            if self._count == _MOST_IN_A_MINUTE:
                text += " (No more like this for up to a minute.)"
            log(text, peer)
