"""The viewer's page in a browser, beside the text report of the same recording."""

import base64
import gzip
import json
import math
import re
import shutil
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import PROGRAMS, ROOT, line_of, tausample
from support.browser import in_one_browser, number

from benchmarks.page_load import multiplied
from tausample.analysis import rank_means
from tausample.catalog.groups import Group
from tausample.exporters.names import row_name
from tausample.exporters.units import milliseconds
from tausample.exporters.viewer.nodes import short_name
from tausample.exporters.viewer.page import page
from tausample.loaders.sources import read_measurements
from tausample.profile import selection
from tausample.profile.threads import metadata_table
from tausample.profile.tree import TIMER, Site

VIEW_KEYS = "123456789s0"
ATTACK = """</script><!--<img src=x onerror="document.title='owned'"><a href=//x>&amp;%{x}</a>"""
PAIR = "LAMMPS_NS::PairLJCut::compute"
# Each value is what ParaProf's own evaluator gives.
ARITHMETIC = {
    **{"-2^2": 4, "2^3^2": 64, "2^-1": 0.5, "1--2": 3, "8/2/2": 2, "1+2*3^2": 19, ".5e1": 5},
    **{"lg(8)": 3, "log(100)": 2, "log(8,2)": 3, "ln(e())": 1, "mod(-7,3)": -1, "round(-2.5)": -2},
    **{"fact(4.7)": 24, "combin(5.9,2.9)": 10, "combin(2,5)": 0, "avg(1,2,6)": 3, "SIN(0)": 0},
}
LAYOUTS = """
BEGIN_VIZ=Spiral on a sphere
longitude=rank*pi()/3
colatitude=(rank+1)*2*pi()/(3*maxRank)
x=10*sin(colatitude)*cos(longitude)
y=10*sin(colatitude)*sin(longitude)
z=10*cos(colatitude)
END_VIZ
BEGIN_VIZ=Inputs
x=metadata(OMPI_COMM_WORLD_RANK)+metadata(no such key)+metadata(Hostname)*0
y=event0.val/event0.max
z=NODE*axisDimX
color=maxRank-rank
END_VIZ
BEGIN_VIZ=Arithmetic
{}
END_VIZ
""".format("\n".join(f"x{n}={text}\ny{n}={n}\nz{n}=rank" for n, text in enumerate(ARITHMETIC)))


@pytest.fixture(scope="module")
def place(open_folder):
    (path := open_folder / "pages").mkdir()
    return path


def page_of(recording, *options):
    path = recording.with_suffix(".html")
    tausample("view", recording, "-o", path, *options)
    return path


@pytest.fixture(scope="module")
def melt(has_bpf, place):
    """LAMMPS on 4 ranks."""
    lammps = ("lmp", "-in", ROOT / "examples/melt.in", "-log", "none", "-var", "steps", 100)
    launcher = ("mpirun", "--oversubscribe", "-np", 4)
    tausample("run", "-o", place / "melt", "--metrics", "page-faults", "--", *launcher, *lammps)
    return place / "melt"


@pytest.fixture(scope="module")
def melt_page(melt, place):
    (place / "test.viz").write_text(LAYOUTS)
    return page_of(melt, "--layout", place / "test.viz", "--layout", ROOT / "examples/layouts.viz")


@pytest.fixture(scope="module")
def hybrid_page(hybrid):
    return page_of(hybrid)


@pytest.fixture(scope="module")
def markup(has_bpf, build, tau_flags, place):
    """One thread and no ranks. The program's own name is markup too."""
    program = shutil.copy(build("markup.c", *tau_flags["cflags"]), place / "<b>app")
    tausample("run", "-o", place / "markup", "--", program)
    return place / "markup"


def measurements(recording):
    return selection.apply(read_measurements(recording), selection.Selection())


def written(made):
    Path("page.html").write_text(made.html, "utf-8")
    return "page.html"


def report(recording, *options):
    whole = ("--view", "flat", "--limit", 0, "--min-percent", 0)
    return tausample("report", recording, *whole, *options).stdout


