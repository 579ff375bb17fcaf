"""TAU's Python modules, `pytau` and `tau`, in an interpreter that has no tausample installed."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import PROGRAMS, tausample

PYTHON = "/usr/bin/python3"
CALLS = PROGRAMS / "tau_python_calls.py"
# Prints what a program can see of its imports, and what a child would inherit.
SURROUNDINGS = """
import os, sys
print(sys.path, sorted(sys.modules), sorted(sys.path_importer_cache), os.environ.get("PYTHONPATH"))
print(getattr(sys.modules.get("sitecustomize"), "__file__", None))
"""


def unprofiled(*command, **variables):
    return subprocess.check_output(command, text=True, env=os.environ | variables)


def test_the_calls_give_timers_events_and_metadata(profiler):
    # A job's own PYTHONPATH does not hide the modules.
    recording = profiler.run("env", "PYTHONPATH=/nowhere", PYTHON, CALLS)
    by_hand = {
        ("set-up",): 1,
        ("set-up", "read int (char *)"): 3,
        ("other",): 1,
        ("other", "read int (char *)"): 1,
        ("switched",): 2,
        ("spinning",): 1,
        ("spinning", "spinning"): 1,
    }
    automatic = {
        ("main()",): 1,
        ("main()", "main"): 1,
        ("main()", "main", "by hand"): 1,
        ("main()", "main", "by hand", "leaf"): 4,
        ("main()", "main", "by hand", "leaf", "abs"): 4,
        ("main()", "main", "fails"): 1,
        ("main()", "main", "produce"): 3,
        ("main()", "main", "exit"): 1,
    }
    assert +recording.calls() == by_hand | automatic
    nodes, lines = recording.profile.nodes, CALLS.read_text().splitlines()
    (leaf,) = nodes.query("kind == 'timer' and function == 'leaf'").itertuples()
    assert leaf.file == str(CALLS) and lines[int(leaf.line) - 1].startswith("def leaf")
    (event,) = recording.profile.events.query("name == 'cells'").itertuples()
    assert (event.count, event.min, event.max) == (2, 3, 5.5)
    assert dict(recording.profile.metadata[["name", "value"]].values)["solver"] == "cg"
    assert recording.warning("which tausample lacks").count("pytau.dbPurge") == 1
    assert not [each for each in recording.info["warnings"] if "timer" in each.lower()]

    ledger = json.loads(recording.result.stdout)
    exclusive, inclusive, calls, child_calls, metrics = ledger["values"]
    assert (calls, child_calls, metrics) == ([1, 4, 2, 0], [3, 0, 1, 0], ["TIME"])
    assert {"set-up", "read int (char *)", "never started"} <= set(ledger["names"])
    # `spinning` was recursive, and still open. Its ticks are converted by readings of both clocks.
    assert 0.9 * ledger["inside"] < inclusive[2][0] < 1.1 * ledger["around"]
    assert exclusive[2][0] == pytest.approx(inclusive[2][0])
    assert 0 < exclusive[0][0] < inclusive[0][0]


def test_the_script_runs_unprofiled_with_the_folder_that_config_prints():
    folder = tausample("config", "--pythonpath").stdout.strip()
    ledger = json.loads(unprofiled(PYTHON, "-B", CALLS, PYTHONPATH=folder))
    assert ledger["values"][2] == [0, 0, 0, 0] and "set-up" in ledger["names"]


def test_a_program_sees_its_usual_path_and_its_own_modules_come_first(perf):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("")
    Path("late").mkdir()
    Path("late/tau.py").write_text("NUMBER = 6.28")
    own_tau = "import sys; sys.path.append('late'); import pytau, tau; print(tau.NUMBER)"
    long_path = ":".join(f"/nowhere/{number}" for number in range(600))
    Path("job.sh").write_text(f"""set -e
        env -u PYTHONPATH {PYTHON} -B -c "$1"
        PYTHONPATH= {PYTHON} -B -c "$1"
        PYTHONPATH={long_path}:own: {PYTHON} -B -c "$1"
        test -z "$2" || {PYTHON} -B -c "$2"
    """)
    profiled = perf.run("sh", "job.sh", SURROUNDINGS, own_tau).result.stdout
    assert profiled == unprofiled("sh", "job.sh", SURROUNDINGS) + "6.28\n"
    assert "own/sitecustomize.py" in profiled


def test_modules_and_scripts_run_as_main_with_a_timer_for_each_function(perf):
    Path("solver.py").write_text("def solve(): pass\nif __name__ == '__main__': solve()\n")
    twice = "import tau; tau.runmodule('solver'); tau.exitAllThreads(); tau.runmodule('solver')"
    job = f'{PYTHON} -Bm tau solver.py && {PYTHON} -Bc "{twice}"'
    calls = perf.run("sh", "-c", job).calls()
    assert sum(count for path, count in calls.items() if path[-2:] == ("<module>", "solve")) == 2
