"""Comparing runs, against profiles and programs whose truth is known."""

import functools
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import support
from browser import Tab, chromium
from scipy import stats
from support import ROOT, undisturbed
from tau_support import APPLICATION, write_profile

import tausample as library
from tausample.profile.comparing.noise import FALSE_ALARMS, noise

pytestmark = pytest.mark.usefixtures("folder")

HOSTILE = "<img src=x onerror=alert(1)>$a$"


def compare(*arguments, status=0):
    result = support._in_a_fork(["compare", *map(str, arguments)])
    assert result.returncode == status and "internal error" not in result.stderr, result.stderr
    return result


def write_run(name, timers=(), samples=(), ranks=1, threads=1, events=(), **metadata):
    """Timers have milliseconds, and samples, each of 1 ms, their number."""
    timers, samples = dict(timers), dict(samples)
    outside, context = 1000 * sum(samples.values()), f"{APPLICATION} => [CONTEXT] {APPLICATION}"
    rows = [(APPLICATION, 1, len(timers), outside, outside + 1000 * sum(timers.values()))]
    rows += [(timer, 1, 0, 1000 * time, 1000 * time) for timer, time in timers.items()]
    rows += [(f"{context} => [SAMPLE] {f}", n, 0, 1000 * n, 1000 * n) for f, n in samples.items()]
    for rank, thread in np.ndindex(ranks, threads):
        write_profile(name, rows, events, f"{rank}.0.{thread}", **metadata)
    return name


def verdicts(comparison):
    return dict(zip(comparison.rows["name"], comparison.rows["verdict"], strict=True))


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize(("runs", "steps"), [((1, 1), (1, 1)), ((1, 1), (30, 1)), ((3, 3), (1, 1))])
def test_false_alarms_are_as_rare_as_promised_and_slowdowns_are_found(runs, steps):
    """Twelve functions, from rare to hot. Repeats also differ by 3% in each."""
    random, truth, trials = np.random.default_rng(1), np.geomspace(3, 30_000, 12), 1000

    def flagged(slowdown):
        sides = []
        for count, step, factor in zip(runs, steps, (1, slowdown), strict=True):
            times = truth * factor * random.normal(1, 0.03 * (count > 1), (count, len(truth)))
            sides.append(random.poisson(times / step) * step)
        limits = noise(sides, [np.full(s.shape, n) for s, n in zip(sides, steps, strict=True)])
        return np.abs(sides[1].mean(axis=0) - sides[0].mean(axis=0)) > limits

    assert np.mean([flagged(1).any() for _ in range(trials)]) <= FALSE_ALARMS
    assert np.mean([flagged(1.3)[-1] for _ in range(100)]) >= 0.95


@pytest.mark.parametrize("before", [[100], [100, 104, 98]])
def test_the_noise_of_repeats_is_students(before):
    after = np.array([107, 103, 109, 108])
    sides = [np.array(each, float)[:, None] for each in (before, after)]
    low, high = stats.ttest_ind(after, before).confidence_interval(1 - FALSE_ALARMS)
    assert noise(sides, [side * 0 for side in sides])[0] == pytest.approx((high - low) / 2)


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


def test_rows_match_across_moved_lines_and_clones():
    before = {"f [{a.c} {3}]": 300, "f [{a.c} {4}]": 100, "g(int) [{a.cc} {9}]": 400}
    before |= {"main._omp_fn.0 [{a.c} {1}]": 400, "UNRESOLVED /a/libz.so.1.2 ADDR 0x10": 400}
    before |= {"gone": 200, "rare": 1, "h.partial": 400}
    after = {"f.isra.0 [{b.c} {7}]": 350, "f.part.1.cold [{b.c} {8}]": 50, "h.partial": 420}
    after |= {"g(int) [clone .constprop.0] [{a.cc} {19}]": 800, "main._omp_fn.2 [{a.c} {5}]": 400}
    after |= {"UNRESOLVED /b/libz.so.1.3 ADDR 0x20": 400, "rare": 3}
    write_run("a", {"solve [{a.c} {3,0}]": 100}, before)
    write_run("b", {"solve [{a.c} {8,0}]": 150}, after)
    alike = ("f", "main._omp_fn", "UNRESOLVED libz.so", "h.partial", "all samples")
    assert verdicts(library.compare("a", "b")) == {
        **dict.fromkeys(("selection", "solve", APPLICATION), "noise unknown"),
        **dict.fromkeys(alike, "within noise"),
        **{"g(int)": "slower", "gone": "faster", "rare": "too small"},
    } | {"all samples": "slower"}


