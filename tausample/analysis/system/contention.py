"""What the job loses to other users of its CPUs, and to its cgroup's quota."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from tausample.analysis.system import critical_path
from tausample.analysis.system.states import State, ThreadStates
from tausample.catalog import contention
from tausample.catalog.contention import RivalKind
from tausample.columns.tables import Array
from tausample.profile.measurements import Measurements
from tausample.profile.system_use import ContendedHost
from tausample.text.ranges import numbers_in

STOLEN = "the hypervisor"
INTERRUPTS = "interrupts"


class Loss(NamedTuple):
    """The wall time that some rivals cost."""

    saving: critical_path.Saving
    cpu_seconds: Counter[str]  # that each rival, in words, took from the selected threads
    hosts: list[ContendedHost]  # those of `saving.threads`


def _interruptions(
    data: Measurements, host: ContendedHost, ids: Array
) -> Iterator[tuple[str, Array]]:
    """Yields what took time that counts as running, with its share of each thread's."""
    kind = f" (mostly {host.commonest_softirq})" if host.commonest_softirq else ""
    for name, by_cpu in ((INTERRUPTS + kind, host.interrupts), (STOLEN, host.stolen)):
        if by_cpu:
            used = data.threads.of(ids, "used_cpus").tolist()
            means = {
                cpus: np.mean([by_cpu.get(cpu, 0) for cpu in numbers_in(cpus)] if cpus else [0])
                for cpus in set(used)
            }
            yield name, np.array([means[cpus] for cpus in used])


def _taken_from_threads(states: ThreadStates, host: ContendedHost, share: float) -> Array:
    """Returns, by thread id, the seconds by which rivals with this share delayed each on a host.

    Threads that share cores wait mostly for each other. A second that is taken from those cores is
    only a small share of all their waiting, but delays every one of them.
    """
    preempted = states.seconds[State.PREEMPTED]
    ids, lost = states.selected(host.threads), np.zeros(len(preempted))
    lost[ids] = share * preempted[ids]
    for group in host.shared_cores:
        members = states.selected(group.members)
        lost[members] = np.minimum(lost[members].sum() / group.cores, preempted[members])
    return lost


def loss_to(
    data: Measurements, states: ThreadStates, kinds: Collection[RivalKind], *, interrupts: bool
) -> Loss:
    """Returns the loss to the rivals of these kinds, and if asked to interrupts and stolen time."""
    work, preempted = states.work, states.seconds[State.PREEMPTED]
    waited, interrupted, cpu_seconds = np.zeros(len(work)), np.zeros(len(work)), Counter[str]()
    for host in data.system.hosts:
        ids = states.selected(host.threads)
        rivals = [each for each in host.rivals if each.kind in kinds]
        waited += _taken_from_threads(states, host, sum(each.share for each in rivals))
        for kind, name, share in rivals:
            cpu_seconds[contention.rival(kind, name)] += share * preempted[ids].sum()
        for name, shares in _interruptions(data, host, ids) if interrupts else ():
            interrupted[ids] += shares * work[ids]
            cpu_seconds[name] += (shares * work[ids]).sum()
    saving = critical_path.saving(data, busy=work + waited, lost=waited + interrupted)
    worst = set(saving.threads)
    hosts = [host for host in data.system.hosts if not worst.isdisjoint(host.threads)]
    return Loss(saving, +cpu_seconds, hosts)


def has_rivals(data: Measurements, kinds: Collection[RivalKind]) -> bool:
    return any(rival.kind in kinds for host in data.system.hosts for rival in host.rivals)
