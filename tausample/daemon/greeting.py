"""The daemon's first message, by which a client learns whether the two speak the same protocol.

Every version of tausample reads this message, so its fields must keep their names and meanings.
"""

import os
import shlex
import sys
from pathlib import Path

from msgspec import Struct

from tausample import __version__
from tausample.backend.errors import NotServedError, ProtocolMismatchError
from tausample.daemon import protocol
from tausample.errors import TausampleError
from tausample.text.printable import encodable

_SCRIPT = "_tausample"  # the Python script that the `tausample` program beside it starts


class Identity(Struct):
    """Which tausample a daemon is."""

    protocol: int
    version: str
    command: str  # how to run the daemon's own tausample


class Greeting(Struct):
    """The first frame on a connection.

    A daemon always sends a refusal here, which only a client with the protocol in `identity` may
    pass over. So a client that does not understand the rest still has something true to show. A
    daemon that turns the caller away for another reason sends only the refusal.
    """

    refusal: protocol.Refusal | None = None
    identity: Identity | None = None


def _command_beside(script: str) -> str:
    return shlex.quote(encodable(os.path.join(os.path.dirname(script), "tausample")))


def _command_through(python: str) -> str:
    return f"{shlex.quote(encodable(python))} -m tausample"


def of_this_daemon() -> Greeting:
    """Returns the greeting that this process sends as the daemon."""
    if os.path.basename(sys.argv[0]) == _SCRIPT:
        command = _command_beside(os.path.abspath(sys.argv[0]))
    else:
        command = _command_through(sys.executable)
    refusal = protocol.Refusal(
        f"The daemon speaks protocol {protocol.VERSION}, which this tausample does not.",
        f"To use the daemon, run its own tausample: {command} (version {__version__}).",
    )
    return Greeting(refusal, Identity(protocol.VERSION, __version__, command))


def _command_of_process(pid: int) -> str | None:
    """Returns the command for a daemon's tausample, if the daemon's command line shows it."""
    try:
        python, *arguments = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    except OSError:  # /proc hides other users' processes, or the daemon is in another namespace
        return None
    for word in arguments[:2]:  # a script's first line can put one option before its path
        if os.path.basename(word) == _SCRIPT:
            return _command_beside(word)
    return _command_through(python) if arguments[:2] == ["-m", "tausample"] else None


def check(greeting: Greeting, daemon_pid: int) -> None:
    """Raises TausampleError unless the greeting lets this client go on."""
    if identity := greeting.identity:
        if identity.protocol != protocol.VERSION:
            raise ProtocolMismatchError(
                client_protocol=protocol.VERSION,
                daemon_protocol=identity.protocol,
                daemon_version=identity.version,
                daemon_command=identity.command,
            )
    elif refusal := greeting.refusal:
        kind = NotServedError if refusal.is_not_served else TausampleError
        raise kind(refusal.cause, refusal.cure)
    else:
        raise ProtocolMismatchError(
            client_protocol=protocol.VERSION,
            daemon_protocol=None,
            daemon_version=None,
            daemon_command=_command_of_process(daemon_pid),
        )
