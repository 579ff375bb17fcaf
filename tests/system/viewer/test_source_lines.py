"""How the page leads to a line of the program: by search, by the hot path, and from its tables."""

import json
import re

import pytest
from support import RECORDINGS, tausample
from support.browser import in_one_browser, number

from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.finding import Finding
from tausample.catalog.groups import Group
from tausample.exporters.viewer.page import page
from tausample.loaders.sources import read_measurements
from tausample.profile import selection
from tausample.profile.tree import UNWIND, Site

MARKUP = "<img src=x><b>&amp;"


def line_with(file, text):
    lines = (RECORDINGS / "sources" / file).read_text().splitlines()
    return f"{file}:{1 + next(at for at, line in enumerate(lines) if text in line)}"


BURNING, SENDING = line_with("ring.c", "BURN("), line_with("ring.c", "MPI_Send(")


def names(tab):
    return [row["Name"] for row in tab.table("Tree")]


@in_one_browser
def test_a_search_finds_what_the_page_prints(ring):
    tab = ring("tree?tree.direction=flat")
    tab.enter("Search", BURNING)
    assert names(tab) and all(name.endswith(f"assemble{BURNING}") for name in names(tab))
    tab.enter("Search", "ring.c:3")  # and not lines 31 to 37
    assert not names(tab)
    tab.enter("Search", "mca_btl_vader.so+0x4d50")
    assert "UNRESOLVED mca_btl_vader.so+0x4d50" in names(tab)
    tab.enter("Search", "sample")
    assert all("sample" in name for name in names(tab))
    tab.enter("Search", "[SAMPLE] assemble")
    assert len(names(tab)) == 1

    ring("flame")
    for query, box in (
        ("main", "main"),
        (BURNING, "assemble"),
        ("mca_btl_vader.so+0x4d50", "UNRESOLVED mca_btl_vader.so+0x4d50"),
    ):
        tab.type("Search", query)
        tab.press("Enter")
        assert tab.text("main h2").startswith(f"{box}: ")


def test_a_library_leads_to_the_line_that_called_it(ring):
    tab = ring("tree")
    tab.press("h")
    assert "clock_gettime" in next(row["Name"] for row in tab.table("Tree") if row["current"])
    assert tab.source_line() == line_with("burn.h", "clock_gettime(")
    tab.click("Flat")
    for query in ("mca_pml_ob1_send", "MPI_Send()"):
        tab.type("Search", query)
        tab.press("Enter")
        assert tab.source_line() == SENDING and "-g" not in tab.text(".source")


def test_without_source_text_the_line_is_still_named(show, stored_page):
    tab = show(stored_page("mpi", "--no-source"), "tree?tree.showsSource=yes")
    tab.press("h")
    assert tab.source_line() == line_with("burn.h", "clock_gettime(")
    assert "--no-source" in tab.text(".source") and "-g" not in tab.text(".source")


def test_only_files_with_text_are_listed(ring):
    tab = ring("source")
    listed = tab.control("Source file").locator("option").all_text_contents()
    assert sorted(path.rpartition("/")[2] for path in listed) == ["burn.h", "ring.c"]
    assert tab.page.evaluate("profile.files.length") > 10


def test_the_first_card_is_the_reports_summary(ring):
    tab = ring("summary")
    card = tab.page.locator("main > *").first
    shown = " ".join(card.inner_text().split())
    report = tausample("report", RECORDINGS / "version1/mpi").stdout
    summary = json.loads(tausample("report", RECORDINGS / "version1/mpi", "--json").stdout)
    assert all(finding["advice"] in shown for finding in summary["findings"])
    rows = re.findall(r"^ +(\d+\.\d%.*|\w+ +\d+% = .*)$", report, re.M)
    assert len(rows) > 6 and not [row for row in rows if " ".join(row.split()) not in shown]
    assert "does not follow" not in shown

    # The cards that do follow a selection divide time in the same way.
    tab.enter("Ranks", "0-2")
    assert "does not follow your choice" in card.inner_text()
    shares = {name.lower(): number(share) / 100 for name, share in tab.figures().items()}
    for part in ("compute", "mpi", "kernel", "blocked", "preempted"):
        assert shares[part] == pytest.approx(summary["time"][part], abs=0.001)

    tab.click_on(tab.control("Hottest functions").get_by_role("button", name="assemble"))
    assert tab.source_line() == BURNING