def report_rows(text, section=None):
    """Pairs of a name and its numbers, by the page's headings where there are such."""
    text = text.partition(f"\n{section}\n")[2] if section else text
    heading, _, _, *lines = text[text.index("%Time") :].partition("\n\n")[0].splitlines()
    titles = heading.replace("%Time", "%").replace("#Call", "Calls").split()[:-1]
    titles[5] = "usec/call"
    cells = (line.split(maxsplit=len(titles)) for line in lines)
    return [(name.lstrip("|`- "), dict(zip(titles, each, strict=True))) for *each, name in cells]


def as_in_report(row):
    return re.sub(r"\[\{[^{}]*/([^{}/]*)\}", r"[{\1}", row["whole"])


def is_same(shown, reported):
    """A tie may be rounded either way."""
    step = 10 ** -len(reported.partition(".")[2])
    return abs(number(shown) - number(reported)) <= 1.01 * step


def compare(rows, reported, titles=("%", "Inclusive", "Exclusive", "Calls")):
    """Returns how many rows it could pair by a name that occurs once."""
    names = [name for name, _ in reported]
    shown = {as_in_report(row): row for row in rows}
    pairs = [(shown[n], cells) for n, cells in reported if n in shown and names.count(n) == 1]
    for row, cells in pairs:
        assert all(is_same(row[title], cells[title]) for title in titles), (row, cells)
    return len(pairs)


def flat_rows(tab, query):
    tab.click("Flat")
    tab.enter("Search", query)
    return tab.table()


def assert_splits_as_reported(tab, recording):
    """The figures are those of a selection, and so are summed by the page's scripts."""
    tab.enter("Ranks", "0-3")
    reported = json.loads(tausample("report", recording, "--json").stdout)["time"]
    shown = {name.lower(): number(share) / 100 for name, share in tab.figures().items()}
    assert shown["compute"] > 0 and shown["mpi"] > 0
    shown["io"], shown["openmp"] = shown.pop("i/o", 0), shown.pop("openmp overhead", 0)
    assert shown == pytest.approx(reported, abs=0.0015)
    tab.enter("Ranks", "")


def test_the_summary_splits_wall_time_as_the_report_does(show, melt, melt_page):
    tab, text = show(melt_page, "summary"), report(melt, "--resolution", "function")
    assert_splits_as_reported(tab, melt)
    assert tab.text(".scope").startswith("mean of 4 ranks")
    hottest, (name, cells) = tab.table("Hot spots")[0], report_rows(text, "Samples")[0]
    assert as_in_report(hottest) == name and is_same(hottest["Own ms"], cells["Exclusive"])
    assert is_same(hottest["% of wall"], cells["%"])
    trust = tab.text("[aria-label='How far to trust this']")
    assert "stacks reach the root" in trust and "1 launcher process is left out" in trust

    # Every view in the other theme, and on a narrow screen, with nothing beyond its edge.
    background = "getComputedStyle(document.body).backgroundColor"
    light = tab.page.evaluate(background)
    tab.press("t")
    assert tab.page.evaluate(background) != light
    tab.page.set_viewport_size({"width": 420, "height": 800})
    for key in VIEW_KEYS:
        tab.press(key)
        assert not tab.page.locator(".empty").count()
        assert tab.page.locator("main .main-svg, main tbody tr").count()
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= 420, key


@in_one_browser
def test_the_tree_and_the_flat_table_have_the_reports_numbers(show, melt, melt_page):
    tab, with_spread = (
        show(melt_page, "tree"),
        ("%", "Inclusive", "Exclusive", "Calls", "Min", "Max"),
    )
    timers = [row for row in tab.table() if row["whole"].startswith((".TAU", "MPI_"))]
    tree = report_rows(report(melt, "--view", "tree"))
    assert compare(timers, tree, with_spread) == len(timers) > 10
    tab.enter("Search", "Verlet::run")
    known = {(name, number(cells["Inclusive"])) for name, cells in tree}
    rows = [(as_in_report(row), number(row["Inclusive"])) for row in tab.table()]
    matched = [row in known for row in rows if "UNRESOLVED" not in row[0]]
    assert len(matched) > 20 and sum(matched) > 0.9 * len(matched)  # but for ties

    text = report(melt)
    assert compare(flat_rows(tab, "[SAMPLE]"), report_rows(text, "Samples"), with_spread) > 20
    assert compare(flat_rows(tab, "[CONTEXT]"), report_rows(text, "Timers")) > 3
    assert compare(flat_rows(tab, "[BLOCKED]"), report_rows(text, "Waits")) > 0
    callers = report_rows(report(melt, "--sort", "inclusive"), "Samples")
    assert compare(flat_rows(tab, "[UNWIND] LAMMPS"), callers) > 5

    tab.enter("Ranks", "1,3")
    chosen = report_rows(report(melt, "--ranks", "1,3"), "Timers")
    assert compare(flat_rows(tab, "MPI_"), chosen) > 10 and "mean of 2" in tab.text(".scope")
    tab.enter("Ranks", "9")
    assert "from 0 to 3" in tab.messages()
    tab.enter("Ranks", "")

    tab.choose("Metric", "page-faults")
    (row,) = flat_rows(tab, "MPI_Init()")[:1]
    faults = dict(report_rows(text, "Timers"))[as_in_report(row)]["page-faults"]
    assert number(faults) > 100 and is_same(row["Inclusive"], faults)


