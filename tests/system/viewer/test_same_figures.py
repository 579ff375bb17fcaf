"""The page gives the report's figures, warnings and stacks, on a stored recording."""

import json
import re

from support import RECORDINGS, tausample

RING = RECORDINGS / "version1/mpi"
BEFORE_PLOTLY = """() => {
    const box = document.querySelector("main").appendChild(chartBox("A chart", 50));
    const shown = getComputedStyle(box, "::before").content;
    box.remove();
    return shown;
}"""


def test_a_card_of_wall_time_has_its_bar_and_figures(ring):
    tab = ring("summary")
    assert "Wall time, " not in tab.text() and "The run over time, mean of 3" in tab.text()
    card = ring("summary?ranks=1").page.locator("section[aria-label^='Wall time']")
    assert card.locator(".split span").first.is_visible() and "Compute" in tab.figures()


def test_a_chart_says_that_it_is_being_drawn(ring):
    tab = ring("summary")
    assert "Drawing" in tab.page.evaluate(BEFORE_PLOTLY)
    drawn = tab.page.locator("main .chart").first
    assert drawn.evaluate("box => getComputedStyle(box, '::before').content") == "none"


def test_mpis_shares_and_imbalance_are_those_of_the_report(ring):
    report = tausample("report", RING, "--view", "mpi").stdout
    share, *_, imbalance = re.search(r"^(.*%) .* MPI_Send\(\)$", report, re.M)[1].split()
    tab = ring("summary")

    def sending(card):
        return next(row for row in tab.table(card) if row["whole"] == "MPI_Send()")

    assert (
        re.search(r"In MPI calls: (\S+)", report)[1]
        == (re.search(r"its calls take (\S+%)", tab.text())[1])
    )
    assert sending("Timers")["% of wall"] == share
    assert sending("Worst imbalance")["Imbal."] == imbalance
    tab.click_on(tab.row("MPI_Send()", "Worst imbalance").locator("td").last)
    assert tab.figures()["Imbalance"] == imbalance


def test_the_warnings_are_the_reports_doubts_each_once(ring):
    doubts = json.loads(tausample("report", RING, "--json").stdout)["doubts"]
    shown = ring("summary").page.locator("main li.warning > span:last-child").all_text_contents()
    assert doubts and shown == [doubt["text"] for doubt in doubts]


def test_stacks_begin_at_main(ring):
    folded = tausample("export", RING, "--format", "folded", "-o", "-").stdout
    assert "__libc_start_main" in folded
    tab = ring("tree?tree.query=assemble")
    in_tree = [row["whole"] for row in tab.table("Tree")]
    (boxes,) = ring("flame").traces("Flame graph", "hovertext")
    for names in (in_tree, boxes["hovertext"]):
        assert any(re.search(r"\bmain\b", name) for name in names)
        assert not [name for name in names if re.search(r"\b_start\b|libc_start", name)]
