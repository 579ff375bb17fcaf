"""The socket at which a node's ranks meet their collector, and what they say there."""

import json
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tausample.daemon.channel import credentials
from tausample.sampler.cluster.steps import Step, digest
from tausample.sampler.options import Options
from tausample.sampler.user import calling_user

# How long a collector whose ranks have ended waits for one more, counted from the last to come.
LINGER_SECONDS = 5
_MOST_BYTES = 1 << 16


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    options: Options
    step: Step | None  # None for a launcher's daemon, which comes in place of its ranks
    # Given if `run` is in front of the launcher. It then prints the receipt.
    directory: Path | None = None
    invitation: str = ""
    working_directory: str = os.curdir

    @property
    def socket_name(self) -> str:
        """Test hosts and containers may share the abstract names, and so the host is in it."""
        user, place = calling_user(), self.directory or self.options.output
        job = self.step and self.step.key, place and os.path.abspath(place)
        owner = socket.gethostname(), os.geteuid(), user and user.uid
        return f"tausample-node-{digest(job, owner)}"


def trusted_peer(connection: socket.socket) -> int | None:
    """Its pid, if it is of our own user. Anyone can take or call an abstract name."""
    pid, uid, _ = credentials(connection)
    return pid if uid == os.geteuid() else None


def send(connection: socket.socket, **message: object) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> dict[str, Any] | None:
    """None if the other side hung up, or said something else."""
    with connection.makefile("rb") as file:
        line = file.readline(_MOST_BYTES)
    try:
        message = json.loads(line)
    except ValueError:
        return None
    return message if isinstance(message, dict) else None
