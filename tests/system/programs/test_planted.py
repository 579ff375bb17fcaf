"""Each planted problem is its run's first finding, and the cured program has none.

The cases are declared in benchmarks/planted/cases.
"""

import json
from pathlib import Path

import pytest
from support import retries, tausample
from support.machine import cpu_seconds_of_others

from benchmarks.planted.case import all_cases

pytestmark = pytest.mark.alone

CASES = all_cases()
RUNS = [(name, backend) for name, case in CASES.items() for backend in case.backends]
# More than this, in seconds, may change a verdict.
MOST_STOLEN, MOST_FOR_OTHERS = 0.02, 0.05


class Run:
    """One recording of a setup, its summary, and what else the machine did meanwhile."""

    def __init__(self, profiler, setup, options):
        folder = Path("built").resolve()
        command = setup.build(folder)
        # This is read while the noise maker does not run, so that its time is left out.
        before = cpu_seconds_of_others()
        with setup.noise_running(folder, profiler.prefix):
            prefix = [*profiler.prefix, *setup.prefix]
            self.recording = profiler.run(*command, options=options, rate=None, prefix=prefix)
        after = cpu_seconds_of_others()
        self.others = sum(after[pid] - before[pid] for pid in before.keys() & after.keys())
        self.summary = json.loads(tausample("report", self.recording.path, "--json").stdout)
        self.findings = self.summary["findings"]
        self.is_noise_planted = setup.noise is not None

    def disturbance(self):
        """What the machine did to this run, if anything."""
        if self.recording.stolen > MOST_STOLEN:
            return "stolen time"
        if self.others > MOST_FOR_OTHERS:
            return "other processes"
        # Processes outside a container, and interrupts, show only in the finding itself.
        if not self.is_noise_planted and any(f["code"] == "outside_noise" for f in self.findings):
            return "outside noise"
        if self.recording.info["samples"]["lost"]:
            return "lost samples"
        return None


def judge(record, check):
    """Applies `check` to a run, and repeats one that fails it if the machine disturbed that run."""
    for _ in range(retries.MOST_RUNS - 1):
        run = record()
        try:
            return check(run)
        except AssertionError:
            if not (cause := run.disturbance()):
                raise
            retries.log.append({"kind": cause})
    return check(record())


@pytest.mark.parametrize(("name", "backend"), RUNS)
def test_the_planted_problem_is_the_first_finding(name, backend, request):
    case, profiler = CASES[name], request.getfixturevalue(backend)

    def check(run):
        assert run.findings, run.summary
        first = run.findings[0]
        assert (first["code"], first["function"]) == (case.code, case.function), run.findings
        if case.function:
            assert Path(first["file"]).name == case.problem.source
        if case.line_mark:
            assert first["line"] in case.marked_lines()
        if case.ranks is not None:
            assert tuple(first["ranks"]) == case.ranks
        assert 0 < first["seconds"] <= run.summary["duration"]
        if case.check:
            case.check(run.summary, run.recording.result.stdout)

    judge(lambda: Run(profiler, case.problem, case.options), check)


@pytest.mark.parametrize(("name", "backend"), RUNS)
def test_the_cured_program_has_no_finding(name, backend, request):
    case, profiler = CASES[name], request.getfixturevalue(backend)

    def check(run):
        assert run.findings == []

    judge(lambda: Run(profiler, case.cured, case.options), check)
