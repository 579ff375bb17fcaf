"""The job's own threads or ranks want more CPUs than their binding or their quota gives them."""

from collections.abc import Iterator

import numpy as np

from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import WAITING_FOR_OTHERS, Finding
from tausample.analysis.system import contention, critical_path
from tausample.analysis.system.states import State
from tausample.catalog.contention import RivalKind, sharing
from tausample.columns.tables import Array
from tausample.profile.system_use import SharedCores

_EXPLAINS = (*WAITING_FOR_OTHERS, "lock_contention")


def _length(times: Array, cores: float) -> float:
    """Returns how long threads with these CPU times take. The lead of the busiest is serial."""
    second, first = np.sort(np.append(times, [0]))[-2:]
    return float(max(first, first - second + (times.sum() - (first - second)) / cores))


def _cores_after_cure(group: SharedCores) -> float:
    return max(min(group.fair_cores, group.threads), group.cores)


def _floors(case: Case) -> Array:
    """Returns, by thread id, the work of its MPI world's busiest thread, which all wait for."""
    threads, work = case.data.threads, case.thread_states.work
    floors = np.zeros(len(work))
    if case.data.has_ranks:
        worlds, world = np.unique(threads["world"], return_inverse=True)
        most = np.full(len(worlds), -np.inf)
        np.maximum.at(most, world, work[threads.ids])
        floors[threads.ids] = most[world]
    return floors


def _seconds(case: Case, group: SharedCores, floors: Array) -> float:
    """Returns what a group would gain with its fair share of the cores, and without spinning."""
    ids = case.thread_states.selected(group.members)
    if not len(ids):
        return 0
    ids = np.resize(ids, group.threads)  # the selected threads stand for the whole group
    work, spent = case.thread_states.work[ids], case.thread_states.seconds[:, ids]
    spinning = spent[State.SPINNING]
    before = _length(work + spinning, group.cores)
    after = _length(work, _cores_after_cure(group))
    after = max(after, floors[ids[0]])
    return float(min(before - after, (spent[State.PREEMPTED] + spinning).max()))


def _of_shared_cores(case: Case) -> Iterator[Finding]:
    groups = [group for host in case.data.system.hosts for group in host.shared_cores]
    if not groups:
        return
    floors = _floors(case)
    gains = [_seconds(case, group, floors) for group in groups]
    if max(gains) <= 0:
        return
    worst = groups[int(np.argmax(gains))]
    costly = [group for group, gain in zip(groups, gains, strict=True) if gain > 0]
    members = case.thread_states.selected([id for group in costly for id in group.members])
    if _cores_after_cure(worst) > worst.cores:
        message = "Busy threads are bound to the same cores, while others are free."
        advice = "Bind each to a core of its own (mpirun --map-by slot:PE=N, OMP_PLACES, taskset)."
    else:
        message = "There are more busy threads than cores, and they spin while others need one."
        advice = (
            "Run no more ranks times threads than there are cores (mpirun -np, OMP_NUM_THREADS)."
        )
    yield Finding(
        code="oversubscription",
        seconds=max(gains),
        ranks=critical_path.ranks_of(case.data, members.tolist()),
        message=message,
        evidence=f"{sharing([group.worded_values for group in costly])}.",
        advice=advice,
        explains=_EXPLAINS,
    )


def _of_quota(case: Case) -> Iterator[Finding]:
    kinds = [RivalKind.QUOTA]
    if not contention.has_rivals(case.data, kinds):
        return
    saving, taken, hosts = contention.loss_to(
        case.data, case.thread_states, kinds, interrupts=False
    )
    if quotas := [host.quota for host in hosts if host.quota]:
        yield Finding(
            code="oversubscription",
            seconds=saving.seconds,
            ranks=critical_path.ranks_of(case.data, saving.threads),
            message="The job wants more CPU time than its cgroup's quota allows.",
            evidence=(
                f"A quota of {min(quotas):.3g} CPUs held its threads back for about "
                f"{taken.total():.2f} s in all."
            ),
            advice="Ask for more CPUs (docker run --cpus, a pod's limits, systemd's CPUQuota).",
            explains=_EXPLAINS,
        )


def find(case: Case) -> Iterator[Finding]:
    yield from _of_shared_cores(case)
    yield from _of_quota(case)