def test_the_set_up_comes_first():
    samples = {"UNRESOLVED /lib/libm.so.6": 50}
    write_run("a", {"f": 5}, samples | {"UNRESOLVED /lib/libblas.so.3": 50}, CPU_Type="Old")
    samples |= {"UNRESOLVED /opt/libblas.so.3.12": 50, "UNRESOLVED /lib/libnew.so": 50}
    write_run("b", {"g": 5}, samples, ranks=2, threads=3, CPU_Type="New\x1b")
    front, _, tables = compare("a", "b").stdout.partition("\nTotals\n")
    assert tables and front.splitlines()[3:] == [
        "The set-up differs",
        "  ranks: 1 -> 2",
        "  busy threads in a rank: 1 -> 3",
        "  processor: Old -> New\\x1b",
        "  libblas.so: /lib/libblas.so.3 -> /opt/libblas.so.3.12",
        "  binaries not seen in every run: none -> libnew.so",
        "  timers on one side only: f -> g",
    ]


def test_repeats():
    for number, (shaky, jitter) in enumerate([(100, 0), (160, 1), (130, -1)]):
        write_run(f"old{number}", {"shaky": shaky, "slow": 100 + jitter, "fast": 100 - jitter})
        write_run(f"new{number}", {"shaky": shaky + 20, "slow": 110 + jitter, "fast": 80 + jitter})
    old, new = ([f"{side}{number}" for number in range(3)] for side in ("old", "new"))
    assert verdicts(library.compare(old, new)) == {
        **dict.fromkeys(("selection", "shaky"), "within noise"),
        **{"slow": "slower", "fast": "faster", APPLICATION: "too small"},
    }
    text = compare("--baseline", *old, "--candidate", *new).stdout
    assert re.search(r"100\.0 +110\.0 +\+10\.0 +\+10\.0 +[\d.]+ +slower slow\n", text)
    each = ["--baseline=old0", "old1", "--candidate", *new, "--baseline", "old2", "-n", 20]
    assert compare(*each).stdout == text
    failure = compare("--baseline", *old, "--candidate", *new, "--fail-over", 1, status=1).stderr
    assert "time grew by 3.03%, which is over --fail-over 1, though within the noise." in failure


def test_fail_over_is_about_the_selection():
    write_run("a", {"solve": 100, "output": 900})
    write_run("b", {"solve": 110, "output": 890})
    compare("a", "b", "--fail-over", 0)
    compare("a", "b", "--under", "solve", "--fail-over", 10)
    result = compare("a", "b", "--under", "solve", "--fail-over", 9.9, status=1)
    assert "elapsed time" in result.stdout and "grew by 10.00%" in result.stderr
    compare("b", "a", "--under", "solve", "--fail-over", 0)


def test_only_the_sampled_metric_has_sampling_noise():
    for name, faults in (("a", 1000), ("b", 9000)):
        for metric, amount in (("TIME", 50_000), ("FAULTS", faults)):
            rows = [(APPLICATION, 1, 0, amount, amount), ("[SAMPLE] f", 50, 0, amount, amount)]
            write_profile(f"{name}/MULTI__{metric}", rows, metric=metric)
    assert verdicts(library.compare("a", "b"))["f"] == "within noise"
    assert verdicts(library.compare("a", "b", metric="FAULTS"))["f"] == "noise unknown"


def test_a_counter_in_place_of_time():
    for name, count in (("a", 1000), ("b", 1200)):
        write_profile(
            name, [(APPLICATION, 1, 1, 0, count), ("f", 1, 0, count, count)], metric="OPS"
        )
    assert "Compare another metric: OPS." in compare("a", "b", status=2).stderr
    result = compare("a", "b", "--metric", "OPS", "--fail-over", 19, status=1)
    assert re.search(r"1,000 +1,200 +\+200 +\+20\.0 .* f\n", result.stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a", "two runs or more"),
        ("--baseline a b", "both --baseline and --candidate"),
        ("a --baseline a --candidate b", "both --baseline and --candidate"),
        ("--baseline a ./a --candidate b", "given twice"),
        ("--baseline a --candidate b -o x.html", "no --baseline"),
        ("a b a --fail-over 5", "not with a scaling study"),
        ("a b --fail-over nan", "not a number"),
        ("a missing --fail-over 5", "missing"),
        ("a b --under f --fail-over 5", "b: --under 'f' is no timer"),
        ("a b --metric cycles", "a has no metric cycles"),
        ("a b -o a/profile.0.0.0", "never overwritten"),
    ],
)
def test_its_own_failures_exit_with_2(arguments, message):
    write_run("a", {"f": 1})
    write_run("b", {"g": 9})
    assert message in compare(*arguments.split(), status=2).stderr


