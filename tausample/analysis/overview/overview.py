"""Gathers all that the summary says of a run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tausample.analysis import headline, trust
from tausample.analysis.efficiency import Efficiency
from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding
from tausample.analysis.overview import hot_functions, python_time, time_split
from tausample.analysis.overview.hot_functions import HotFunction
from tausample.analysis.overview.python_time import PythonTime
from tausample.analysis.overview.time_split import TimeSplit
from tausample.analysis.rules import figures
from tausample.analysis.rules.figures import Figures
from tausample.analysis.rules.trust import CROWDED, Check
from tausample.analysis.waiting.call_sites import MeanWaiting
from tausample.catalog import caveats
from tausample.profile.measurements import Measurements
from tausample.text.printable import printable

RULE_FAILED = "rule_failed"  # the code of a check
_MOST_IN_CALLEE = 2 / 3  # of the time of code with no name, for its callee to stand for it
# By the code of a finding: the checks and notes that say nothing beyond its evidence.
COVERED_BY = {"oversubscription": (CROWDED, caveats.SHARED_CORES.code), "outside_noise": (CROWDED,)}


@dataclass(frozen=True, kw_only=True)
class Overview:
    """The summary's figures. Times are seconds, for the mean rank."""

    figures: Figures
    selected_seconds: float  # the span of time that the rest is about
    rank_count: int
    time: TimeSplit
    python: PythonTime | None  # None if no selected stack has a Python frame
    efficiency: Efficiency | None
    waiting: MeanWaiting | None  # for other ranks; None if no blocking call of MPI was timed
    findings: list[Finding]  # the largest first
    hot_functions: list[HotFunction]  # the hottest first
    sampled_on: str | None  # the counter that drove the sampling, if it was not the clock
    doubts: list[Check]  # the reasons not to trust it
    has_all_findings: bool  # no rule has broken down


def _failures(found: diagnosis.Diagnosis) -> Iterator[Check]:
    for code, error in found.failures.items():
        text = (
            f"The search for {code} ended in an internal error: {error!r}. "
            "TAUSAMPLE_DEBUG=1 shows where; please report it."
        )
        yield Check(RULE_FAILED, is_good=False, text=printable(text))


def checks_covered_by(findings: list[Finding]) -> set[str]:
    """Returns the codes of the checks and notes that would only repeat one of these findings."""
    return {code for finding in findings for code in COVERED_BY.get(finding.code, ())}


def _with_neighbours(finding: Finding, case: Case, hottest: list[HotFunction]) -> Finding:
    """Adds the names by which a cause that has none can be recognised."""
    if not finding.cause or finding.cause.function:
        return finding
    callees = (
        hot.callee
        for hot in hottest
        if hot.site == finding.cause and hot.callee_share >= _MOST_IN_CALLEE
        if hot.callee not in (hot_functions.IN_FAULTS, hot_functions.IN_KERNEL)
    )
    return replace(finding, caller=case.named_caller(finding.cause), callee=next(callees, None))


def of_case(case: Case) -> Overview:
    """Returns the summary's figures."""
    functions = headline.sampled_functions(case.data)
    basic = figures.compute(case.thread_times, functions, duration=headline.duration(case.data))
    time, found = time_split.of_case(case, basic.wall_time), diagnosis.diagnose(case)
    doubts, covered = trust.doubts(case, basic), checks_covered_by(found.findings)
    hottest = hot_functions.of_case(case, time.total)
    return Overview(
        figures=basic,
        selected_seconds=case.duration,
        rank_count=case.rank_count,
        time=time,
        python=python_time.of_case(case, time),
        efficiency=case.efficiency,
        waiting=case.waiting.of_mean_rank(),
        findings=[_with_neighbours(each, case, hottest) for each in found.findings],
        hot_functions=hottest,
        sampled_on=case.data.sampled_on,
        doubts=[*_failures(found), *(each for each in doubts if each.code not in covered)],
        has_all_findings=not found.failures,
    )


def of_profile(data: Measurements) -> Overview:
    """Returns the summary's figures for what is selected. `data` must still have its idle time."""
    return of_case(Case(data))
