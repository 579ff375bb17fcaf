"""The daemon's log: one line on standard error for each thing that happens."""

import contextlib
import os
import time

from tausample.daemon.peers import Peer
from tausample.printable import printable

_LONGEST_LINE = 1000


def log(text: str, peer: Peer | None = None) -> None:
    moment = "" if "JOURNAL_STREAM" in os.environ else time.strftime("%Y-%m-%dT%H:%M:%S%z ")
    who = f"uid {peer.uid}, pid {peer.pid}: " if peer else ""
    with contextlib.suppress(OSError):
        os.write(2, f"{moment}{who}{printable(text[:_LONGEST_LINE])}\n".encode(errors="replace"))
