"""Explains the waiting of an MPI world: which ranks are late, why, and what a cure could save.

If the work were even and no rank waited, the run would be shorter by the mean rank's waiting. That
has two parts. The steady part is how much longer the mean rank waits than the late ones, and whole
profiles show its cause. The rest is waiting that all ranks have, because they are late in turn; its
cause shows only in the delays, which compare the ranks from one meeting to the next.

Waiting for messages is plain imbalance too, if the ranks do the same work side by side and exchange
data both ways. A master that has no work of its own is meant to wait, so its workers are judged
without it.
"""

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tausample.analysis import code_kinds
from tausample.analysis.rules import imbalance, mpi_names
from tausample.analysis.waiting import blame, call_sites, roles
from tausample.analysis.waiting.blame import Culprit
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile.measurements import Measurements
from tausample.profile.tree import BLOCKED

# Cores differ a little in speed, and more so from moment to moment. So a loss must be this share of
# the run: with a cause that measurements show, and with one that they only suggest or that is
# spread over many functions.
_LEAST_SHOWN, _LEAST_SUGGESTED = 0.09, 0.2
_EXPLAINS = 0.4  # the share of the waiting that a measured excess must reach to be its cause
_LARGE, _DOMINANT = 0.3, 2 / 3  # shares of the excess
_MOST_WORLDS = 4  # those that wait longest are explained
# A rank that loses its CPU delays the others, but with many ranks those delays overlap.
_MOST_DELAYED = 3
# Unless delays show it, a rank is not taken to wait in turn for all the work of more than so many.
_MOST_AWAITED = 7
_MOST_IF_AT_ONCE = 2 / 3  # the late ranks' waiting, against the early ones' work
_MOST_OF_MASTER = 0.2  # its work, with its start and end, against the mean worker's
_FEW_RANKS = 4  # among more, a rank is well spent on a master


class Reason(enum.Enum):
    """Why ranks wait."""

    UNEVEN_WORK = enum.auto()
    LATE_PEER = enum.auto()  # they need a message that comes after other work, or its receiver
    IDLE_MASTER = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Lateness:
    """One cause of waiting. Times are seconds."""

    seconds: float  # that a cure could save
    ranks: tuple[int, ...]  # the late ones, or the idle master
    reason: Reason
    world_ranks: Array  # all that it concerns
    takes_turns: bool
    is_point_to_point: bool
    culprit: Culprit | None
    waiting: float  # of the mean rank, whatever the cause
    is_estimate: bool


def _in_finalize(data: Measurements) -> Table:
    """Returns the columns thread, rank, world and final, which is the time in MPI_Finalize."""
    is_final = [
        code_kinds.is_mpi_call(site) and mpi_names.ends_library(site.function or "")
        for site in data.tree.sites
    ]
    if not any(is_final):
        return {}
    totals = call_sites.call_totals(data, np.array(is_final))
    threads = totals["thread"]
    worlds = data.threads.of(threads, "world")
    ranks = data.owners()[threads]
    return {"thread": threads, "rank": ranks, "world": worlds, "final": totals["time"]}


def _ranks(data: Measurements, waiting: call_sites.Waiting) -> Table:
    """Returns a row for each rank that makes a blocking call or ends MPI."""
    found = [each for each in (waiting.by_rank(), _in_finalize(data)) if tables.length(each)]
    if not found:
        return {}
    names = ("collectives", "point_to_point", "estimated", "clear", "final")
    filled = [dict.fromkeys(names, np.zeros(tables.length(each))) | each for each in found]
    return tables.sum_by(tables.concatenate(filled), ["rank"], least=["thread", "world"])


