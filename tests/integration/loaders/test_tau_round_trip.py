"""A real recording is the same after it is exported in TAU's formats and loaded again."""

import shutil
from collections import Counter

import pytest
from support import Recording, tausample
from support.tau_support import (
    events_of,
    keyed_rows,
    values_of,
)

import tausample as library

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("format_name", ["tau", "tau-merged"])
def test_a_recording_survives_export_and_load(hybrid, format_name):
    tausample("export", hybrid, "--format", format_name, "-o", "out")
    recorded, loaded = Recording(hybrid).profile, library.load("out")
    before, after = values_of(recorded), values_of(loaded)
    assert before.keys() == after.keys()
    rows = Counter(key for key, _ in keyed_rows(recorded))  # each is rounded to a microsecond
    for key, (calls, subcalls, exclusive, inclusive) in before.items():
        # A wait's time can reach its stack without its count, and no row is written with 0 calls.
        if not key[2] or not key[2][-1].startswith(("blocked ", "preempted ")):
            assert after[key][:2] == (calls, subcalls), key
        assert after[key][2] == pytest.approx(exclusive, abs=0.501 * rows[key]), key
        assert after[key][3] == pytest.approx(inclusive, abs=0.5 * len(before)), key
    assert events_of(loaded).to_numpy() == pytest.approx(events_of(recorded).to_numpy(), abs=1e-3)
    columns = ["rank", "process", "number", "host", "pid", "tid", "name", "executable"]
    assert loaded.threads[columns].values.tolist() == recorded.threads[columns].values.tolist()
    printed = (tausample("report", each, "--style", "pprof").stdout for each in (hybrid, "out"))
    assert len(set(printed)) == 1


def test_an_exported_selection_keeps_its_ranks(hybrid):
    tausample("export", hybrid, "--format", "tau", "-o", "out", "--ranks", 1)
    assert set(library.load("out").threads["rank"]) == {1}
    shutil.rmtree("out")
    tausample("export", hybrid, "--format", "tau", "-o", "out", "--launchers")
    assert set(library.load("out").select().threads["rank"]) == {0, 1}
