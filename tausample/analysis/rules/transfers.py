"""Tells MPI's blocking calls apart, and estimates how much of one is transfer and not waiting."""

import enum
import functools
import math
import re

import numpy as np

from tausample.columns.tables import Array


class Pattern(enum.IntEnum):
    """Whom a call can wait for."""

    NOBODY = 0
    PEER = 1  # a sender, or a receiver
    SOME = 2  # a part of a group, such as the root of a broadcast
    ALL = 3  # no rank leaves before all have entered


_NAMES = {
    Pattern.PEER: r"MPI_([SBR]send|Send(recv(_replace)?)?|Recv|Mrecv|Probe|Mprobe"
    r"|Wait(all|any|some)?)(_c)?|shmem_(\w*_)?wait(_until\w*)?",
    Pattern.SOME: r"MPI_(Bcast|Reduce|Gatherv?|Scatterv?|Scan|Exscan|Neighbor_all\w+?(?<!_init))"
    r"(_c)?(?<!_init_c)|shmem_(\w*_)?broadcast(32|64|mem)?",
    Pattern.ALL: r"MPI_(Barrier|All(reduce|gatherv?|toall[vw]?)|Reduce_scatter(_block)?|Win_fence)"
    r"(_c)?|shmem_(\w*_)?(barrier|sync|to_all|reduce|f?collect|alltoalls?)(_all|32|64|mem)?",
}
# Ranks meet in these too. mpi4py duplicates a communicator at its first use in `allreduce`.
_MAKES_COMMUNICATOR = re.compile(
    r"MPI_(Comm_(dup(_with_info)?|split(_type)?|create)|Cart_(create|sub)"
    r"|(Dist_graph|Graph)_create(_adjacent)?)"
)
_WHOLE_TRANSFER = re.compile(r"MPI_(Send|Ssend|Recv)(_c)?")
_FROM_EVERY_RANK = re.compile("(?i)gather|scatter|collect")
# A slow network: its nanoseconds for any message, and for each byte.
_LATENCY, _NANOSECONDS_A_BYTE = 10_000, 2
# A call may take so many times as long as its reference, and still be all transfer.
_TOLERANCE = 4


@functools.cache
def pattern_of(function: str) -> Pattern:
    """Returns whom the function of this name can wait for."""
    if makes_communicator(function):
        return Pattern.ALL
    found = (each for each, names in _NAMES.items() if re.fullmatch(names, function))
    return next(found, Pattern.NOBODY)


def makes_communicator(function: str) -> bool:
    """Whether all ranks make a communicator in it, at a cost that no message's size bounds."""
    return bool(_MAKES_COMMUNICATOR.fullmatch(function))


def holds_whole_transfer(function: str) -> bool:
    """Whether a large message moves within the call, and so cannot have been moved before it."""
    return bool(_WHOLE_TRANSFER.fullmatch(function))


def steps(function: str, ranks: int) -> float:
    """Returns how many messages of the call's size it may take, one after another."""
    if pattern_of(function) == Pattern.PEER:
        return 1
    return ranks if _FROM_EVERY_RANK.search(function) else max(math.log2(max(ranks, 1)), 1)


def estimate(*, own: Array, others: Array, size: Array, step_count: Array) -> Array:
    """Returns the nanoseconds of transfer in one call, for each element.

    `own` is a rank's shortest call of `size` bytes from one line. That is the answer, unless it is
    far longer than `others`, which is the shortest such call anywhere, or than a slow network
    would take. Then the rank has waited every time.
    """
    reference = np.minimum(others, _LATENCY + _NANOSECONDS_A_BYTE * size) * step_count
    return np.where(own <= _TOLERANCE * reference + _LATENCY, own, reference)