def test_a_finding_leads_to_its_line_though_no_sample_names_the_file(show, folder, monkeypatch):
    (file := folder / "cause.c").write_text("".join(f"line {n}\n" for n in range(1, 900)))
    finding = Finding(
        code="late_sender",
        seconds=0.5,
        cause=Site(UNWIND, Group.USER, MARKUP, str(file), 700),
        ranks=(2,),
        message="It is late.",
        evidence=f"See {MARKUP}.",
        advice="Send earlier.",
    )
    monkeypatch.setattr(diagnosis, "diagnose", lambda _: diagnosis.Diagnosis([finding], {}))
    data = selection.apply(read_measurements(RECORDINGS / "version1/mpi"), selection.Selection())
    (folder / "page.html").write_text(page(data).html, "utf-8")

    tab = show("page.html", "")
    shown = tab.text(".findings")
    assert shown.startswith("0.50 s (29%)Late sender in ") and "(cause.c:700), on rank 2" in shown
    assert shown.endswith(f"It is late. See {MARKUP}.Advice: Send earlier.")
    assert not tab.page.locator("body img, body b").count()
    tab.click_on(tab.page.locator(".findings button"))
    assert tab.source_line() == "cause.c:700" and tab.text("[aria-current] .code") == "line 700"


def test_a_hot_spot_leads_to_its_line(ring):
    tab = ring("summary?ranks=2")
    tab.click_on(tab.row("assemble", "Hot spots").locator(".name"))
    assert tab.view == "Source" and tab.source_line() == BURNING
    tab.go(-1)
    tab.click_on(tab.row("assemble", "Hot spots").locator("td").last)
    assert tab.view == "Across ranks"


def test_the_rows_of_reports_lead_to_their_lines(ring, show, stored_page):
    tab = ring("mpi")
    tab.click_on(tab.row("MPI_Send()", "Calls"))
    assert tab.source_line() == SENDING

    tab = show(stored_page("io"), "memory")
    tab.click_on(tab.row("", "Leaks"))
    assert tab.source_line() == line_with("archive.c", "leaked = ")
    tab.open("I/O")
    tab.click_on(tab.row("save", "I/O by timer"))
    assert tab.source_line() == line_with("archive.c", "write(")

    tab = show(stored_page("openmp"), "openmp")
    tab.click_on(tab.row("", "Parallel regions"))
    assert tab.source_line() == line_with("team.c", "omp parallel")
    tab.open("Loops")
    loop = tab.row("team.c:", "Loops")
    place = re.search(r"team\.c:\d+", loop.inner_text())[0]
    tab.click_on(loop)
    assert tab.source_line() == place


def test_own_time_and_calls_of_one_line_are_told_apart(ring):
    tab = ring("tree?tree.query=assemble")
    assert {f"selfassemble{BURNING}", f"callsassemble{BURNING}"} <= set(names(tab))


def test_a_low_screen_has_room_for_the_tree_and_the_source(ring):
    tab = ring("tree?tree.direction=flat")
    tab.page.set_viewport_size({"width": 1366, "height": 650})
    in_sight = """rows => rows.filter(row => {
        const {left, bottom} = row.getBoundingClientRect();
        return row.contains(document.elementFromPoint(left + 5, bottom - 2));
    }).length"""
    for pane in (".tree", ".listing"):
        assert tab.page.locator(f"{pane} tbody tr").evaluate_all(in_sight) >= 15
