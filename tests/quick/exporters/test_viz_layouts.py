"""Reading BEGIN_VIZ layouts. test_view.py checks the coordinates that they give."""

from pathlib import Path

import pytest
from support import ROOT, tausample

from tausample.errors import TausampleError
from tausample.exporters.viewer import layouts
from tausample.sampler.settings.text_files import read_text

EXAMPLE = ROOT / "examples/layouts.viz"


def parsed(*lines):
    return layouts.parse(["BEGIN_VIZ=test", *lines, "END_VIZ"], "my.viz")


def test_names_ignore_case_and_the_last_expression_takes_the_first_place():
    (layout,) = parsed(
        "A=1", "# x=9", "a remark", "X = a", "y=MAXrank", "z=metadata(CPU MHz)", "a=2"
    )
    assert layout.assignments == [
        ("a", [("number", 2)]),
        ("x", [("variable", "a")]),
        ("y", [("variable", "maxrank")]),
        ("z", [("metadata", "CPU MHz")]),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x=1+", "found the end of the line"),
        ("x=(1", "expected ')'"),
        ("x=2 rank", "expected an operator, but found 'rank'"),
        ("x=rnak", "Did you mean rank?"),
        ("x=pi", "Did you mean pi()?"),
        ("x=y", "'y' has no value yet"),
        ("x=mod(1)", "for mod() is 2, not 1"),
        ("x=log(1,2,3)", "is 1 or 2, not 3"),
        ("x=1e999", "too large"),
        ("x[0]=1", "cannot be a variable"),
        ("x=alert(1)", "no function 'alert'"),
        ("x=constructor.constructor('alert(1)')()", "no function"),
        ("x=__import__('os')", "no function"),
        ("x=1;y=2", "found ';'"),
        ("x=" + "(" * 51 + "1" + ")" * 51, "nested more than 50 deep"),
        ("x=" + "-" * 2000 + "1", "nested more than 50 deep"),
        ("x=" + "1+" * 2000 + "1", "over 4,000 characters"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(TausampleError, match=r"^my\.viz:3: ") as error:
        parsed("z=0", line, "y=0")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "my.viz holds no layout"),
        ("\nBEGIN_VIZ=a\nx=1\ny=1\nz=1", "my.viz:2: this layout has no END_VIZ"),
        ("BEGIN_VIZ=a\nBEGIN_VIZ=b\nEND_VIZ", "my.viz:1: this layout has no END_VIZ"),
        ("x=1\nEND_VIZ", "my.viz:2: END_VIZ has no BEGIN_VIZ"),
        ("BEGIN_VIZ=a\nx=1\ny=1\nEND_VIZ", "my.viz:1: this layout does not set z"),
        ("BEGIN_VIZ=a\nx0=1\ny0=1\nz0=1\nx1=1\nEND_VIZ", "does not set y1"),
        ("BEGIN_VIZ=a\n" + "x=1+1+1\n" * 1001 + "END_VIZ", "my.viz:1002: this layout has over"),
        ("BEGIN_VIZ=a\n" + "".join(f"x{n}=1\n" for n in range(65)) + "END_VIZ", "over 64 points"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_layout_is_named(text, message):
    with pytest.raises(TausampleError) as error:
        layouts.parse(text.split("\n"), "my.viz")
    assert message in str(error.value)


def test_a_file_from_windows_reads_like_a_clean_one(folder):
    text = EXAMPLE.read_text()
    Path("saved").write_bytes(text.rstrip().replace("\n", " \r\n").encode("utf-8-sig"))
    found = layouts.parse(read_text(Path("saved"), "layout file").split("\n"), "saved")
    assert found == layouts.parse(text.split("\n"), "clean") and len(found) == 3


def test_the_command_refuses_a_bad_layout_before_it_loads_anything(folder):
    Path("my.viz").write_text("BEGIN_VIZ=a\nx=sqr(rank)\nEND_VIZ\n")
    result = tausample("view", "no-recording", "--layout", "my.viz", status=2)
    assert "my.viz:2: there is no function 'sqr'" in result.stderr
