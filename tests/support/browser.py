"""Drives a page in Debian's Chromium or Firefox, with no network, and reads what it shows.

Playwright drives Firefox through WebDriver BiDi, so it needs no build of its own, and downloads
nothing.
"""

import contextlib
import os
import re
import shutil
from pathlib import Path
from unittest import mock

import playwright
import pytest
from playwright.sync_api import sync_playwright

from support import ROOT, cannot_run_here

PRESS = 80  # the milliseconds for which a person holds a button down
_PATIENCE = 120_000  # milliseconds
_SCREEN = {"width": 1300, "height": 800}
_IS_SETTLED = """() => document.querySelector("main[aria-busy=false]") && !pendingCharts.size &&
    (typeof pendingAmendment === "undefined" || !pendingAmendment)"""
_TABLE = """table => [...table.tBodies[0].rows].map(row => Object.fromEntries([
    ...[...table.rows[0].cells].map((title, at) => [title.textContent, row.cells[at].textContent]),
    ["whole", row.querySelector(".name")?.title],
    ["level", row.ariaLevel],
    ["current", row.ariaSelected === "true" || row.ariaCurrent === "true"],
]))"""
_SOURCE_LINE = """pane => {
    const row = pane.querySelector("[aria-current]");
    const {top, height, left} = row.getBoundingClientRect();
    const isInSight = row.contains(document.elementFromPoint(left + 5, top + height / 2));
    const file = pane.querySelector("select").selectedOptions[0].text.split("/").at(-1);
    return `${file}:${row.querySelector(".line").textContent}${isInSight ? "" : ", out of sight"}`;
}"""
_GO = """step => new Promise(resolve => {
    addEventListener("popstate", () => resolve(), {once: true});
    history.go(step);
})"""
_NEW_ADDRESS = """async before => {
    while (location.hash === before) await new Promise(resume => setTimeout(resume, 10));
}"""
_VISIT = """address => new Promise(resolve => {
    document.activeElement.blur();
    addEventListener("popstate", () => resolve(), {once: true});
    history.replaceState(null, "", "#elsewhere");
    location.hash = address;
})"""
_TRACES = """(chart, keys) => chart.data.map(trace => Object.fromEntries(keys.map(key => {
    const value = key.split(".").reduce((part, name) => part[name], trace);
    return [key, Array.from(value ?? [])];
})))"""


def _context_of(browser):
    context = browser.new_context(viewport=_SCREEN)
    context.set_default_timeout(_PATIENCE)
    return context


@contextlib.contextmanager
def chromium():
    with sync_playwright() as driver:
        yield _context_of(driver.chromium.launch(executable_path=ROOT / "tools/offline-chromium"))


@contextlib.contextmanager
def firefox():
    if not (program := shutil.which("firefox-esr")):
        cannot_run_here("Debian's firefox-esr is not installed.")
    offline = {
        "PLAYWRIGHT_NODEJS_PATH": str(ROOT / "tools/offline-driver"),
        "DRIVER_NODEJS": str(Path(playwright.__file__).with_name("driver") / "node"),
    }
    with mock.patch.dict(os.environ, offline):
        driver = sync_playwright().start()
    try:
        browser = driver.firefox.launch(channel="moz-firefox", executable_path=program)
        yield _context_of(browser)
        browser.close()
    finally:
        driver.stop()


# For long checks of the scripts' arithmetic, which is the same in any browser.
in_one_browser = pytest.mark.parametrize("browser", [chromium], indirect=True)


def number(text):
    return float(re.search(r"-?[\d,]*\.?\d+", text)[0].replace(",", ""))


