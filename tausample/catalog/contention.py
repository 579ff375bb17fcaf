"""The words for contention for CPUs: the job's threads among themselves, and with other things."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any

from tausample.text.printable import counted, listed

_MOST_NAMED = 3


class RivalKind(enum.StrEnum):
    """What took CPU time for which the job's threads waited."""

    PROCESS = "process"  # all those of one name, or without a name the rest of them
    KERNEL_THREAD = "kernel thread"  # likewise
    OTHER_USERS = "other users"  # their processes, which are never named
    UNSEEN = "unseen"  # processes that /proc hides, or that had ended before they were looked for
    COLLECTOR = "collector"
    QUOTA = "quota"  # the cgroup's, which lets a CPU idle while threads wait


# The kinds that are neither the job's own doing, nor its limits, nor the profiler.
OUTSIDE = (RivalKind.PROCESS, RivalKind.KERNEL_THREAD, RivalKind.OTHER_USERS, RivalKind.UNSEEN)
_UNNAMED = {
    RivalKind.PROCESS: "further processes",
    RivalKind.KERNEL_THREAD: "further kernel threads",
    RivalKind.OTHER_USERS: "other users' processes",
    RivalKind.UNSEEN: "hidden or short-lived processes",
    RivalKind.COLLECTOR: "tausample's collector (overhead)",
    RivalKind.QUOTA: "the cgroup's CPU quota",
}


def rival(kind: RivalKind, name: str | None) -> str:
    """Words a rival, as in "the process backup"."""
    return _UNNAMED[kind] if name is None else f"the {kind} {name}"


def sharing(groups: Sequence[Mapping[str, Any]]) -> str:
    """Words the groups of busy threads that share cores, with no full stop."""

    def clause(threads: int, ranks: str, cores: int, cpus: str, waiting_share: float) -> str:
        whose = f" of {'rank' if ranks.isdigit() else 'ranks'} {ranks}" if ranks else ""
        return (
            f"{threads:,} busy threads{whose} share {counted(cores, 'core')} (CPU {cpus}), and "
            f"waited for one {waiting_share:.0%} of the time that they wanted it"
        )

    return listed([clause(**group) for group in groups], _MOST_NAMED)
