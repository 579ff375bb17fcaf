"""The rule `thread_imbalance`: the threads of a region or a pool get unequal work."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding
from tausample.analysis.threads import constructs
from tausample.analysis.threads.constructs import Role
from tausample.analysis.threads.examination import Teams
from tausample.analysis.threads.pools import Pool
from tausample.analysis.threads.process import Process
from tausample.analysis.threads.team import Team
from tausample.catalog import openmp
from tausample.profile.tree import TIMER, Site

# Less than this share of a team's time can come from CPUs of unequal speed, which no code mends.
_LEAST_IMBALANCE = 0.1
# In a pool the slowest worker must set the pace, by working for this share of the team's time.
_PACE_SHARE = 0.8
# A barrier in another function is the cause if it has the first share of a region's waiting, and
# that function the second share of its work. Otherwise the function may be a mere wrapper.
_BARRIER_SHARE, _WORK_SHARE = 0.5, 0.1

_FOR_LOOPS = "Even out the work: try `schedule(dynamic)` or `schedule(guided)`, or split it finer."
_FOR_TASKS = "Make more and smaller tasks, and start the longest first."
_FOR_POOLS = "Give the threads equal work, or let them take small pieces from a queue."


class _Imbalance(NamedTuple):
    line: Site
    team: Team
    advice: str


def _line_of_region(process: Process, region: int) -> Site:
    """Returns a region's line, or that of the loop's end in a function that the region calls."""
    stacks, found = process.stacks, process.constructs
    own, in_region = constructs.code_of(found.regions[region]), found.region == region
    is_barrier = in_region & (found.role == Role.BARRIER) & stacks.tree.is_kind(TIMER)
    barriers = Counter[Site]()
    for node, time in process.by_node(is_barrier & (found.kind != "")).items():
        barriers[constructs.code_of(stacks.tree.sites[node])] += time
    for line, time in barriers.most_common(1):
        if line.function != own.function and time >= _BARRIER_SHARE * barriers.total():
            work = process.by_node(in_region & stacks.is_work)
            paths = ((stacks.path(node), time) for node, time in work.items())
            inside = sum(t for path, t in paths if any(s.function == line.function for s in path))
            if inside > _WORK_SHARE * work.total():
                return line
    return own


def _of_region(process: Process, team: Team) -> _Imbalance:
    found = process.constructs
    tasks = process.sums(found.kind == openmp.TASK)[team.region].sum()
    advice = _FOR_TASKS if tasks > team.work.sum() / 2 else _FOR_LOOPS
    return _Imbalance(_line_of_region(process, team.region), team, advice)


def _of_pool(pool: Pool) -> Iterator[tuple[Hashable, float, _Imbalance]]:
    """Without timers only the sums are known, so the same worker must be last throughout."""
    team = pool.team
    is_uniform = len(pool.workers) == pool.peak and len(pool.start_routines) == 1
    slowest = team.work[: len(pool.workers)].max()
    if not is_uniform or slowest < max(_PACE_SHARE * team.wall, team.work.max()):
        return
    if pool.has_main and not pool.is_main_a_worker:
        return
    gain = min(team.lasting_imbalance / team.size, team.balance_gain)
    if gain >= _LEAST_IMBALANCE * team.wall:
        line = pool.paths.most_common(1)[0][0][0]
        yield line, gain, _Imbalance(line, team, _FOR_POOLS)


def _of_process(teams: Teams) -> Iterator[tuple[Hashable, float, _Imbalance]]:
    for team in teams.of_regions:
        if team.balance_gain >= _LEAST_IMBALANCE * team.wall:
            region = teams.process.constructs.regions[team.region]
            yield region, team.balance_gain, _of_region(teams.process, team)
    if teams.pool:
        yield from _of_pool(teams.pool)


def _evidence(team: Team) -> str:
    share = team.imbalance / team.size / team.wall
    waiting = f"The mean thread of {team.size:.0f} waits for {share:.0%} of {team.wall / 1e9:.2f} s"
    if team.lasting_imbalance < team.imbalance / 2:
        return f"{waiting}, and the slowest changes from step to step."
    ratio = team.work.max() * team.size / team.work.sum()
    return f"{waiting}; the slowest has {ratio:.1f} times the mean work."


def find(case: Case) -> Iterator[Finding]:
    for loss in case.threads.losses(_of_process) if case.threads else ():
        line, team, advice = loss.details
        yield Finding(
            code="thread_imbalance",
            seconds=loss.seconds,
            cause=line if line.function else None,
            ranks=loss.ranks,
            message="The threads get unequal work here, and wait for the slowest.",
            evidence=_evidence(team),
            advice=advice,
        )
