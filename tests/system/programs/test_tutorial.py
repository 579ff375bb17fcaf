"""The guide's tutorial, whose commands are run by an ordinary user."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import ROOT, Recording, retries

pytestmark = pytest.mark.alone
TUTORIAL = (ROOT / "docs/guide/tutorial.md").read_text()
# The test asserts no speed, so it needs no verdict that is beyond the noise.
REPEATS, FEWER_REPEATS = "for i in 2 3 4 5;", "for i in 2;"


def blocks_of_commands():
    """Commands are indented, and what they print is fenced."""
    prose = re.sub(r"```.*?```", "", TUTORIAL, flags=re.DOTALL)
    return re.findall(r"(?m)(?:^    .*\n)+", prose)


def follow(prefix, folder):
    """Returns all that the commands print."""
    folder.chmod(0o777)
    (folder / "examples").symlink_to(ROOT / "examples")
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    # On a machine whose two CPUs are one core, Open MPI sees only one slot.
    env["OMPI_MCA_rmaps_base_oversubscribe"] = "1"
    command = f'tausample() {{ "{sys.executable}" -m tausample "$@"; }}\n'
    script = command + "".join(blocks_of_commands())
    assert REPEATS in script
    script = script.replace(REPEATS, FEWER_REPEATS)
    run = subprocess.run(
        [*map(str, prefix), "sh", "-ec", script],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and "internal error" not in run.stderr, run.stderr
    return run.stdout + run.stderr


class Run:
    """What the commands print, and the summaries of the recordings before and after the cure."""

    def __init__(self, prefix):
        folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
        with retries.Surroundings() as self._surroundings:
            self.printed = follow(prefix, folder)
        self.before, self.after = (
            [Recording(path).summary for path in folder.glob(f"{name}-?")]
            for name in ("before", "after")
        )
        assert len(self.before) == len(self.after) == 2 and list(folder.glob("*.html"))

    def disturbance(self):
        findings = [each for summary in self.before + self.after for each in summary["findings"]]
        return self._surroundings.disturbance(findings)


def check(run):
    printed, before, after = run.printed, run.before, run.after
    blamed = [
        (each["code"], each["function"], each["ranks"])
        for summary in before
        for each in summary["findings"][:1]
    ]
    # Which lines of a vectorised loop get its samples depends on the processor.
    assert any(("load_imbalance", name, [1]) in blamed for name in ("relax", "neighbours"))
    assert re.search(r"Load imbalance in \w+ \(heat.c:\d+\), on rank 1", printed)
    assert "to[row][column] = " in printed and "Waiting by call site" in printed
    assert "elapsed time" in printed

    def balance(summaries):
        return statistics.mean(each["efficiency"]["load_balance"] for each in summaries)

    # Rank 1 had three times the work of rank 0, and now has the same.
    assert balance(after) > balance(before)


def test_the_tutorial_finds_the_imbalance_and_mends_it(perf):
    retries.judge(lambda: Run(perf.prefix), check)