def test_search_sorting_and_the_keyboard(show, hybrid_page):
    tab = show(hybrid_page, "tree")

    def current():
        (row,) = (row for row in tab.table() if row["current"])
        return row

    tab.press("/")
    tab.page.keyboard.type("COMPARE")
    names = [row["whole"] for row in tab.table()]
    assert any("set_up" in name for name in names) and not any("solve" in name for name in names)
    tab.press("Enter")
    assert "compare" in current()["whole"]
    tab.enter("Search", "no such name")
    assert not tab.table() and "0 rows found" in tab.text(".status")
    tab.enter("Search", "")

    tab.page.locator("tbody tr").first.focus()
    tab.press("ArrowDown")
    second, count = current(), len(tab.table())
    tab.press("ArrowRight")
    assert len(tab.table()) > count
    tab.press("ArrowRight")
    assert current()["level"] == "3"
    tab.press("ArrowLeft", "ArrowLeft", "ArrowLeft", "Home", "ArrowDown")
    assert current() == second

    tab.click_on(tab.row("solve"))
    tab.press("h")
    assert len(tab.page.locator("tr.hot").all()) > 3 and "solve" in tab.text("tr.hot")
    assert current()["whole"].startswith(("[SAMPLE]", "[PREEMPTED]", "[UNWIND]"))

    tab.click("Flat")
    for title, is_falling in (("Calls", True), ("Calls", False), ("Max", True)):
        tab.click(title)
        values = [number(row[title]) for row in tab.table()]
        assert values == sorted(values, reverse=is_falling) and len(set(values)) > 1

    tab.click("Bottom-up")
    tab.enter("Search", "[SAMPLE] step")
    tab.press("/", "Enter", "h")
    rows = tab.table()
    assert "[UNWIND] solve" in rows[1]["whole"] and rows[1]["Exclusive"] == rows[0]["Exclusive"]

    tab.press("?")
    assert "Follow the hot path" in tab.text("dialog")
    tab.press("Escape", "]", "]", "]", "]")
    assert tab.text("[role=tab][aria-selected=true]") == "Events"


def test_the_source_pane_has_each_lines_cost(show, hybrid, hybrid_page):
    tab, line = show(hybrid_page, "tree"), line_of("phases.c", "stepping")
    flat_rows(tab, "[SAMPLE] step")
    tab.press("/", "Enter")
    rows = tab.table("Source")
    assert [row[""] for row in rows] == (PROGRAMS / "phases.c").read_text().expandtabs(
        4
    ).splitlines()
    (current,) = (row for row in rows if row["current"])
    reported = re.search(rf"^ *(\S+) +(\S+) .* {line}  ", report(hybrid, "--view", "source"), re.M)
    assert current["Line"] == str(line)
    assert is_same(current["%"], reported[1]) and is_same(current["Self ms"], reported[2])


