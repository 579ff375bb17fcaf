"""The page of a Python program."""

import shutil

from support import RECORDINGS, tausample


def test_imports_lead_to_their_line_and_the_flame_graph_knows_python(show, tmp_path):
    recording = shutil.copytree(RECORDINGS / "python/python-perf", tmp_path / "run")
    page = tmp_path / "page.html"
    tausample("view", recording, "-o", page, "--source-dir", RECORDINGS / "sources")
    tab = show(page, "summary")
    assert "Python's lines are estimates" in tab.text("main")
    tab.click_on(tab.page.get_by_text("s numpy ("))
    assert tab.source_line() == "uneven.py:9"
    tab.visit("flame")
    assert "Python library" in tab.text("main")
    tab.type("Search", "<module>")
    tab.press("Enter")
    assert tab.text("main h2").startswith("<module> (uneven.py): ")
