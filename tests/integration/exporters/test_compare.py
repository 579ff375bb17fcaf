"""Comparing real recordings, and showing the result in a browser and in a notebook."""

import functools
import re

import pytest
from support import ROOT, undisturbed
from support.browser import Tab, chromium
from support.comparisons import HOSTILE, Page, compare, verdicts, write_study

import tausample as library

pytestmark = pytest.mark.usefixtures("folder")


def test_real_programs(perf, build):
    same, slower = build("versions.c"), build("versions.c", "-DSLOWER")
    runs = (functools.partial(perf.run, each, rate=1000) for each in (same, same, slower))
    first, second, third = (undisturbed(run).path for run in runs)
    alike = library.compare(first, second)
    assert verdicts(alike)["steady"] == verdicts(alike)["changing"] == "within noise"
    assert alike.setup.empty
    changed = library.compare(first, third)
    assert (
        verdicts(changed)["steady"] == "within noise" and verdicts(changed)["changing"] == "slower"
    )
    assert changed.rows.set_index("name")["percent"]["changing"] == pytest.approx(100, abs=40)
    assert {"command", "versions"} <= set(changed.setup["aspect"])
    assert re.search(r" slower changing\n", compare(first, third).stdout)
    inside = library.compare(*(library.load(p).select(under="changing*") for p in (first, third)))
    assert inside.rows["noise"][0] > 0


def test_a_recordings_breakdown_counts_mpi_calls_whole(hybrid):
    profile = library.load(hybrid)
    study = library.scaling([profile.select(ranks=0), profile])
    assert study.runs["ranks"].tolist() == [1, 2]
    assert study.breakdown.sum(axis=1).tolist() == pytest.approx(study.runs["time"].tolist())
    assert {"step", "MPI_Barrier()"} <= set(study.breakdown)
    assert "opal_progress" not in study.breakdown
    whole = study.events["timer", "MPI_Barrier()"][1]
    assert study.breakdown["MPI_Barrier()"][1] == pytest.approx(whole, rel=0.2)


# Each name's colour in each chart, without any correlation after the name.
COLOURS_BY_NAME = """() => {
  const found = {};
  const charts = [...document.querySelectorAll(".js-plotly-plot")];
  for (const trace of charts.flatMap((each) => each.data))
    if (trace.marker) (found[trace.name.replace(/ \\(r = .*/, "")] ??= []).push(trace.marker.color);
  return found;
}"""


def test_the_charts_are_drawn_offline(folder):
    compare(*write_study(), "-o", "study.html")
    with chromium() as context:
        tab = Tab(context, "study.html", "")
        page = Page(tab.page.content())
        assert not tab.errors and len(tab.requests) == 1
        assert tab.page.locator(".chart.js-plotly-plot").count() == 9
        for chart in tab.page.locator(".chart").all():  # long names leave the plot its room
            plot, legend = (chart.locator(part).bounding_box() for part in (".nsewdrag", ".legend"))
            assert plot["width"] > 0.75 * chart.bounding_box()["width"] and plot["height"] > 150
            assert legend["y"] > plot["y"] + plot["height"]
        colours = tab.page.evaluate(COLOURS_BY_NAME)
    assert len(set(colours["serial"])) == 1 < len(colours["serial"])
    assert len({own[0] for own in colours.values()} - {colours["measured"][0]}) >= 3
    assert all(len(set(own)) == 1 for own in colours.values()), colours
    assert {"Strong scaling", "Load balance", "Computation scaling", "75%"} <= set(page.texts)
    assert {"Speed-up", "2.31", "58%", "-0.91", "Grid", HOSTILE} <= set(page.texts)
    assert "MPI_Allreduce() (r = -0.91)" in page.texts and "img" not in page.tags


def test_the_example_notebook(monkeypatch, folder):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples/heat.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(folder))
    nbclient.execute(notebook, cwd=ROOT / "examples", timeout=None, startup_timeout=200)
    shown = [{k: v for each in c.outputs for k, v in each.get("data", {}).items()} for c in cells]
    assert all("relax" in each["text/html"] for each in shown[:-1]) and "image/png" in shown[-1]
