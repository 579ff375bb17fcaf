"""The page's address holds its whole state, and its controls do what a person means by them."""

from urllib.parse import quote

from support.browser import PRESS

# All that a reader sees: the text, the controls' values, the marked rows, and the charts' data.
APPEARANCE = """() => JSON.stringify([
    document.documentElement.dataset.theme,
    [...document.querySelectorAll("main *:not(.chart *)")]
        .flatMap(each => [...each.childNodes].map(node => node.nodeValue)),
    document.querySelector("header").textContent,
    [...document.querySelectorAll("input, select")].map(each => [each.value, each.checked]),
    [...document.querySelectorAll("[aria-pressed=true], [aria-selected=true], [aria-sort], .hot")]
        .map(each => [each.textContent, each.ariaSort]),
    [...document.querySelectorAll(".js-plotly-plot")]
        .map(({data}) => data.map(({x, y, z, values}) => [x, y, z, values])),
])"""
MARKUP = """<img src=x onerror="document.title='owned'"><b>&amp;"""


def appearance(tab):
    return tab.page.evaluate(APPEARANCE)


def current_row(tab):
    (row,) = (row for row in tab.table("Tree") if row["current"])
    return row["whole"]


def test_a_reload_shows_the_same(ring):
    tab = ring("time")
    tab.drag("The run over time", (0.3, 0.5), (0.9, 0.5))
    tab.enter("Ranks", "2")
    tab.press("t")
    tab.open("Flame graph")
    tab.type("Search", "assemble")
    tab.press("Enter")
    before = appearance(tab)
    assert tab.text("main h2").startswith("assemble: ") and "rank 2" in tab.text(".scope")
    tab.reload()
    assert appearance(tab) == before and before.startswith('["dark"')


def test_a_link_has_the_choices_of_every_view(ring):
    """Each view is left, through an address that has none of its choices, and opened again."""

    def assert_comes_back():
        address, before = tab.address, appearance(tab)
        assert appearance(ring(address.partition("?")[0])) != before
        assert appearance(ring(address)) == before and tab.address == address
        assert not tab.messages()

    tab = ring("ranks")
    tab.click("All threads")
    tab.click("Timers")
    tab.choose("Order", "MPI_Send()")
    assert_comes_back()

    ring("tree").click("Bottom-up")
    tab.click("Functions")
    tab.click("Calls")
    tab.click_on(tab.row("assemble"))
    tab.press("h", "ArrowUp")
    assert_comes_back()
    tab.click("Across ranks")
    tab.click("Largest first")
    tab.choose("Bins", "5")
    assert_comes_back()

    ring("matrix").click("Messages")
    tab.click("Logarithmic")
    tab.choose("In", "MPI_Send()")
    assert_comes_back()

    ring("events").click("Count")
    tab.enter("Search", "a&b=#%")
    assert_comes_back()

    ring("3d").choose("Layout", "Scatter plot of four events")
    tab.choose("X", "residual")
    tab.enter("Value from", "0.05 s")
    assert_comes_back()

    ring("metadata").choose("Thread", "1.0.0")
    assert_comes_back()

    ring("mpi").click_on(tab.page.get_by_role("button", name="Max").first)
    assert_comes_back()


def test_a_link_has_the_metric(show, stored_page):
    tab = show(stored_page("crash"), "tree")
    tab.choose("Metric", "page-faults")
    assert tab.address == "tree?metric=page-faults"
    tab.reload()
    assert tab.text("main h2").startswith("page-faults")


def test_back_and_forward_go_step_by_step(show, stored_page):
    tab = show(stored_page("mpi"), "")
    tab.open("Call tree")
    tab.open("Flame graph")
    tab.go(-1, -1)
    assert tab.view == "Summary"
    tab.go(1)
    assert tab.view == "Call tree"

    tab.go(1)
    tab.click_on(tab.page.locator(".slice", has_text="MPI_Init()").locator("path"), force=True)
    assert tab.text("main h2").startswith("MPI_Init(): ")
    tab.go(-1)
    assert tab.text("main h2") == "Flame graph"

    tab.open("Across ranks")
    tab.click_on(tab.row("", "Values"))
    assert tab.view == "Call tree" and tab.text(".scope").startswith("rank ")
    tab.go(-1)
    assert tab.view == "Across ranks" and tab.text(".scope").startswith("mean of 3 ranks")