class _World:
    """The waiting of one world's ranks. Its arrays are by rank, in nanoseconds."""

    def __init__(self, ranks: Table) -> None:
        self._table, self.ranks, self.threads = ranks, ranks["rank"], ranks["thread"]
        whole = np.maximum(ranks["collectives"] + ranks["point_to_point"], 1)
        # MPI_Finalize is a meeting too, if all ranks have reached it.
        final = ranks["final"] - ranks["final"].min()
        self.for_peers = ranks["point_to_point"] * ranks["clear"] / whole
        self.for_group = ranks["clear"] - self.for_peers + final * ranks["final"].all()
        self.waiting = self.for_peers + self.for_group
        # That is the clear waiting. This is all of it, as the summary gives it, and the final one.
        self.mean_seconds = float((self.waiting + whole - ranks["clear"]).mean()) / 1e9
        self.is_estimate = bool(10 * ranks["estimated"].sum() > whole.sum())

    def without(self, is_left_out: Array) -> "_World":
        return _World(tables.take(self._table, ~is_left_out))

    @property
    def is_point_to_point(self) -> bool:
        """Whether most waiting is for peers. That includes waiting for ranks that wait for one."""
        skews = [each.mean() - each.min() for each in (self.for_group, self.waiting)]
        return bool(2 * (self.for_peers.mean() + max(skews[0] - skews[1], 0)) > self.waiting.mean())


def _delays(data: Measurements, world: _World) -> Array:
    rows = tables.take(data.delays, np.isin(data.owners()[data.delays["thread"]], world.ranks))
    return np.bincount(rows["node"], rows["time"], len(data.tree))


def _causes_of_turns(
    data: Measurements, world: _World, work: blame.Work, time: Array, loss: float
) -> tuple[list[Culprit], bool]:
    """Returns what makes ranks late in turn, and whether measurements show that or only suggest it.

    `time` is the mean rank's at each node.
    """
    delays = _delays(data, world)
    if delays[work.is_work].sum() >= _EXPLAINS * loss:
        return work.culprits(delays, time), True
    # Samples do not show a late rank that sleeps, nor delays that are shorter than their period.
    others, blocked = min(len(world.ranks) - 1, _MOST_AWAITED), time * data.tree.is_kind(BLOCKED)
    is_asleep = others * blocked[work.is_work].sum() >= 2 * _EXPLAINS * loss
    suspects = blocked if is_asleep else time
    found = work.culprits(suspects, time)[:1]
    is_all_awaited = loss >= 2 * _EXPLAINS * others * suspects[work.is_work].sum()
    return [each for each in found if is_all_awaited or each.share >= _DOMINANT], False


def _is_same_work(world: _World, work: blame.Work, is_late: Array, times: blame.Times) -> bool:
    """Whether the early ranks run what makes the others late, and at the same time as those."""
    if is_late.all():
        early = times.of_mean_rank
    else:
        late_share = is_late.mean()
        early = (times.of_mean_rank - late_share * times.of_late_rank) / (1 - late_share)
        if 2 * work.share_in_common(times.of_late_rank, early) < 1:
            return False
    # Ranks that work one after the other wait for all of each other's work, however it is divided.
    return bool(world.waiting[is_late].mean() < _MOST_IF_AT_ONCE * early[work.is_work].sum())


def _explained(
    data: Measurements,
    world: _World,
    work: blame.Work,
    traffic: roles.Traffic | None,
    duration: float,
) -> Iterator[Lateness]:
    telling = world.for_peers if world.is_point_to_point else world.waiting
    is_late, others = imbalance.late_ranks(telling), len(world.ranks) - 1
    of_late, of_mean = times = blame.times(data, world.threads[is_late], world.threads)
    excess, waiting = of_late - of_mean, float(world.waiting.mean())
    steady = max(waiting - world.waiting[is_late].mean(), 0)
    # Ranks that wait for a rank without a CPU are not waiting for its code.
    noise = min(others, _MOST_DELAYED) * of_mean[work.is_preempted].sum()
    in_turns = 0 if data.lacks_ranks else max(waiting - steady - noise, 0)
    # No rank can wait for more work than the others do. The rest is the network's latency.
    awaited = min(others, _MOST_AWAITED) * of_mean[work.is_work].sum()
    in_turns = min(in_turns, max(awaited, _delays(data, world)[work.is_work].sum()))
    loss = in_turns + np.clip(excess[work.is_work].sum(), 0, steady)
    if 2 * (telling.mean() - telling[is_late].mean()) >= telling.mean() or 2 * in_turns < loss:
        culprits, is_shown = work.culprits(excess, of_mean), True
    else:
        culprits, is_shown = _causes_of_turns(data, world, work, of_mean, loss)
    is_exchange = traffic is not None and traffic.goes_both_ways(is_late)
    is_uneven = not world.is_point_to_point or (
        is_exchange and _is_same_work(world, work, is_late, times)
    )
    lateness = functools.partial(
        Lateness,
        reason=Reason.UNEVEN_WORK if is_uneven else Reason.LATE_PEER,
        ranks=tuple(world.ranks[is_late].tolist()),
        world_ranks=world.ranks,
        takes_turns=bool(is_late.all()),
        is_point_to_point=world.is_point_to_point,
        waiting=world.mean_seconds,
        is_estimate=world.is_estimate,
    )
    seconds, large = float(loss) / 1e9, [each for each in culprits if each.share >= _LARGE]
    if len(large) > 1 and is_uneven:  # each needs a cure of its own
        for each in large:
            if seconds * each.share >= _LEAST_SHOWN * duration:
                yield lateness(seconds=seconds * each.share, culprit=each)
    elif seconds >= (_LEAST_SHOWN if is_shown and large else _LEAST_SUGGESTED) * duration:
        yield lateness(seconds=seconds, culprit=next(iter(culprits), None))


