"""The two renderers of sections, and the list of views."""

import math
import unicodedata

import pytest
from support import tausample

from tausample.exporters import units
from tausample.exporters.sections import Amount, Column, Expendable, Row, Section
from tausample.exporters.text.sections import lines
from tausample.exporters.viewer.links import Links
from tausample.exporters.viewer.sections import Tab, described
from tausample.views import VIEWS

COLUMNS = [Column("msec", units.MILLISECONDS), Column("Bytes", units.BYTES)]


def in_page(section):
    return described([Tab("name", "Title", [section])], Links([]))[0]["sections"]


def cells_wide(text):
    return sum(2 if unicodedata.east_asian_width(each) == "W" else 1 for each in text)


def test_both_renderers_write_the_same_figures():
    rows = [Row([2.5e6, 1234567], "a"), Row([math.nan, None], "b"), Row([0, 0], "c")]
    title = ["Of ", Amount(0.25, units.PERCENT)]
    section = Section(title=title, columns=COLUMNS, rows=rows).limited(2)
    _, heading, _, _, first, second, more = lines([section], None)
    (page,) = in_page(section)
    assert heading == page["title"] == "Of 25.0%"
    assert [first.split(), second.split()] == [["2.5", "1,234,567", "a"], ["-", "-", "b"]]
    assert [row["cells"] for row in page["rows"]] == [["2.5", "1,234,567"], ["-", "-"]]
    assert [row["values"] for row in page["rows"]] == [[2.5e6, 1234567], [None, None]]
    assert "1 more" in more and page["rowsLeftOut"] == 1


def test_a_table_with_no_rows_is_left_out():
    section = Section(title="Nothing", columns=COLUMNS)
    assert not list(lines([section], None)) and not in_page(section)


def test_no_part_of_a_section_lets_control_characters_through():
    text = "a\x1b[2J\nb\udcff"
    section = Section(
        title=[text],
        columns=[Column(text, units.WORD, text)],
        name_heading=text,
        rows=[Row([text], text, details=[text])],
        notes=[text],
    )
    (page,) = in_page(section)
    (row,) = page["rows"]
    shown = [page["title"], page["nameHeading"], *page["headings"], *page["notes"]]
    shown += [row["name"], *row["cells"], *row["details"], *lines([section], None)]
    assert all(map(str.isprintable, shown))


@pytest.mark.parametrize("keeps_ends", [False, True])
@pytest.mark.parametrize("width", [40, 41])
def test_wide_characters_fit_a_narrow_terminal(width, keeps_ends):
    section = Section(
        columns=COLUMNS,
        rows=[Row([1e6, 5], "start" + "計算" * 30 + "end")],
        expendable=[Expendable("msec", 32)],
        keeps_ends_of_names=keeps_ends,
    )
    _, heading, _, row = lines([section], width)
    assert heading.split() == ["Bytes", "Name"]
    assert width - 1 <= cells_wide(row) <= width
    assert (row.endswith("end"), "start" in row) == (keeps_ends, not keeps_ends)


def test_the_help_of_report_lists_every_view():
    words = " ".join(tausample("report", "--help").stdout.split())
    for view in VIEWS:
        assert (f"[{view.name}]" if view.is_style else f"{view.name} {view.purpose}") in words
