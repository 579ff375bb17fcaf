"""LAMMPS and HPCC, as Debian builds them, get no false finding."""

import json
from pathlib import Path

import pytest
from support import MPIRUN, ROOT, retries

pytestmark = pytest.mark.alone

COMMANDS = {
    "lammps": ["lmp", "-in", ROOT / "examples/melt.in", "-log", "none", "-var", "steps", 800],
    "hpcc": ["hpcc"],
}


class Run:
    def __init__(self, perf, command):
        with retries.Surroundings() as self._surroundings:
            recording = perf.run(*MPIRUN, *command, rate=None)
        self.summary = recording.summary
        self.findings = self.summary["findings"]

    def disturbance(self):
        return self._surroundings.disturbance(self.findings)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_healthy_run_has_no_finding(perf, name, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    settings = (ROOT / "benchmarks/inputs/hpccinf.txt").read_text()
    Path("hpccinf.txt").write_text(settings.replace("3000", "1500"))

    def check(run):
        assert run.findings == [], json.dumps(run.summary)

    retries.judge(lambda: Run(perf, COMMANDS[name]), check)
