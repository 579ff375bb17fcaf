"""The page's tabs that show the tables of `report`, in a browser."""

import shutil
from pathlib import Path

import pytest
from support import RECORDINGS, tausample
from support.browser import number

MARKUP = """<img src=x onerror="document.title='owned'"><b>&amp;"""
# Each row of each table, as its figures and then its name.
ROWS = """tables => tables.flatMap(table => [...table.tBodies[0].rows].map(row => [
    ...[...row.cells].slice(1).map(cell => cell.textContent),
    row.querySelector("span").textContent,
].join(" ")))"""


def page_of(recording):
    tausample("view", recording, "-o", "page.html")
    return "page.html"


def stored(name):
    return shutil.copytree(RECORDINGS / "version1" / name, name)


def table_rows(report):
    """Returns the words of each row in a report's tables, which follow a rule."""
    tables = (part.partition("---\n")[2] for part in report.split("\n\n"))
    lines = (line.split() for table in tables for line in table.splitlines())
    return [words for words in lines if words[0][0] in "-0123456789"]


@pytest.mark.parametrize(
    ("name", "views"),
    [("io", ["loops", "kernel", "io", "memory"]), ("mpi", ["loops", "kernel", "mpi"])],
)
def test_the_tabs_have_the_rows_of_the_report(show, folder, name, views):
    recording = stored(name)
    tab = show(page_of(recording), "source")
    for view in views:
        tab.press("]")
        assert tab.page.url.endswith(f"#{view}")
        while tab.page.get_by_role("button", name="Show more").count():
            tab.click("Show more")
        shown = [row.split() for row in tab.page.locator("main table").evaluate_all(ROWS)]
        report = tausample("report", recording, "--view", view, "--limit", 0).stdout
        assert shown and shown == table_rows(report)
    # There is no tab for what was not recorded.
    assert tab.page.get_by_role("tab").count() == 11 + len(views)


def test_a_column_sorts_by_value_though_its_heading_repeats(show, folder):
    tab = show(page_of(stored("io")), "io")
    card = tab.page.locator("section[aria-label^='I/O by file']")
    calls_that_read = card.get_by_role("button", name="Calls").first
    for expected in ([772, 768, 3, 1], [1, 3, 768, 772]):
        tab.click_on(calls_that_read)
        cells = card.locator("tbody td:nth-child(3)").all_text_contents()
        assert list(map(number, cells)) == expected


def test_a_tab_says_that_it_does_not_follow_a_range_of_time(show, folder):
    tab = show(page_of(stored("mpi")), "mpi")
    whole = tab.table("Calls")
    assert not tab.page.locator(".notice").count()
    tab.press("6")
    tab.enter("From", float(tab.control("To").input_value()) / 2)
    tab.open("MPI")
    assert "do not follow the chosen ranks or range of time" in tab.text("main .notice")
    assert tab.table("Calls") == whole


def test_the_names_of_files_and_programs_stay_text(has_bpf, show, folder):
    program = shutil.copy(shutil.which("dd"), folder / f"app {MARKUP}")
    file = f"{MARKUP}\x1b[31m"
    copying = [program, "if=/dev/zero", f"of={file}", "bs=1000", "count=7"]
    tausample("run", "-o", "run", "--io", "--memory", "--", *copying)
    assert Path(file).stat().st_size == 7000

    tab = show(page_of("run"), "io")
    (row,) = (row for row in tab.table("I/O by file") if MARKUP in row["File"])
    assert row["Bytes Written"] == "7,000"
    assert not tab.page.locator("body img, body b").count()
    tab.press("]")
    assert tab.table("Peak of the heap")[0]["Process"].startswith(f"app {MARKUP}")
    assert f"Held at the peak of app {MARKUP}" in tab.text()
    assert not tab.page.locator("body img, body b").count()

    report = tausample("report", "run", "--view", "io").stdout
    assert row["File"] in report and "\x1b" not in report
