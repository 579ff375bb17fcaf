"""The page's charts and tables say what is so, on stored recordings and on profiles made here."""

import re

import pytest
from support import RECORDINGS, tausample
from support.browser import Tab, in_one_browser, number
from support.tau_support import write_profile

RANKS = 512
OVERLOADS = ("solve(int)", "solve(double)")
RESIDENT = "Memory Footprint (VmRSS) (KB)"
LAYOUT = "BEGIN_VIZ=Line\nx=rank/maxRank\ny=event0.val/event0.max\nz=0\nEND_VIZ\n"


def event(name, count, value):
    return name, count, value, value, value, count * value**2


@pytest.fixture(scope="session")
def made_page(tmp_path_factory):
    """Every rank takes 4 s. It spends 1 or 3 s of that in `work`, but rank 7 only 0.1 s."""
    folder = tmp_path_factory.mktemp("made")
    for rank in range(RANKS):
        work = 100_000 if rank == 7 else (1_000_000, 3_000_000)[rank % 2]
        rows = [
            (".TAU application", 1, 4, 0, 4_000_000, "TAU_DEFAULT"),
            ("work", 1, 0, work, work),
            ("MPI_Send()", 1, 0, 4_000_000 - work, 4_000_000 - work, "MPI"),
            *((name, 1, 0, 0, 0) for name in OVERLOADS),
        ]
        events = [
            event(RESIDENT, 2, 500),
            event("Write Bandwidth (MB/s)", 2, 80),
            event("cells", 2, 10),
            *(event(f"cells : .TAU application => {name}", 1, 10) for name in OVERLOADS),
        ]
        if rank == 0:
            sent = "Message size sent to node 1"
            events += [event(f"{sent}{context}", 3, 5e8) for context in ("", " : MPI_Send()")]
        write_profile(folder / "run", rows, events, place=f"{rank}.0.0")
    (folder / "line.viz").write_text(LAYOUT)
    tausample("view", folder / "run", "-o", folder / "page.html", "--layout", folder / "line.viz")
    return folder / "page.html"


@pytest.fixture(scope="module")
def made(browser, made_page):
    tab = Tab(browser, made_page, "metadata")
    yield tab.visit
    tab.close()


@in_one_browser
def test_the_trust_card_is_for_the_selection(ring):
    tab = ring("summary?ranks=2&range=0.8:1.5")
    start, end = re.search(r"range=(.*):(.*)", tab.address).groups()
    selected = ("--ranks", 2, "--from", start, "--to", end, "--view", "flat", "--limit", 0)
    report = tausample("report", RECORDINGS / "version1/mpi", *selected, "--min-percent", 0).stdout
    samples = re.search(r"(\d+) samples: their shares are good to \S+ points", report)
    trust = tab.text("[aria-label='How far to trust this']")
    assert 5 < int(samples[1]) < 50 and re.findall(r"\d+ samples: .*? points", trust) == [
        samples[0]
    ]

    causes = re.findall(r"^ *\S+ +(\S+) .* \[PREEMPTED] waiting for a CPU$", report, re.M)
    whole = re.search(r"^ *100.0 +\S+ +(\S+)", report, re.M)[1]
    stackless = re.search(r"([\d.]+)% of wall time is waits with no stack", trust)[1]
    assert float(stackless) == pytest.approx(100 * number(causes[0]) / number(whole), abs=0.1)


def test_min_and_max_are_bars_of_real_ranks(made):
    def bars():
        traces = tab.traces("A bar for each rank", "x")
        return [sum(trace["x"][at] for trace in traces) for at in (1, 2)]

    tab = made("ranks?ranks.stackBy=timers")
    assert bars() == pytest.approx([4, 4])
    tab.choose("Order", "work")
    assert "Min (rank 7)" in tab.text() and bars() == pytest.approx([4, 4])


def test_one_outlier_shows_in_the_histogram(made):
    tab = made("function")
    tab.choose("Event", "work")
    bars = tab.control("Histogram").locator(".point path")
    heights = bars.evaluate_all("bars => bars.map(bar => bar.getBoundingClientRect().height)")
    assert heights[0] > 15 and sum(height > 15 for height in heights) == 3


def test_only_what_adds_up_has_a_total(made):
    tab = made("events")
    totals = {row["Name"]: row["Total"] for row in tab.table()}
    dash = "\N{EN DASH}"
    assert totals == {"cells": f"{20 * RANKS:,}", RESIDENT: dash, "Write Bandwidth (MB/s)": dash}


