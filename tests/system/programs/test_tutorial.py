"""The guide's tutorial, whose commands are run by an ordinary user."""

import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, Recording, retries, stolen_seconds

pytestmark = pytest.mark.alone
TUTORIAL = (ROOT / "docs/guide/tutorial.md").read_text()
# The test asserts no speed, so it needs no verdict that is beyond the noise.
REPEATS, FEWER_REPEATS = "for i in 2 3 4 5;", "for i in 2;"
MOST_STOLEN = 0.05  # seconds


def blocks_of_commands():
    """Commands are indented, and what they print is fenced."""
    prose = re.sub(r"```.*?```", "", TUTORIAL, flags=re.DOTALL)
    return re.findall(r"(?m)(?:^    .*\n)+", prose)


def follow(prefix, folder):
    """Returns all that the commands print."""
    folder.mkdir()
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


def check(printed, before, after):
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
    for attempt in range(1, retries.MOST_RUNS + 1):
        folder, stolen_before = Path(f"attempt{attempt}").resolve(), stolen_seconds()
        printed = follow(perf.prefix, folder)
        stolen = stolen_seconds() - stolen_before
        before, after = (
            [Recording(path).summary for path in folder.glob(f"{name}-?")]
            for name in ("before", "after")
        )
        assert len(before) == len(after) == 2 and list(folder.glob("*.html"))
        try:
            return check(printed, before, after)
        except AssertionError:
            codes = {each["code"] for summary in before + after for each in summary["findings"]}
            is_disturbed = stolen > MOST_STOLEN or "outside_noise" in codes
            if not is_disturbed or attempt == retries.MOST_RUNS:
                raise
            retries.log.append({"kind": "stolen time" if stolen > MOST_STOLEN else "outside noise"})
