"""The names of the events about messages, which the collector gives and the views look for."""

import re

from tausample.io_events import IoEvent

SENT = "Message size sent to all nodes"
RECEIVED = "Message size received from all nodes"
RECEIVED_IN_WAIT = "Message size received in wait"
COLLECTIVE = "Message size for "
FILE_READ, FILE_WRITTEN, READ_RATE, WRITE_RATE = (
    IoEvent(quantity, is_write, is_mpi=True).name
    for quantity in ("bytes", "bandwidth")
    for is_write in (False, True)
)
# A node is a rank in the whole job.
SENT_TO = "Message size sent to node {}"
FETCHED_FROM = "Message size fetched from node {}"
WAITED_FOR = "Time waiting for node {} (us)"


def peer_in(name: str, form: str) -> int | None:
    front, _, back = form.partition("{}")
    number = name.removeprefix(front).removesuffix(back)
    return (
        int(number) if name == form.format(number) and re.fullmatch("[0-9]{1,9}", number) else None
    )


def is_size(name: str) -> bool:
    """True for just one of the events that a message makes."""
    return name in (SENT, RECEIVED, FILE_READ, FILE_WRITTEN) or name.startswith(COLLECTIVE)


def is_by_peer(name: str) -> bool:
    return any(peer_in(name, form) is not None for form in (SENT_TO, FETCHED_FROM, WAITED_FOR))


def is_about_messages(name: str) -> bool:
    return (
        name in (SENT, RECEIVED, RECEIVED_IN_WAIT)
        or name.startswith(COLLECTIVE)
        or is_by_peer(name)
    )