def test_the_tree_keeps_its_place(ring):
    def place():
        return current_row(tab), tab.page.locator(".tree").evaluate("box => box.scrollTop")

    tab = ring("tree?tree.direction=flat")
    tab.click_on(tab.page.locator(".tree tbody tr").nth(70))
    before = place()
    assert before[1] > 0
    tab.press("t")
    assert place() == before
    tab.press("Enter")
    assert tab.view == "Across ranks"
    tab.go(-1)
    assert place() == before


def test_a_pasted_address_opens_at_the_top(ring):
    tab = ring("metadata")
    tab.page.evaluate("scrollTo(0, 300)")
    assert tab.page.evaluate("scrollY") > 0
    assert ring("mpi").page.evaluate("scrollY") == 0


def test_a_mangled_address_gives_a_usable_page_and_a_message(ring):
    tab = ring("tree")
    names = tab.page.evaluate("[...keptSettings.keys()].filter(name => name !== 'view')")
    assert len(names) > 35
    for junk in (quote(MARKUP), "-1", "1e999", "__proto__", "%E0%", "9:1", "0.down-exact.x,7"):
        ring("tree?" + "&".join(f"{name}={junk}" for name in [*names, "constructor"]))
        assert "does not fit this page" in tab.messages() and tab.view == "Call tree"
        assert tab.text(".scope").startswith("mean of 3 ranks")

    ring(f"{quote(MARKUP)}?ranks=1&theme={quote(MARKUP)}&flame.zoom=x&flame.query={quote(MARKUP)}")
    assert f"theme={MARKUP[:40]}" in tab.messages() and "ranks" not in tab.messages()
    assert tab.view == "Summary" and tab.text(".scope").startswith("rank 1")
    assert not tab.page.locator("body img, body b").count()
    tab.open("Flame graph")
    assert tab.messages() == "The box that was zoomed on is not in this flame graph."
    assert tab.control("Search").input_value() == MARKUP and not tab.errors


def test_a_click_after_typing_is_not_lost(ring):
    tab = ring("events")
    tab.type("Ranks", "1")
    tab.page.get_by_role("tab", name="Call tree").click(delay=3 * PRESS)
    tab.drawn()
    assert tab.view == "Call tree" and tab.text(".scope").startswith("rank 1")
    tab.type("Ranks", "2")
    tab.click("Flat")
    assert tab.address == "tree?ranks=2&tree.direction=flat"


def test_the_caret_stays_after_enter(ring):
    tab = ring("events")
    tab.type("Ranks", "0")
    tab.press("Enter", ",", "2", "Enter")
    assert tab.control("Ranks").input_value() == "0,2" and "mean of 2" in tab.text(".scope")
    ring("flame").type("Search", "ass")
    tab.press("Enter", "e", "m")
    assert tab.control("Search").input_value() == "assem"


def test_what_cannot_be_chosen_gets_a_message(ring):
    tab = ring("time?ranks=1")
    for text, message in (("9", "no rank 9."), ("0,7", "no rank 7."), ("one", "no list such as")):
        tab.enter("Ranks", text)
        assert message in tab.messages() and "from 0 to 2" in tab.messages()
        assert tab.control("Ranks").input_value() == "1" and "rank 1" in tab.text(".scope")

    tab.enter("To", "1")
    chosen, start = tab.text(".scope"), tab.control("From").input_value()
    assert not tab.messages()
    for text, message in (("1.5", "earlier than To"), ("70", "outside the run"), ("x", "a number")):
        tab.enter("From", text)
        assert message in tab.messages()
        assert (tab.text(".scope"), tab.control("From").input_value()) == (chosen, start)


def test_a_double_click_shows_the_whole_run(ring):
    tab = ring("time")
    tab.drag("The run over time", (0.3, 0.5), (0.7, 0.5))
    assert "range=" in tab.address
    # On a busy machine, the clicks may come too far apart to count as a double click.
    for _ in range(20):
        tab.control("The run over time").locator(".nsewdrag").dblclick(delay=PRESS / 2, force=True)
        tab.drawn()
        if tab.address == "time":
            break
    assert tab.address == "time" and not tab.page.locator(".chip").count()
