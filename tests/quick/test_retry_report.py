"""The test suite's own report of repeated runs, on a small suite with made-up recordings."""

import subprocess
import sys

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


@pytest.mark.parametrize(
    ("repeats", "tolerated", "workers", "status"), [(2, 20, 0, 0), (3, 0, 1, 1), (0, 21, 0, 1)]
)
def test_repeats_are_reported_and_fail_past_the_budget(
    tmp_path, repeats, tolerated, workers, status
):
    (tmp_path / "test_it.py").write_text(SUITE.format(repeats=repeats, tolerated=tolerated))
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["support.retry_report"]')
    command = [sys.executable, "-m", "pytest", f"-n{workers}", "-o", f"pythonpath='{ROOT}/tests'"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "10 passed" in result.stdout and result.returncode == status, result.stdout
    assert "test_it[9]: 1 repeated for stolen time" in result.stdout
    assert f"repeated for lost samples: {10 * repeats}," in result.stdout
    assert f"10 other perf recordings: {tolerated}.0%" in result.stdout


def test_a_run_that_always_loses_samples_fails_its_test():
    class Lossy:
        info = {"backend": "perf", "samples": {"lost": 1}, "counters": {}}  # noqa: RUF012

    with pytest.raises(pytest.fail.Exception, match="in each of 10 runs"):
        retries.undisturbed(Lossy)
    assert len(retries.log) == 10
    retries.log.clear()  # they are not for this suite's own report
