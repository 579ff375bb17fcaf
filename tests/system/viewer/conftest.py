"""The browsers and pages that the viewer's tests share."""

import functools
import shutil

import pytest
from support import RECORDINGS, tausample
from support.browser import Tab, chromium, firefox


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request):
    with request.param() as context:
        yield context


@pytest.fixture
def show(browser):
    """Opens a page at an address, in a tab of its own."""
    tabs = []
    yield lambda path, address: tabs.append(Tab(browser, path, address)) or tabs[-1]
    for tab in tabs:
        tab.close()


@pytest.fixture(scope="session")
def stored_page(tmp_path_factory):
    """Returns the page of a stored recording, with its source text."""

    @functools.cache
    def page_of(name, *options):
        folder = tmp_path_factory.mktemp("page")
        recording = shutil.copytree(RECORDINGS / "version1" / name, folder / name)
        sources = ("--source-dir", RECORDINGS / "sources")
        tausample("view", recording, "-o", folder / "page.html", *sources, *options)
        return folder / "page.html"

    return page_of


@pytest.fixture(scope="module")
def ring(browser, stored_page):
    """Goes to an address of the page of recordings/sources/ring.c, which is opened only once."""
    tab = Tab(browser, stored_page("mpi"), "metadata")
    yield tab.visit
    tab.close()
