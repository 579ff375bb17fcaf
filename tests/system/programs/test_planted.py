"""Each planted problem is its run's first finding, and the cured program has none.

The cases are declared in benchmarks/planted/cases.
"""

import json
from pathlib import Path

import pytest
from support import retries, tausample

from benchmarks.planted.case import all_cases

pytestmark = pytest.mark.alone

CASES = all_cases()
RUNS = [(name, backend) for name, case in CASES.items() for backend in case.backends]


class Run:
    """One recording of a setup, its summary, and what else the machine did meanwhile."""

    def __init__(self, profiler, setup, options):
        folder = Path("built").resolve()
        command = setup.build(folder)
        # The noise maker begins and ends within these, so its time is left out.
        with (
            retries.Surroundings() as self._surroundings,
            setup.noise_running(folder, profiler.prefix),
        ):
            prefix = [*profiler.prefix, *(setup.prefix if setup.environment else ())]
            self.recording = profiler.run(*command, options=options, rate=None, prefix=prefix)
        self.summary = json.loads(tausample("report", self.recording.path, "--json").stdout)
        self.findings = self.summary["findings"]
        self.is_noise_planted = setup.noise is not None

    def disturbance(self):
        """What the machine did to this run, if anything."""
        if cause := self._surroundings.disturbance([] if self.is_noise_planted else self.findings):
            return cause
        return "lost samples" if self.recording.info["samples"]["lost"] else None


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

    retries.judge(lambda: Run(profiler, case.problem, case.options), check)


@pytest.mark.parametrize(("name", "backend"), RUNS)
def test_the_cured_program_has_no_finding(name, backend, request):
    case, profiler = CASES[name], request.getfixturevalue(backend)

    def check(run):
        assert run.findings == []

    retries.judge(lambda: Run(profiler, case.cured, case.options), check)
