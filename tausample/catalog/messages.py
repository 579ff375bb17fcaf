"""The events and losses of MPI and OpenSHMEM.

In a recording's files, a `peer` is a rank in the caller's own world. If the event also has a `job`,
the rank is in the world that Open MPI gave that number, within the same launch. In a profile there
is no `job`, and a `peer` is numbered on through the worlds.
"""

from tausample.catalog.events import EventKind, Form
from tausample.catalog.notes import loss

# As in runtime/abi/calls.h.
PEER_OF_OTHER_JOB, PEER_RANK_BITS = 0x40000000, 16


def peer_attributes(reported: int) -> dict[str, int]:
    """Returns the `peer`, and any `job`, in a number that a wrapper or a uprobe has reported."""
    if reported < PEER_OF_OTHER_JOB:
        return {"peer": reported}
    job, rank = divmod(reported - PEER_OF_OTHER_JOB, 1 << PEER_RANK_BITS)
    return {"peer": rank, "job": job}


def _by_peer(name: str) -> list[str]:
    """Returns a name's forms. The last is for a peer that an export in TAU's format lacks."""
    peers = ("node {peer:d}", "node {peer:d} of job {job:d}", "rank {rank:d}")
    return [name.format(peer) for peer in peers]


SENT = EventKind("message.sent", "bytes", "Message size sent to all nodes")
RECEIVED = EventKind("message.received", "bytes", "Message size received from all nodes")
RECEIVED_IN_WAIT = EventKind("message.received_in_wait", "bytes", "Message size received in wait")
# `operation` is as in "all-reduce".
COLLECTIVE = EventKind("message.collective", "bytes", "Message size for {operation}")

SENT_TO = EventKind("message.sent_to", "bytes", *_by_peer("Message size sent to {}"))
FETCHED_FROM = EventKind("message.fetched_from", "bytes", *_by_peer("Message size fetched from {}"))
WAITED_FOR = EventKind("message.waited_for", "us", *_by_peer("Time waiting for {} (us)"))

FILE_BYTES = EventKind(
    "mpi_io.bytes",
    "bytes",
    Form("MPI-IO Bytes Read", direction="read"),
    Form("MPI-IO Bytes Written", direction="write"),
)
FILE_BANDWIDTH = EventKind(
    "mpi_io.bandwidth",
    "MB/s",
    Form("MPI-IO Read Bandwidth (MB/s)", direction="read"),
    Form("MPI-IO Write Bandwidth (MB/s)", direction="write"),
    adds_up=False,
)

SYMMETRIC_HEAP_USED = EventKind(
    "symmetric_heap.in_use", "KB", "Symmetric Heap Used (KB)", adds_up=False
)
SYMMETRIC_ALLOCATE = EventKind("symmetric_heap.allocate", "bytes", "Symmetric Heap Allocate")
SYMMETRIC_FREE = EventKind("symmetric_heap.free", "bytes", "Symmetric Heap Free")

loss(
    "message_sizes_unknown",
    "Messages left out, because a uprobe could not read their size in this MPI: {count:,}. The "
    "wrappers of `tausample run` ask the library instead.",
)
loss(
    "message_sizes_estimated",
    "Receives counted with their buffer's size, because they ignore their status and a uprobe "
    "cannot ask for one, or are MPICH's MPI_Isendrecv: {count:,}. That does not affect sizes sent "
    "or the matrix.",
)
loss(
    "message_peers_unknown",
    "Messages missing from the matrix, because their peer is in a world that cannot be identified, "
    "MPI_Init was not called, or a uprobe could not read its rank: {count:,}.",
)
loss(
    "requests_not_followed",
    "Times that there were too many requests to follow: {count:,}. Some sizes are missing.",
)
loss(
    "calls_cut_short",
    "Library calls that ended by jumping into other code: {count:,}. A uprobe's timer stops there, "
    "so their time is too low; `tausample run` has no such limit.",
)
