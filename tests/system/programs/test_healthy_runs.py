"""LAMMPS and HPCC, as Debian builds them, get no false finding."""

from pathlib import Path

import pytest
from support import MPIRUN, ROOT, retries
from support.machine import cpu_seconds_of_others

pytestmark = pytest.mark.alone

COMMANDS = {
    "lammps": ["lmp", "-in", ROOT / "examples/melt.in", "-log", "none", "-var", "steps", 800],
    "hpcc": ["hpcc"],
}
# More than this, in seconds, may make one rank wait for the other.
MOST_STOLEN, MOST_FOR_OTHERS = 0.02, 0.05


@pytest.mark.parametrize("name", COMMANDS)
def test_a_healthy_run_has_no_finding(perf, name, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    settings = (ROOT / "benchmarks/inputs/hpccinf.txt").read_text()
    Path("hpccinf.txt").write_text(settings.replace("3000", "1500"))
    for _ in range(retries.MOST_RUNS):
        before = cpu_seconds_of_others()
        recording = perf.run(*MPIRUN, *COMMANDS[name], rate=None)
        after = cpu_seconds_of_others()
        others = sum(after[pid] - before[pid] for pid in before.keys() & after.keys())
        findings = recording.summary["findings"]
        # Processes outside a container, and interrupts, show only in the finding itself.
        is_noisy = others > MOST_FOR_OTHERS or any(f["code"] == "outside_noise" for f in findings)
        if not findings or not (is_noisy or recording.stolen > MOST_STOLEN):
            break
        retries.log.append({"kind": "other processes" if is_noisy else "stolen time"})
    assert findings == []
