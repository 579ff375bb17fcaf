"""The findings on Python programs: in stored recordings, and in built profiles."""

import json
import re

import pytest
from support import RECORDINGS, tausample
from support.stack_profiles import frame
from support.thread_profiles import ThreadProfile

from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.case import Case
from tausample.catalog.groups import Group

LINES = ["", *(RECORDINGS / "sources/uneven.py").read_text().splitlines()]
BLAS = frame("dgemm_", "/env/lib/python3.12/site-packages/numpy.libs/libscipy_openblas.so")


def python(function, line, file="/home/ann/app.py"):
    return frame(function, file, file, line, Group.PYTHON)


@pytest.mark.parametrize("name", ["python-bpf", "python-perf"])
def test_the_imbalance_is_blamed_on_the_loop_and_the_marked_lines_are_named(name):
    """By the script's own clock, rank 1 runs the loop for 0.6 s longer."""
    recording = RECORDINGS / "python" / name
    (finding,) = json.loads(tausample("report", recording, "--json").stdout)["findings"]
    assert (finding["code"], finding["function"]) == ("load_imbalance", "count_collisions")
    assert LINES[finding["line"]].endswith("# loop") and finding["ranks"] == [1]
    assert finding["seconds"] == pytest.approx(0.3, rel=0.25)
    text = tausample("report", recording).stdout
    assert len(text.splitlines()) <= 40 and re.search(r" imports .* s numpy \(", text)
    for mark in ("# loop", "# lapack", "# sort"):
        marked = (number for number, line in enumerate(LINES) if line.endswith(mark))
        assert any(f"(uneven.py:{number})" in text for number in marked)


def unequal_threads(executable, *callees):
    """Two threads work 1 s and 3 s, after the main thread has imported for 2 s."""
    profile, body = ThreadProfile(executable), python("<module>", 9)
    importing = python("_find_and_load", 1360, "<frozen importlib._bootstrap>")
    profile.thread(5).sampled(2, python("<module>", 1), importing).waited("futex", 3, body)
    for seconds in (1, 3):
        profile.thread(seconds, start=2, end=2 + seconds).sampled(
            seconds, python("work", 5), *callees
        )
    found = diagnosis.findings(Case(profile.measurements()))
    return [(each.code, each.cause.function) for each in found]


def test_pythons_threads_are_a_team_only_if_they_can_run_at_once():
    imbalance = [("thread_imbalance", "work")]
    assert unequal_threads("/env/bin/python3.12", BLAS) == imbalance
    assert unequal_threads("/env/bin/python3.14t") == imbalance
    assert unequal_threads("/env/bin/python3.12") == []