def _work_of_workers(
    data: Measurements, world: _World, work: blame.Work, is_master: Array
) -> float | None:
    """Returns the mean time of the other ranks' work, if the marked rank has next to none."""
    master, worker = blame.times(data, world.threads[is_master], world.threads[~is_master])
    own, theirs = master[work.is_work].sum(), worker[work.is_work].sum()
    # Each of two ranks gets all of the other's messages, so only its code tells a master.
    if len(world.ranks) == 2 and 2 * work.share_in_common(worker, master) >= 1:
        return None
    return float(theirs - own) if own < _MOST_OF_MASTER * theirs else None


def _of_world(
    data: Measurements,
    waiting: call_sites.Waiting,
    world: _World,
    work: blame.Work,
    duration: float,
) -> Iterator[Lateness]:
    if not world.for_peers.any():
        yield from _explained(data, world, work, None, duration)
        return
    traffic, size = roles.traffic(data, waiting, world.ranks), len(world.ranks)
    is_master = np.arange(size) == world.for_peers.argmax()
    # Among a few ranks, one that only receives has late senders. So has the second of two.
    hands_out = traffic.goes_both_ways(is_master) and traffic.sent[is_master].any()
    may_be_master = size > _FEW_RANKS or (hands_out and (size > 2 or is_master[0]))
    is_hub = may_be_master and traffic.is_hub(is_master)
    if not (is_hub and (extra := _work_of_workers(data, world, work, is_master))):
        yield from _explained(data, world, work, traffic, duration)
        return
    if size <= _FEW_RANKS and not data.lacks_ranks:
        yield Lateness(
            seconds=min(extra, float(world.waiting[is_master].sum())) / size / 1e9,
            ranks=tuple(world.ranks[is_master].tolist()),
            reason=Reason.IDLE_MASTER,
            world_ranks=world.ranks,
            takes_turns=False,
            is_point_to_point=True,
            culprit=None,
            waiting=world.mean_seconds,
            is_estimate=world.is_estimate,
        )
    if size > 2:
        workers = world.without(is_master)
        yield from _explained(
            data, workers, work, roles.traffic(data, waiting, workers.ranks), duration
        )


def find(
    data: Measurements, waiting: call_sites.Waiting, user_frames: Array, duration: float
) -> list[Lateness]:
    """Returns the causes of waiting that matter in a run of `duration` seconds."""
    if not (data.has_ranks and (ranks := _ranks(data, waiting))):
        return []
    ranks, starts = tables.grouped(ranks, ["world"])
    members = np.split(np.arange(tables.length(ranks)), starts[1:])
    worlds = [_World(tables.take(ranks, rows)) for rows in members if len(rows) > 1]
    worlds = [each for each in worlds if each.waiting.mean() >= _LEAST_SHOWN * duration * 1e9]
    if not worlds:
        return []
    worlds.sort(key=lambda each: -each.waiting.mean())
    work = blame.Work(data, user_frames)
    longest = worlds[:_MOST_WORLDS]
    return [each for w in longest for each in _of_world(data, waiting, w, work, duration)]