@in_one_browser
def test_bars_histogram_and_imbalance(show, hybrid, hybrid_page):
    """Rank 1 has twice the work of rank 0."""
    times = [
        number(next(c for n, c in rows if n.startswith("[SAMPLE] step"))["Exclusive"])
        for rank in (0, 1)
        for rows in [
            report_rows(report(hybrid, "--ranks", rank, "--resolution", "function"), "Samples")
        ]
    ]
    tab = show(hybrid_page, "summary")
    (row,) = (row for row in tab.table("Worst imbalance") if "[SAMPLE] step" in row["whole"])
    assert row["Rank"] == "1"
    assert number(row["Imbal."]) == pytest.approx(
        100 - 100 * statistics.mean(times) / times[1], abs=1
    )

    tab.press("2")
    tab.click("Sampled functions")
    expected = [f(times) for f in (statistics.mean, min, max, statistics.pstdev)]
    traces = tab.traces("A bar for each rank", "x", "hovertext")
    (bar,) = (trace["x"] for trace in traces if trace["hovertext"][0].startswith("[SAMPLE] step"))
    assert [1e3 * x for x in bar[:1] + bar[4:]] == pytest.approx(expected[:1] + times, abs=0.6)
    tab.click("All threads")
    assert len(tab.traces("A bar for each thread", "x")[0]["x"]) - 4 == len(
        measurements(hybrid).threads
    )
    tab.click("Ranks")

    tab.click_on(tab.page.locator(".legend button", has_text=re.compile("^step$")))
    assert [number(each) for each in tab.figures().values()][:4] == pytest.approx(expected, abs=0.6)
    assert [1e3 * x for x in tab.traces("Histogram", "x")[0]["x"]] == pytest.approx(times, abs=0.6)
    counts = tab.page.locator(".chart").last.evaluate(
        "chart => chart.calcdata[0].map(bin => bin.s)"
    )
    assert counts == [1, *[0] * 18, 1]


def test_the_flame_graph_colours_and_zooms(show, hybrid, hybrid_page):
    tab = show(hybrid_page, "flame")

    def boxes():
        (trace,) = tab.traces("Flame graph", "hovertext", "values", "marker.colors")
        return list(zip(*trace.values(), strict=True))

    def colour_of(name):
        (colour,) = {colour for text, _, colour in boxes() if re.match(name, text)}
        return colour

    def of_theme(category):
        return tab.page.evaluate(f"colour('{category}-flame')")

    tab.enter("Search", "MPI_Init()")
    tab.press("/", "Enter")
    tab.enter("Search", "")
    assert colour_of(r"MPI_Init\(") == of_theme("MPI") and colour_of("main ") == of_theme("user")
    assert colour_of(r"\[BLOCKED") == of_theme("blocked")
    tab.click("On the CPU")
    assert colour_of(".*kernel.kallsyms") == of_theme("kernel")
    tab.click("Zoom out")
    assert colour_of("set_up ") == of_theme("user") and colour_of(r"\w*qsort") == of_theme(
        "library"
    )
    samples = report_rows(report(hybrid), "Samples")
    total = sum(number(cells["Exclusive"]) for _, cells in samples)
    assert boxes()[0][1] / 1e6 == pytest.approx(total, rel=0.01)
    tab.click_on(tab.page.locator(".slice", has_text="set_up").first.locator("path"), force=True)
    assert tab.text("main h2").startswith("set_up: ")
    tab.press("Backspace")
    assert tab.text("main h2").startswith("main: ")
    tab.enter("Search", "qsort")
    assert 0 < number(tab.text(".status")) < 50


@in_one_browser
def test_dragging_selects_a_range_for_every_view(show, hybrid, hybrid_page):
    tab = show(hybrid_page, "time")
    whole = tab.table("Timers")
    tab.drag("The run over time", (0.4, 0.5), (0.8, 0.5))
    start, end = (float(tab.control(name).input_value()) for name in ("From", "To"))
    assert 0 < start < end and tab.table("Timers") != whole
    tab.press("4")
    text = report(hybrid, "--from", start, "--to", end)
    assert compare(flat_rows(tab, "phases.c"), report_rows(text, "Timers")) > 1
    assert compare(flat_rows(tab, "[SAMPLE]"), report_rows(text, "Samples")) > 1
    tab.press("6", "a")
    assert tab.table("Timers") == whole and not tab.page.locator(".chip").count()


