"""Drives a page in Debian's Chromium, which has no network, and reads what it shows."""

import contextlib
import re
from pathlib import Path

from playwright.sync_api import sync_playwright
from support import ROOT

_TABLE = """table => [...table.tBodies[0].rows].map(row => Object.fromEntries([
    ...[...table.rows[0].cells].map((title, at) => [title.textContent, row.cells[at].textContent]),
    ["whole", row.querySelector(".name")?.title],
    ["level", row.ariaLevel],
    ["current", row.ariaSelected === "true" || row.ariaCurrent === "true"],
]))"""
_TRACES = """(chart, keys) => chart.data.map(trace => Object.fromEntries(keys.map(key => {
    const value = key.split(".").reduce((part, name) => part[name], trace);
    return [key, Array.from(value)];
})))"""


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=ROOT / "tools/offline-chromium")
        context = browser.new_context(viewport={"width": 1300, "height": 800})
        context.set_default_timeout(90_000)
        yield context


def number(text):
    return float(re.search(r"-?[\d,]*\.?\d+", text)[0].replace(",", ""))


class Tab:
    """Each action returns once the page has drawn its result."""

    def __init__(self, context, path, view):
        self.page, self.errors, self.requests = context.new_page(), [], []
        self.page.on("pageerror", self.errors.append)
        self.page.on("console", lambda each: each.type == "error" and self.errors.append(each.text))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.goto(f"{Path(path).resolve().as_uri()}#{view}")
        self.drawn()

    def drawn(self):
        self.page.wait_for_selector("main[aria-busy=false]", state="attached")
        self.page.evaluate("chartsDrawn()")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.drawn()

    def click(self, label):
        self.page.get_by_role("button", name=re.compile(rf"^{re.escape(label)}( .)?$")).click()
        self.drawn()

    def control(self, label):
        return self.page.get_by_label(label, exact=True)

    def choose(self, label, option):
        self.control(label).select_option(label=option)
        self.drawn()

    def enter(self, label, text):
        self.control(label).fill(str(text))
        self.control(label).blur()
        self.drawn()

    def drag(self, chart, start, end):
        """From one place to another, each as shares of the plot's width and height."""
        box = self.control(chart).locator(".nsewdrag").bounding_box()
        (x, y), (to_x, to_y) = (
            (box["x"] + across * box["width"], box["y"] + down * box["height"])
            for across, down in (start, end)
        )
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        self.page.mouse.move(to_x, to_y, steps=3)
        self.page.mouse.up()

    def text(self, selector="main"):
        return self.page.locator(selector).first.text_content()

    def table(self, card=""):
        """Rows by heading, with the name that shows on hover as `whole`."""
        scope = f"section[aria-label^='{card}']" if card else "main"
        return self.page.locator(f"{scope} table").first.evaluate(_TABLE)

    def figures(self):
        entries = self.page.locator(".figures > div").all()
        pairs = (entry.locator("dt, dd").all_text_contents() for entry in entries)
        return {name: value for name, value, *_ in pairs}

    def traces(self, chart, *keys):
        return self.control(chart).and_(self.page.locator(".chart")).evaluate(_TRACES, keys)

    def points(self):
        (trace,) = self.traces("Ranks in three dimensions", "x", "y", "z", "marker.color")
        return list(zip(*trace.values(), strict=True))