def test_a_click_on_an_event_opens_the_figure_that_was_shown(made):
    for name, column, measure in (("cells", 6, "Total"), ("cells", 1, "Count"), ("RSS", 0, "Mean")):
        tab = made("events")
        tab.click_on(tab.row(name).locator("td").nth(column))
        assert tab.control("Event measure").input_value() == measure


def test_context_events_have_peers_and_tell_overloads_apart(made):
    names = [row["Name"] for row in made("events?events.kind=context").table()]
    assert len(names) == 3
    for ending in (*OVERLOADS, "MPI_Send()"):
        assert sum(name.endswith(ending) for name in names) == 1
    assert any(name.startswith("Message size sent to node 1 : ") for name in names)


def test_the_matrix_writes_bytes_with_their_unit(made):
    chart = made("matrix?matrix.corner=0,0,4").control("Communication matrix")
    texts = chart.locator("text").all_text_contents()
    assert "1.5 GB" in texts and not [text for text in texts if re.search(r"\dB", text)]


def test_a_receiving_call_shows_the_bytes_that_it_received(ring):
    tab = ring("matrix")
    tab.choose("In", "MPI_Wait()")
    (trace,) = tab.traces("Communication matrix", "x", "z")
    assert trace == {"x": [0, 1, 2], "z": [[12_000, 4_000, 8_000]]}
    first = tab.table("Pairs")[0]
    assert (first["From"], first["To"], first["Bytes"]) == ("any", "0", "12,000")


def test_pairs_follow_the_measure_and_the_zoom(ring):
    def pairs():
        return [(row["From"], row["To"]) for row in tab.table("Pairs")]

    tab = ring("matrix")
    assert pairs() == [("2", "0"), ("1", "2"), ("0", "1")]
    tab.click("Waiting, ms")
    assert pairs()[:3] == [("1", "0"), ("2", "1"), ("2", "0")]
    tab.click("Bytes")
    tab.drag("Communication matrix", (0.1, 0.1), (0.55, 0.55))
    assert pairs() == [("0", "1")]


def test_a_timer_has_one_colour_over_time(ring):
    tab = ring("time?time.stackBy=timers")
    colours = "each => each.map(e => [e.textContent, e.querySelector('.swatch').style.background])"
    in_chart = dict(tab.page.locator(".legend > button").evaluate_all(colours))
    in_table = dict(tab.page.locator("[aria-label^=Timers] .name").evaluate_all(colours))
    assert len(set(in_chart.values())) > 5 and in_chart.items() <= in_table.items()


@in_one_browser
def test_a_timers_box_gives_the_timers_figure_and_a_zoom_keeps_its_callers(ring):
    tab = ring("flame")
    tab.type("Search", "MPI_Send()")
    tab.press("Enter")
    tab.enter("Search", "")
    (trace,) = tab.traces("Flame graph", "hovertext")
    assert [text.partition("<br>")[0] for text in trace["hovertext"][:3]] == [
        *(".TAU application", "step", "MPI_Send()")
    ]
    assert "263.6 ms" in trace["hovertext"][2] and "measured 249.3 ms" in trace["hovertext"][2]
    tab.click_on(tab.page.locator(".slice", has_text="step (timer)").locator("path"), force=True)
    assert tab.text("main h2").startswith("step: ")


def test_3d_filters_by_the_value_that_the_hover_shows(ring):
    tab = ring("3d")
    tab.choose("Colour", "MPI_Send()")
    (trace,) = tab.traces("Ranks in three dimensions", "hovertext")
    shown = re.search(r"MPI_Send\(\): ([^<]*)", trace["hovertext"][1])[1]
    assert shown == "0.3135 s"
    tab.enter("Value from", shown)
    tab.enter("Value to", "313.5 ms")
    assert tab.text(".status").startswith("1 of 3 points")
    tab.enter("Value from", "415")
    assert "must not be above" in tab.messages() and tab.text(".status").startswith("1 of 3")


def test_a_choice_of_ranks_moves_no_point_of_a_layout(made):
    def points():
        (trace,) = tab.traces("Ranks in three dimensions", "x", "y")
        return list(zip(trace["x"], trace["y"], strict=True))

    tab = made("3d")
    before = points()
    tab.enter("Ranks", "1,9")
    assert len(before) == RANKS and points() == [before[1], before[9]]
