"""The rule `serial_section`: one thread computes while the others of its team idle."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding, is_python
from tausample.analysis.threads import constructs, serial
from tausample.analysis.threads.examination import Teams
from tausample.analysis.threads.stacks import function_of
from tausample.analysis.threads.team import LEAST_CORES, Team
from tausample.catalog import openmp
from tausample.profile.tree import Site

# A team that gets more than this share of its CPUs has only had wake-ups delayed.
_SHORTAGE = 0.75
_IN_OPENMP = "Share its work among the threads, as with `omp parallel for`, or make it cheaper."
_IN_POOL = "Hand its work to the pool's threads too, or make it cheaper."
_IN_PYTHON = (
    "Make it cheaper, as with whole-array operations, or share it out: among threads only if it "
    "releases the GIL, and otherwise among processes."
)
_IN_SINGLE = (
    "Share the work of this `omp single` among the threads, or add `nowait` if none needs it."
)


class _Section(NamedTuple):
    line: Site
    time: float
    size: float
    cores: float
    advice: str


def _usable_cores(team: Team) -> float:
    """A quota or a stranger's process shows only in how long the team's threads were preempted."""
    seen = team.size * team.running / max(team.running + team.preempted, 1)
    return seen if seen < _SHORTAGE * team.cores else team.cores


def _outside_teams(teams: Teams, least_gain: float) -> Iterator[tuple[Hashable, float, _Section]]:
    if teams.of_regions:
        team = max(teams.of_regions, key=lambda each: (round(each.size), each.running))
        code, advice = serial.beside_regions(teams.process, teams.pool), _IN_OPENMP
    elif teams.pool:
        team, code, advice = (
            teams.pool.team,
            serial.beside_pool(teams.process, teams.pool),
            _IN_POOL,
        )
    else:
        return
    if (cores := _usable_cores(team)) >= LEAST_CORES:
        saved = 1 - 1 / cores
        for line, time in serial.sections(code, least_gain / saved):
            yield function_of(line), time * saved, _Section(line, time, team.size, cores, advice)


def _in_singles(teams: Teams) -> Iterator[tuple[Hashable, float, _Section]]:
    process = teams.process
    for team in filter(lambda team: team.behind_single, teams.of_regions):
        is_meant = process.constructs.kind == openmp.SINGLE
        times = process.by_node(is_meant & (process.constructs.region == team.region))
        for node, time in times.items():
            line = constructs.code_of(process.stacks.tree.sites[node])
            section = _Section(line, time, team.size, team.cores, _IN_SINGLE)
            yield line, team.single_gain * time / times.total(), section


def find(case: Case) -> Iterator[Finding]:
    least_gain = diagnosis.least_seconds(case.duration) * 1e9

    def of_process(teams: Teams) -> Iterator[tuple[Hashable, float, _Section]]:
        yield from _outside_teams(teams, least_gain)
        yield from _in_singles(teams)

    for loss in case.threads.losses(of_process) if case.threads else ():
        section = loss.details
        yield Finding(
            code="serial_section",
            seconds=loss.seconds,
            cause=section.line,
            ranks=loss.ranks,
            message="One thread runs this code while the others idle.",
            evidence=f"It takes {section.time / 1e9:.2f} s, beside a team of {section.size:.0f} "
            f"threads that can use {round(section.cores, 1):g} CPUs.",
            advice=_IN_PYTHON if is_python(section.line) else section.advice,
        )