def write_study():
    """Work that divides, a part that does not, and messages that grow."""
    for ranks in (1, 2, 4):
        timers = {HOSTILE: 800 // ranks, "serial": 100, "MPI_Allreduce()": 25 * ranks}
        size = 4000 // ranks
        events = [
            ("alloc Grid", 2, size, size, size, 2 * size**2),
            ("alloc Halo", 1, 64, 64, 64, 4096),
        ]
        events.append(("live Grid", 2, 2 * size, size, 1.5 * size, 5 * size**2))
        write_run(f"n{ranks}", timers, ranks=ranks, events=events)
    return ["n4", "n1", "n2"]


def test_a_scaling_study():
    study, times = library.scaling(write_study()), np.array([0.925, 0.55, 0.4])
    assert study.runs["ranks"].tolist() == [1, 2, 4] and study.setup.empty
    assert study.runs["time"].tolist() == pytest.approx(times)
    assert study.runs["speed_up"].tolist() == pytest.approx(0.925 / times)
    assert study.runs["efficiency"].tolist() == pytest.approx(0.925 / times / [1, 2, 4])
    assert study.breakdown.sum(axis=1).tolist() == pytest.approx(times)
    assert study.breakdown["MPI_Allreduce()"].tolist() == pytest.approx([0.025, 0.05, 0.1])
    found = study.correlations.set_index("name")["correlation"]
    assert found[HOSTILE] == pytest.approx(stats.pearsonr([8, 4, 2], times)[0])
    assert found["MPI_Allreduce()"] == pytest.approx(stats.pearsonr([1, 2, 4], times)[0])
    assert np.isnan(found["serial"])
    grid = study.memory[study.memory["class"] == "Grid"][["ranks", "allocated", "peak"]]
    assert grid.values.tolist() == [[1, 8000, 8000], [2, 4000, 4000], [4, 2000, 2000]]
    weak = library.scaling(["n1", "n4"], weak=True)
    assert weak.runs[["speed_up", "efficiency"]].values[1] == pytest.approx([9.25, 2.3125])
    assert weak.correlations["correlation"].isna().all()

    text = compare("n4", "n1", "n2").stdout
    for line in (
        r"4 +1 +400\.0 +2\.31 +58% n4",
        r"2\.7 +9\.1 +25\.0 MPI_Allreduce\(\)",
        r"-0\.91 +25\.0 +50\.0 +100\.0 MPI_Allreduce\(\)",
        r"8,000 4,000 2,000 Grid",
    ):
        assert re.search(line, text), text
    assert "Weak scaling over 2 runs" in compare("n1", "n4", "--scaling", "weak").stdout
    assert "same size" in compare("n1", "n1", "n1").stderr


def test_scaling_by_threads_with_samples():
    write_run("one", {"MPI_Recv()": 10}, {"f": 390})
    write_run("four", {"MPI_Recv()": 10}, {"f": 115}, threads=4)
    study = library.scaling(["one", "four"])
    assert study.runs[["workers", "efficiency"]].values[1] == pytest.approx([4, 0.8])
    assert study.breakdown.loc[1].to_dict() == pytest.approx({"f": 0.115, "MPI_Recv()": 0.01})


def test_a_recordings_breakdown_counts_mpi_calls_whole(hybrid):
    profile = library.load(hybrid)
    study = library.scaling([profile.select(ranks=0), profile])
    assert study.runs["ranks"].tolist() == [1, 2]
    assert study.breakdown.sum(axis=1).tolist() == pytest.approx(study.runs["time"].tolist())
    assert {"step", "MPI_Barrier()"} <= set(study.breakdown)
    assert "opal_progress" not in study.breakdown
    whole = study.events["timer", "MPI_Barrier()"][1]
    assert study.breakdown["MPI_Barrier()"][1] == pytest.approx(whole, rel=0.2)


def test_the_charts_are_drawn_offline(folder):
    compare(*write_study(), "-o", "study.html")
    with chromium() as context:
        tab = Tab(context, "study.html", "")
        page = Page(tab.page.content())
        assert not tab.errors and len(tab.requests) == 1
        assert tab.page.locator(".chart.js-plotly-plot").count() == 8
        for chart in tab.page.locator(".chart").all():  # long names leave the plot its room
            plot, legend = (chart.locator(part).bounding_box() for part in (".nsewdrag", ".legend"))
            assert plot["width"] > 0.75 * chart.bounding_box()["width"] and plot["height"] > 150
            assert legend["y"] > plot["y"] + plot["height"]
    assert {"Speed-up", "2.31", "58%", "-0.91", "Grid", HOSTILE} <= set(page.texts)
    assert "MPI_Allreduce() (r = -0.91)" in page.texts and "img" not in page.tags


def test_names_stay_text_in_jupyter():
    runs = write_study()
    for shown in (library.load("n2"), library.compare("n1", "n2"), library.scaling(runs)):
        page = Page(shown._repr_html_())
        assert HOSTILE in page.texts and "table" in page.tags and "img" not in page.tags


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
