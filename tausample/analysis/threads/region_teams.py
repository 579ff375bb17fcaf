"""Makes a team of each parallel region that the user's code opens in a process."""

import numpy as np

from tausample.analysis.threads.constructs import Role
from tausample.analysis.threads.locks import LockWaits
from tausample.analysis.threads.process import Process
from tausample.analysis.threads.team import Team
from tausample.catalog import openmp
from tausample.columns.tables import Array
from tausample.profile.tree import BLOCKED, PREEMPTED, TIMER

# No schedule can make threads reach a barrier within fewer nanoseconds of each other.
_JITTER = 2_000


def _is_users(process: Process, region: int) -> bool:
    """A region of a library, such as the BLAS, is not the user's to change."""
    module = process.constructs.regions[region].module
    return not module or module in process.stacks.binaries


def _delay(preempted: Array, preemptions: float, barriers: float) -> float:
    """Returns how long preemptions can have held a team up.

    Those between two barriers overlap, so with few barriers it is about one thread's sum.
    """
    total = float(preempted.sum())
    return min(total, float(preempted.max()) + barriers * total / max(preemptions, 1))


def of_process(process: Process, waits: LockWaits) -> list[Team]:
    """Returns the teams that have several threads."""
    tree, role, regions = process.stacks.tree, process.constructs.role, process.regions
    is_timer, is_work = tree.is_kind(TIMER), role == Role.WORK
    is_preempted = tree.is_kind(PREEMPTED) & is_work
    preempted = (process.sums(is_preempted) - waits.preempted).clip(min=0)
    preemptions = process.sums(is_preempted, "calls").sum(axis=1)
    work = (process.sums(is_timer & is_work) - preempted - waits.in_work).clip(min=0)
    asleep = (process.sums(tree.is_kind(BLOCKED) & is_work) - waits.blocked).clip(min=0)
    in_mpi = process.sums(is_timer & (role == Role.MPI))
    single = process.sums(process.constructs.kind == openmp.SINGLE).sum(axis=1)
    teams = []
    for at in np.flatnonzero(regions["threads"] > 1).tolist():
        region, size = int(regions["region"][at]), float(regions["threads"][at])
        if not _is_users(process, region):
            continue
        delay = _delay(preempted[region], preemptions[region], regions["barriers"][at] / size)
        jitter = _JITTER * float(regions["barriers"][at])
        team = Team(
            region=region,
            size=size,
            cores=process.cores_for(size),
            wall=float(regions["wall"][at]),
            work=work[region],
            running=float((work[region] - asleep[region]).clip(min=0).sum()),
            locks=float((waits.timed[region] + waits.in_work[region]).sum()),
            preempted=float(preempted[region].sum()),
            idle=float(regions["imbalance"][at]),
            behind_single=(size - 1) * float(single[region]),
            behind_delays=(size - 1) * (delay + float(in_mpi[region].sum())) + jitter,
        )
        teams.append(team)
    return teams
