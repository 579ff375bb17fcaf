"""The loops view and the listing of instructions, on real code with made-up samples."""

import re

import pytest
from support import RECORDINGS, built_code, line_of, tausample

from tausample.loaders.recording.loading import read_measurements
from tausample.views import loops, tabs
from tausample.views.request import Request

SOURCE = "loop_forms/obstacles.c"
WHOLE = built_code.SECONDS * 1e9


@pytest.fixture
def library(build, folder):
    return build(SOURCE, "-shared", "-fPIC", "-O2", "-fno-tree-vectorize")


def rows_of(recording):
    (section,) = loops.sections(Request(data=read_measurements(recording)))
    names = [f"{each.heading} {each.subheading}".strip() for each in section.columns]
    return {row.name.line: dict(zip(names, row.values, strict=True)) for row in section.rows}


def test_a_loops_own_time_leaves_out_its_inner_loops(library):
    recording = built_code.record(library, "rows", in_outer_loops=50, ranks=2)
    rows, line = rows_of(recording), line_of(SOURCE, "row < count")
    outer, inner = rows[line], rows[line + 1]
    assert outer["Inclusive msec"] == pytest.approx(WHOLE)
    assert inner["Own msec"] == inner["Inclusive msec"] > outer["Own msec"] > 0.1 * WHOLE
    assert outer["Own msec"] + inner["Own msec"] == pytest.approx(WHOLE)
    assert outer["%Scalar"] == 0 < inner["%Scalar"]
    flat = tausample("report", recording, "--loops").stdout
    own = re.search(rf"100.0 +([\d,]+) +10,000 .* loop at obstacles.c:{line} in rows", flat)
    assert own[1] == f"{outer['Own msec'] / 1e6:,.0f}"


@pytest.mark.parametrize(("module", "count"), [("/u/app", 2), ("/lib/ld-linux-x86-64.so.2", 1)])
def test_a_librarys_outer_loops_are_left_out(library, module, count):
    recording = built_code.record(library, "rows", module=module)
    options = "report", recording, "--view", "loops"
    assert tausample(*options).stdout.count("loop at") == count
    assert tausample(*options, "--min-percent", 0).stdout.count("loop at") == 2


def test_the_mix_of_a_triad(build, library):
    """Each turn has two loads, a store, a product, a sum, a step, a comparison and a branch."""
    (row,) = rows_of(built_code.record(library, "triad")).values()
    shares = [row[f"%{name}"] for name in ("Scalar", "Vector", "Memory", "Other")]
    assert shares == pytest.approx([2 / 8, 0, 3 / 8, 3 / 8]) and row["Vector bits"] is None
    wide = build(SOURCE, "-shared", "-fPIC", "-O3", "-mavx2")
    (row,) = rows_of(built_code.record(wide, "triad")).values()
    assert (row["%Scalar"], row["%Vector"], row["Vector bits"]) == (0, pytest.approx(2 / 8), 256)


def test_the_page_has_a_tab(library):
    data = read_measurements(built_code.record(library, "triad"))
    assert "loops" in [tab.name for tab in tabs.tabs_of(data)]


def test_the_source_view_lists_instructions_without_the_binary(library):
    recording = built_code.record(library, "triad", module="/nowhere/app")
    text = tausample("report", recording, "--view", "source", "--instructions").stdout
    line = line_of(SOURCE, "b[i] + 0.5 * c[i]")
    assert f"Instructions of the loop at obstacles.c:{line - 1}: 10,000 ms" in text
    assert re.search(rf"14.3 +1,429 +0x\w+ +{line}  mulsd xmm", text)
    assert "mulsd" not in tausample("report", recording, "--view", "source").stdout
    assert "goes with" in tausample("report", recording, "--instructions", status=2).stderr


def test_an_earlier_recording_says_that_it_has_no_instructions():
    options = ("--view", "source", "--instructions")
    text = tausample("report", RECORDINGS / "version1/openmp", *options).stdout
    assert "holds no instructions" in text
