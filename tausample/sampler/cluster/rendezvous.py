"""The rendezvous socket, at which a node's ranks register with their collector."""

import json
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tausample.daemon.channel import credentials
from tausample.sampler.cluster.steps import Step, digest
from tausample.sampler.settings.options import Options
from tausample.sampler.system.user import calling_user

# How long a collector whose ranks have ended waits for one more, counted from the last to come.
LINGER_SECONDS = 5
_MOST_BYTES = 1 << 16


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a rank knows of its job, and hands to the collector that it starts."""

    command: Sequence[str]
    options: Options
    step: Step | None  # None for a launcher's daemon, which comes in place of its ranks
    # Given if `run` is in front of the launcher. It then prints the run summary.
    directory: Path | None = None
    launcher_file: str = ""
    working_directory: str = os.curdir

    @property
    def most_callers(self) -> int | None:
        """The most processes that can register on this node: ranks, or their one daemon."""
        return (self.step.local_size or self.step.size or None) if self.step else 1

    @property
    def rank_to_claim(self) -> int | None:
        """This process's rank, if only that tells its launch's recording from another's."""
        return self.step.rank_if_nameless if self.step and not self.directory else None

    @property
    def options_digest(self) -> str:
        """A short text by which a collector notices that a rank has other options."""
        return digest(self.options)

    @property
    def socket_name(self) -> str:
        """The name of the rendezvous socket, which is the same for all of a node's ranks.

        It depends on the host name, because containers may share their abstract socket names.
        """
        user, folder = calling_user(), self.directory or self.options.output
        if not folder and self.rank_to_claim is not None:
            folder = Path()
        job = self.step and self.step.key, folder and os.path.abspath(folder)
        owner = socket.gethostname(), os.geteuid(), user and user.uid
        return f"tausample-node-{digest(job, owner)}"


def trusted_peer(connection: socket.socket) -> int | None:
    """Returns the peer's pid; None if it is another user's. Anyone can use an abstract name."""
    pid, uid, _ = credentials(connection)
    return pid if uid == os.geteuid() else None


def send(connection: socket.socket, **message: object) -> None:
    """Sends a message, as one line of JSON."""
    connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> dict[str, Any] | None:
    """Returns the next message; None if the peer has hung up, or has sent something else."""
    with connection.makefile("rb") as file:
        line = file.readline(_MOST_BYTES)
    try:
        message = json.loads(line)
    except ValueError:
        return None
    return message if isinstance(message, dict) else None
