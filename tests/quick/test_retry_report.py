"""The test suite's own report of repeated runs, on a small suite with made-up recordings."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import ROOT, retries

SUITE = """
from types import SimpleNamespace
import pytest
from support import retries, undisturbed

def run(lost=0, stolen=0):
    info = {{"backend": "perf", "samples": {{"lost": lost, "taken": 100 - lost}}, "counters": {{}}}}
    return SimpleNamespace(info=info, stolen=stolen)

@pytest.mark.parametrize("number", range(10))
def test_it(number):
    runs = [run(lost=5)] * {repeats} + [run(stolen=1), run()]
    assert undisturbed(iter(runs).__next__, most_stolen=0.1) is runs[-1]
    retries.tolerate_losses(run(lost={tolerated}))
"""


def run_suite(tmp_path, text, workers):
    (tmp_path / "test_it.py").write_text(text)
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["support.retry_report"]')
    command = [sys.executable, "-m", "pytest", f"-n{workers}", "-o", f"pythonpath='{ROOT}/tests'"]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("repeats", "tolerated", "workers", "status"), [(2, 20, 0, 0), (3, 0, 1, 1), (0, 21, 0, 1)]
)
def test_repeats_are_reported_and_fail_past_the_budget(
    tmp_path, repeats, tolerated, workers, status
):
    result = run_suite(tmp_path, SUITE.format(repeats=repeats, tolerated=tolerated), workers)
    assert "10 passed" in result.stdout and result.returncode == status, result.stdout
    assert "test_it[9]: 1 repeated for stolen time" in result.stdout
    assert f"repeated for lost samples: {10 * repeats}," in result.stdout
    assert f"10 other perf recordings: {tolerated}.0%" in result.stdout


@pytest.mark.parametrize(("count", "status"), [(3, 0), (4, 1)])
def test_tolerated_warnings_are_reported_and_fail_past_the_budget(tmp_path, count, status):
    test = f"def test_it():\n    for n in range({count}): retries.tolerate_warning(f'code{{n}}')"
    result = run_suite(tmp_path, f"from support import retries\n{test}", workers=0)
    assert "1 passed" in result.stdout and result.returncode == status, result.stdout
    assert "test_it: went on with the warning code2" in result.stdout


@pytest.mark.parametrize(("causes", "runs"), [([None], 1), (["stolen time", None], 2)])
def test_a_wrong_verdict_stands_once_a_run_is_undisturbed(causes, runs):
    judged = []

    def check(run):
        judged.append(run)
        raise AssertionError

    with pytest.raises(AssertionError):
        retries.judge(lambda: SimpleNamespace(disturbance=lambda: causes.pop(0)), check)
    assert len(judged) == runs and len(retries.log) == runs - 1
    retries.log.clear()


def test_a_run_that_always_loses_samples_fails_its_test():
    class Lossy:
        info = {"backend": "perf", "samples": {"lost": 1}, "counters": {}}  # noqa: RUF012

    with pytest.raises(pytest.fail.Exception, match="in each of 10 runs"):
        retries.undisturbed(Lossy)
    assert len(retries.log) == 10
    retries.log.clear()  # they are not for this suite's own report
