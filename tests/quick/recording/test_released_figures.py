"""Version 1 recordings give the figures that release 0.1.0, which made them, gave.

Unlike the golden files, recordings/version1/figures.json and recordings/info.json are never
updated.
"""

import json
import re
from collections import Counter

import pytest
from support import RECORDINGS, Recording
from support.key_figures import key_figures

FOLDER = RECORDINGS / "version1"
RELEASED = json.loads((FOLDER / "figures.json").read_text())
# That release counted a period of the perf backend's estimated kernel time as a sample.
del RELEASED["perf"]["samples"]["0 | [kernel]"]

RELEASED_INFO = json.loads((RECORDINGS / "info.json").read_text())
# The only values of `info --json` that differ from that release's, whose own were wrong.
MENDED_INFO = {
    # It estimated 0.2 ms from the calls, while 15 samples show this much in `[probe overhead]`.
    "1": {"probe_seconds": 0.051194535},
    # It left out the two samples of idle threads, which its reports counted.
    "version1/mpi": {"waits.running_seconds": 1.0636884},
    # It counted the time of OpenMP's workers between regions, which its reports left out.
    "version1/openmp": {"waits.blocked_seconds": 2.092032664, "waits.preempted_seconds": 1.5360301},
}


def as_named_today(released):
    """Two names have been mended since, without a change to any value.

    An implicit task is named after its region, and the stored programs have theirs in `main`. An
    event of the heap has a total over its lines, under its plain name.
    """
    figures = Counter()
    for key, amount in released.items():
        figures[key.replace("OpenMP_Implicit_Task", "OpenMP_Implicit_Task main")] += amount
        if at_line := re.fullmatch(r"(.*Heap.*) <file=.*, line=\d+>", key):
            figures[at_line[1]] += amount
    return dict(figures)


@pytest.mark.parametrize("name", RELEASED)
def test_the_tables_have_the_released_figures(name):
    for topic, figures in key_figures(FOLDER / name).items():
        assert figures == pytest.approx(as_named_today(RELEASED[name][topic]), rel=1e-9), topic


def by_dotted_key(value, key=""):
    """Yields the leaves of a JSON value, with keys such as "waits.idle_threads"."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for name, part in value.items():
            yield from by_dotted_key(part, f"{key}.{name}" if key else name)
    else:
        yield key, value


@pytest.mark.parametrize("name", RELEASED_INFO)
def test_info_has_every_released_key_and_figure(name):
    expected = dict(by_dotted_key(RELEASED_INFO[name])) | MENDED_INFO.get(name, {})
    found = dict(by_dotted_key(Recording(RECORDINGS / name).info))
    assert {key: found[key] for key in expected} == expected