class Tab:
    """Each action returns once the page has drawn its result."""

    expected_error = "(?!)"  # a pattern for the errors that a test provokes; this one matches none

    def __init__(self, context, path, address):
        self.page, self.errors, self.requests = context.new_page(), [], []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda each: each.type == "error" and self.errors.append(each.text))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self._url = Path(path).resolve().as_uri()
        self.page.goto(f"{self._url}#{address}")
        self.drawn()

    def close(self):
        """No page may have logged an error, or have asked for anything but itself."""
        self.page.close()
        unexpected = [each for each in self.errors if not re.search(self.expected_error, each)]
        assert not unexpected, unexpected
        assert not [
            url for url in self.requests if not url.startswith((self._url, "data:", "blob:"))
        ]

    def drawn(self):
        """Waits until the page has drawn all that is due, and has written its address."""
        # Playwright's own wait_for_function needs eval, which the page's policy forbids.
        self.page.evaluate(f"""async () => {{
            while (!({_IS_SETTLED})()) await new Promise(resume => setTimeout(resume, 10));
        }}""")

    @property
    def address(self):
        return self.page.evaluate("location.hash").removeprefix("#")

    def visit(self, address):
        """Goes to another address of the same page, as a pasted link does."""
        self.page.bring_to_front()
        self.page.set_viewport_size(_SCREEN)
        self.page.evaluate(_VISIT, address)
        self.drawn()
        return self

    def reload(self):
        self.page.reload()
        self.drawn()

    def go(self, *steps):
        """Goes Back for each -1, and Forward for each 1."""
        for step in steps:
            self.page.evaluate(_GO, step)
            self.drawn()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.drawn()

    def click_on(self, element, **options):
        element.click(delay=PRESS, **options)
        self.drawn()

    def click(self, label, role="button"):
        name = re.compile(rf"^{re.escape(label)}( .)?$".replace("/", r"\/"))
        self.click_on(self.page.get_by_role(role, name=name).first)

    def open(self, title):
        self.click(title, role="tab")

    @property
    def view(self):
        return self.text("[role=tab][aria-selected=true]")

    def control(self, label):
        return self.page.get_by_label(label, exact=True)

    def choose(self, label, option):
        self.control(label).select_option(label=option)
        self.drawn()

    def type(self, label, text):
        """Replaces a box's text key by key, and stays in the box."""
        self.control(label).press("Control+a")
        if text == "":
            self.page.keyboard.press("Delete")
        self.page.keyboard.type(str(text))

    def enter(self, label, text):
        """Types a box's value, or pastes a search, and leaves the box."""
        if label == "Search":
            self.control(label).fill(text)
        else:
            self.type(label, text)
            self.press("Enter")
        self.control(label).blur()
        self.drawn()

    def drag(self, chart, start, end):
        """From one place to another, each as shares of the plot's width and height."""
        before, area = self.address, self.control(chart).locator(".nsewdrag")
        area.scroll_into_view_if_needed()
        box = area.bounding_box()
        (x, y), (to_x, to_y) = (
            (box["x"] + across * box["width"], box["y"] + down * box["height"])
            for across, down in (start, end)
        )
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        self.page.mouse.move(to_x, to_y, steps=3)
        self.page.mouse.up()
        # Plotly may report the drag a little later.
        self.page.evaluate(_NEW_ADDRESS, f"#{before}")
        self.drawn()

    def text(self, selector="main"):
        return self.page.locator(selector).first.text_content()

    def table(self, card=""):
        """Rows by heading, with the name that shows on hover as `whole`."""
        scope = f"section[aria-label^='{card}']" if card else "main"
        return self.page.locator(f"{scope} table").first.evaluate(_TABLE)

    def row(self, text, card=""):
        scope = f"section[aria-label^='{card}']" if card else "main"
        return self.page.locator(f"{scope} tbody tr", has_text=text).first

    def messages(self):
        return " ".join(self.page.get_by_role("alert").all_text_contents())

    def source_line(self):
        """The file's name and the number of the line that is marked, which must be in sight."""
        return self.page.locator(".source").evaluate(_SOURCE_LINE)

    def figures(self):
        entries = self.page.locator(".figures > div").all()
        pairs = (entry.locator("dt, dd").all_text_contents() for entry in entries)
        return {name: value for name, value, *_ in pairs}

    def traces(self, chart, *keys):
        return self.control(chart).and_(self.page.locator(".chart")).evaluate(_TRACES, keys)

    def points(self):
        (trace,) = self.traces("Ranks in three dimensions", "x", "y", "z", "marker.color")
        trace["z"] = trace["z"] or [None] * len(trace["x"])  # with no WebGL
        return list(zip(*trace.values(), strict=True))