@in_one_browser
def test_messages_events_and_metadata(show, melt, melt_page):
    tab, text = show(melt_page, "matrix"), report(melt, "--view", "matrix")
    reported = re.findall(r"^ *(\S+) +(\S+) +\S+ (\d) -> (\d)$", text, re.M)
    pairs = [(r["Bytes"], r["Messages"], r["From"], r["To"]) for r in tab.table("Pairs")]
    assert len(reported) == 8 and sorted(pairs) == sorted(reported)
    (trace,) = tab.traces("Communication matrix", "z")
    assert all(trace["z"][int(i)][int(j)] == number(size) for size, _, i, j in reported)

    tab.press("8")
    lines = report(melt).partition("Events, over all these threads\n")[2].splitlines()[2:]
    reported = {name: cells for *cells, name in (line.split(maxsplit=5) for line in lines)}
    assert {row["Name"] for row in tab.table()} == reported.keys() and len(reported) > 4
    for row in tab.table():
        shown = [number(row[title]) for title in ("Count", "Min", "Max", "Mean", "Std. dev.")]
        assert shown == pytest.approx(list(map(float, reported[row["Name"]])), rel=2e-5)

    tab.press("0")
    tab.enter("Search", "world_rank")
    assert "4 values" in tab.table()[0]["Value"]
    tab.choose("Thread", "2.0.0")
    assert [(row["Name"], row["Value"]) for row in tab.table()] == [("OMPI_COMM_WORLD_RANK", "2")]


# Firefox has no WebGL without a GPU, and then shows only two of the dimensions.
@in_one_browser
def test_ranks_in_three_dimensions(show, melt, melt_page):
    tab, root2, root3 = show(melt_page, "3d"), math.sqrt(2), math.sqrt(3)

    def places():
        return np.array(tab.points())[:, :3]

    # At 0, 60, 120 and 180 degrees of longitude, and 30, 60, 90 and 120 from the pole.
    by_hand = [(5, 0, 5 * root3), (2.5 * root3, 7.5, 5), (-5, 5 * root3, 0), (-5 * root3, 0, -5)]
    assert places() == pytest.approx(np.array(by_hand))

    tab.choose("Colour", "MPI_Send()")
    seconds = [
        number(
            dict(report_rows(report(melt, "--ranks", rank), "Timers"))["MPI_Send()"]["Exclusive"]
        )
        / 1e3
        for rank in range(4)
    ]
    colours = [point[3] for point in tab.points()]
    assert colours == pytest.approx(seconds, abs=6e-4)
    tab.enter("Value from", statistics.median(colours))
    assert sorted(point[3] for point in tab.points()) == sorted(colours)[2:]
    tab.click_on(tab.page.get_by_role("checkbox"))
    assert sorted(point[3] for point in tab.points()) == sorted(colours)[:2]
    tab.click("Reset")
    for axis, ranks in (("x", [3]), ("y", [0, 3]), ("z", [3])):
        tab.control(f"{axis} slice").focus()
        tab.press("ArrowRight")
        assert places() == pytest.approx(np.array(by_hand)[ranks])
        tab.press("Home")

    chart, eye = tab.control("Ranks in three dimensions"), "chart => chart.layout.scene.camera.eye"
    before = chart.evaluate(eye)
    chart.press("ArrowLeft")
    tab.drawn()
    assert (turned := chart.evaluate(eye))["x"] != before["x"]
    assert turned["z"] == pytest.approx(before["z"])
    tab.visit(tab.address)
    assert chart.evaluate(eye) == pytest.approx(turned, abs=1e-3)

    tab.choose("Layout", "Sphere")
    corners = [(1, 0, 1), (-1, 0, 1), (1, 0, -1), (-1, 0, -1)]
    assert places() == pytest.approx(5 * root2 * np.array(corners))
    tab.choose("Layout", "Arithmetic")
    assert places()[::4, 0] == pytest.approx(list(ARITHMETIC.values()))
    tab.choose("Layout", "Inputs")
    tab.choose("event0", "MPI_Send()")
    inputs = [(rank, colours[rank] / max(colours), 8 * rank, 4 - rank) for rank in range(4)]
    assert np.array(tab.points()) == pytest.approx(np.array(inputs))
    tab.choose("Layout", "Scatter plot of four events")
    tab.choose("Z", "Message size for scan")
    assert places()[:, [0, 2]] == pytest.approx(np.array([(colour, 8) for colour in colours]))
    tab.choose("Layout", "MPI Cartesian topology")
    metadata = pd.DataFrame(measurements(melt).metadata)
    grid = metadata.query("name == 'MPI Cartesian Coordinates'")["value"]
    assert ["({:.0f},{:.0f},{:.0f})".format(*place) for place in places()] == list(grid.unique())
    tab.choose("Layout", "Hosts and cores")
    assert len({tuple(place) for place in places()}) == 4


