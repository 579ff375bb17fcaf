"""What a recording knows of its threads' dealings with the system, beyond the call tree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tausample.catalog.contention import RivalKind
from tausample.columns.tables import Table


class SharedCores(NamedTuple):
    """The busy threads that were alive when a group of cores was at its most crowded."""

    threads: int
    ranks: str  # as in 0-3,7; empty in a job without ranks
    cores: int
    cpus: str
    waiting_share: float  # of the time in which they wanted a CPU
    members: tuple[int, ...]  # those threads
    fair_cores: float  # their share of the cores that the job may use on their host

    @property
    def worded_values(self) -> dict[str, Any]:
        """The fields that `catalog.contention.sharing` takes."""
        names = ("threads", "ranks", "cores", "cpus", "waiting_share")
        return {name: getattr(self, name) for name in names}


class Rival(NamedTuple):
    """Something that took CPU time for which the job's threads waited."""

    kind: RivalKind
    name: str | None
    share: float  # of the time that the host's threads were preempted


@dataclass(frozen=True, kw_only=True)
class ContendedHost:
    """A host on which the job's threads did not have their CPUs to themselves."""

    name: str
    threads: Sequence[int]
    shared_cores: Sequence[SharedCores] = ()
    rivals: Sequence[Rival] = ()  # the largest first
    quota: float | None = None  # in CPUs
    # By CPU: the share of its time that interrupts took, and that the hypervisor stole.
    interrupts: Mapping[int, float] = field(default_factory=dict)
    stolen: Mapping[int, float] = field(default_factory=dict)
    commonest_softirq: str | None = None


@dataclass(frozen=True, kw_only=True)
class SystemUse:
    """The hosts with contention, and the kernel's counts for the threads that it worked for."""

    hosts: Sequence[ContendedHost] = ()
    # Empty, or the columns thread, children (how many its process started), and the counts of a
    # recording's Usage. A count is a lower bound, because it was read before its thread ended.
    usage: Table = field(default_factory=dict)