@in_one_browser
def test_merging_keeps_the_split_of_wall_time(show, melt, folder):
    tab = show(written(page(measurements(melt), most_rows=100, most_nodes=30)), "summary")
    assert "smallest call paths are merged" in tab.text() and "The rarest events" in tab.text()
    assert_splits_as_reported(tab, melt)


@in_one_browser
def test_many_ranks_keep_their_means_and_their_hottest_functions(show, melt, folder):
    """The ranks are copies of the real ones, varied."""
    data = multiplied(measurements(melt), (8, 10, 5))
    truth = {row_name(row.site, whole_paths=True): row for row in rank_means.Summary(data).flat()}
    most_rows = max(len(data.by_thread()["node"]) // 3, 30_000)
    tab = show(written(page(data, most_rows=most_rows)), "tree")
    assert tab.text(".scope").startswith("mean of 400 ranks")
    rows = [row for row in flat_rows(tab, "[SAMPLE]") if row["whole"] in truth]
    assert len(rows) > 20
    for row in rows:
        assert is_same(row["Exclusive"], milliseconds(truth[row["whole"]].exclusive))
        if row["Max"][0].isdigit():  # and not marked as rough or missing
            assert is_same(row["Max"], milliseconds(truth[row["whole"]].exclusive_range[1]))
    pair = next(row for row in rows if PAIR in row["whole"])
    least, most = map(milliseconds, truth[pair["whole"]].exclusive_range)
    assert is_same(pair["Min"], least) and is_same(pair["Max"], most)

    tab.press("1")
    assert "call paths; the rest is merged" in tab.text("[aria-label='How far to trust this']")
    tab.press("3")
    tab.choose("Event", PAIR)
    assert is_same(tab.figures()["Max"], most)
    tab.press("7")
    assert "Each cell sums 2 by 2 ranks" in tab.text()
    tab.drag("Communication matrix", (0.1, 0.1), (0.3, 0.3))
    assert "Each cell sums" not in tab.text()
    tab.press("6")
    tab.enter("From", float(tab.control("To").input_value()) / 2)
    tab.press("2")
    assert "This shows the whole run" in tab.text(".notice")
    tab.click("Next")
    assert "33 to 64 of 400" in tab.text()


def test_names_and_source_stay_text(show, markup):
    tab = show(page_of(markup), "tree")
    assert tab.text("h1") == "<b>app" and tab.text(".scope").startswith("sum of 1 thread")
    rows = {row["Name"].removeprefix("timer"): row["whole"] for row in tab.table()}
    assert f"timer {ATTACK}" in rows
    assert rows["ns::solve<std::map<std::string, std::vector<…> > >"].endswith("(int, char const*)")
    assert '</table><script>document.title = "owned"</script>' in tab.text(".listing")
    for key in VIEW_KEYS:
        tab.press(key)
        if key in "26":
            tab.click("Timers")
        if key == "8":
            tab.click("By context")
            assert tab.table()[0]["Name"] == f"event {ATTACK} : timer {ATTACK}"
        if key == "5":
            assert f"timer {ATTACK}" in "".join(tab.page.locator(".slice text").all_text_contents())
            tab.page.locator(".slice", has_text="onerror").hover()
            assert "<img src=x" in tab.text(".hovertext")
        assert not tab.page.locator("body img, body a, body b, main script").count()
    assert f"key {ATTACK}value {ATTACK}" in tab.text()
    assert tab.page.title() == "<b>app · tausample"

    # Were markup ever to get in, the page's policy would keep it from running or fetching.
    refused = tab.page.evaluate("""() => new Promise(resolve => {
        const refused = new Set();
        addEventListener("securitypolicyviolation", (event) => {
            if (refused.add(event.effectiveDirective).size === 2) resolve([...refused].sort());
        });
        document.body.append(el("script", "document.title = 'owned'"));
        fetch("data:,").catch(() => {});
    })""")
    assert refused == ["connect-src", "script-src-elem"]
    tab.expected_error = "Content Security Policy|violates the following directive"


def test_no_source_leaves_the_text_out(show, markup, folder):
    def data_of(path):
        packed = re.search(r'id="data" type="text/plain">([^<]*)', Path(path).read_text())[1]
        return gzip.decompress(base64.b64decode(packed))

    tausample("view", markup, "-o", "bare.html", "--no-source")
    assert b"#define ATTACK" in data_of(written(page(measurements(markup))))
    assert b"#define ATTACK" not in data_of("bare.html")
    tab = show("bare.html", "tree")
    tab.click("Source")
    flat_rows(tab, "[SAMPLE] main")
    tab.press("/", "Enter")
    assert "left out with --no-source" in tab.text(".source")
    assert str(line_of("markup.c", "</table>")) in [row["Line"] for row in tab.table("Source")]


@in_one_browser
def test_only_timers_as_in_taus_profiles(show, hybrid, folder):
    data = measurements(hybrid)
    data = data.where(lambda table: data.tree.is_kind("timer")[table["node"]])
    data = data.where(lambda table: data.threads.of(table["thread"], "number") == 0)
    threads = data.threads.where(data.threads["number"] == 0)
    torus = zip(threads.ids, ["BGQ Coords"] * 2, ["(1,0,0,1,0)", "(0,1,1,1,3)"], strict=True)
    data = replace(
        data,
        threads=threads,
        metadata=metadata_table(torus),
        rows=data.rows | {"slice": data.rows["slice"] * 0},
        slices=np.array([[0, data.slices.max()]]),
        has_waits=False,
        has_clock_samples=False,
    )
    tab = show(written(page(data)), "summary?ranks=0-1")
    timers = dict(report_rows(report(hybrid), "Timers"))
    in_mpi = sum(number(cells["%"]) for name, cells in timers.items() if name.startswith("MPI_"))
    assert number(tab.figures()["MPI"]) == pytest.approx(in_mpi, abs=0.3)
    assert tab.figures()["Blocked"] == "\N{EN DASH}" and "no samples" in tab.text()
    tab.press("2", "3", "4", "5")
    assert "solve" in tab.text(".chart")
    for key, cure in (("6", "slices of time"), ("7", "TAU_COMM_MATRIX"), ("8", "TAU_EVENT")):
        tab.press(key)
        assert cure in tab.text(".empty")
    tab.press("9")
    assert [point[:2] for point in tab.points()] == [(2, 1), (1, 3)]
    assert tab.control("z to").get_attribute("placeholder") == "3"


def test_a_short_openmp_name_has_the_construct_and_the_function():
    site = Site(TIMER, Group.OPENMP, "OpenMP_Sync_Region_Barrier_Implicit mesh::sweep(int)")
    assert short_name(site) == "Barrier mesh::sweep"


def test_nothing_at_all(show, markup, folder):
    data = measurements(markup).where(lambda table: table["node"] < 0)
    data = replace(
        data, threads=data.threads.where(data.threads.ids < 0), metadata=metadata_table([])
    )
    tab = show(written(page(data)), "summary")
    for key in VIEW_KEYS:
        tab.press(key, "h")
        assert "run" in tab.text(".empty p")


def test_without_an_output_it_opens_a_browser_or_says_where_the_file_is(markup, folder):
    Path("browser").write_text('#!/bin/sh\necho "$1" > opened\n')
    Path("browser").chmod(0o755)
    Path("markup.tausample.html").write_text("someone's own")
    login_node = ["env", "-u", "DISPLAY", "-u", "WAYLAND_DISPLAY", "-u", "BROWSER"]
    said = tausample("view", markup, prefix=login_node).stderr
    path = folder / "markup-2.tausample.html"
    assert f"wrote {path}" in said and "no browser can be opened" in said
    desktop = [*login_node, f"BROWSER={folder}/browser"]
    assert "no browser" not in tausample("view", markup, prefix=desktop).stderr
    assert Path("opened").read_text() == path.as_uri() + "\n"
    assert Path("markup.tausample.html").read_text() == "someone's own"

    Path("opened").unlink()
    assert "no browser" not in tausample("view", markup, "-o", "own.html", prefix=desktop).stderr
    failed = tausample("view", markup, "-o", "missing/page.html", status=2)
    assert "Cannot write missing/page.html" in failed.stderr
    assert {each.name for each in folder.iterdir()} == {
        *("browser", "markup.tausample.html", path.name, "own.html")
    }
