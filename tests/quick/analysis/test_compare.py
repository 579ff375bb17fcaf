"""Comparing runs, against profiles whose truth is known."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import tausample
from support.comparisons import HOSTILE, Page, compare, verdicts, write_run, write_study
from support.tau_support import APPLICATION, write_profile

import tausample as library
from tausample.analysis.comparing.noise import FALSE_ALARMS, noise
from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.finding import Finding
from tausample.catalog.groups import Group
from tausample.profile.tree import UNWIND

pytestmark = pytest.mark.usefixtures("folder")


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


def test_the_change_of_single_runs_is_said_in_words():
    runs = write_run("a", {"solve": 1000}), write_run("b", {"solve": 200})
    assert "Elapsed time fell by 80.0%. Only repeats" in tausample("compare", *runs).stdout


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


def test_names_stay_text_in_jupyter():
    runs = write_study()
    for shown in (library.load("n2"), library.compare("n1", "n2"), library.scaling(runs)):
        page = Page(shown._repr_html_())
        assert HOSTILE in page.texts and "table" in page.tags and "img" not in page.tags


def write_ranks(name, work, elapsed):
    """Each rank works for its milliseconds, and spends the rest of `elapsed` in MPI."""
    for rank, time in enumerate(work):
        rows = [(APPLICATION, 1, 2, 0, 1000 * elapsed), ("work", 1, 0, 1000 * time, 1000 * time)]
        waited = 1000 * (elapsed - time)
        write_profile(
            name, [*rows, ("MPI_Barrier()", 1, 0, waited, waited, "MPI")], place=f"{rank}.0.0"
        )
    return name


@pytest.mark.parametrize(
    ("weak", "reference", "computation"), [(False, 800, 800 / 1000), (True, 200, 200 / 250)]
)
def test_a_study_splits_efficiency_into_pops_factors(weak, reference, computation):
    runs = [write_ranks("one", [reference], reference), write_ranks("four", [200] * 3 + [400], 500)]
    study = library.scaling(runs, weak=weak)
    assert study.factors.loc[0].tolist() == pytest.approx([1] * 5 + [reference / 1000])
    assert study.factors.loc[1].to_dict() == pytest.approx(
        {
            "load_balance": 250 / 400,
            "communication": 400 / 500,
            "parallel": 0.5,
            "computation": computation,
            "global": study.runs["efficiency"][1],
            "seconds": 0.5,
        }
    )
    text = compare(*runs, "--scaling", "weak" if weak else "strong").stdout
    assert re.search(r"100% +80% +Computation scaling\n.* most to load balance \(62%\)", text)
    assert re.search(r"100% +62% +Load balance", compare(*runs).stdout)


def test_the_heading_names_the_selection():
    runs, selection = write_study(), ("--under", "serial", "--ranks", "0-1")
    text = compare(*runs, *selection, "-o", "page.html").stdout
    assert text.startswith("Strong scaling over 3 runs: under serial, ranks 0-1\n")
    assert "<title>Strong scaling: under serial, ranks 0-1<" in Path("page.html").read_text()
    assert "\nSelection: under serial, ranks 0-1\n" in compare(*runs[:2], *selection).stdout


@pytest.fixture
def planted_findings(monkeypatch):
    """A rule that finds each timer named `bad...`, at a line that moves, and breaks at `odd`."""

    def find(code, case):
        for site, time in zip(case.data.tree.sites, case.by_node["exclusive"], strict=True):
            if site.function == "odd":
                raise ValueError("odd")
            if site.function.startswith("bad"):
                cause = site._replace(kind=UNWIND, group=Group.USER)
                words = {"message": "", "evidence": "", "advice": "Write more at once."}
                yield Finding(code=code, seconds=time / 1e9, cause=cause, **words)

    monkeypatch.setattr(diagnosis, "codes", lambda: ["small_io"])
    monkeypatch.setattr(diagnosis, "_apply", lambda code, case: list(find(code, case)))


def test_findings_come_and_go(planted_findings):
    write_run("a", {"bad_old [{a.c} {3,0}]": 900, "bad_kept [{a.c} {9,0}]": 500})
    write_run("b", {"bad_new [{a.c} {5,0}]": 300, "bad_kept.isra.0 [{a.c} {19,0}]": 400})
    found = library.compare("a", "b").findings
    assert found[["function", "line", "status", "baseline", "candidate"]].values.tolist() == [
        ["bad_old", 3, "gone", 0.9, 0],
        ["bad_kept", 19, "stays", 0.5, 0.4],
        ["bad_new", 5, "new", 0, 0.3],
    ]
    text = compare("a", "b").stdout
    assert re.search(r"900\.0 +- +gone Small I/O in bad_old \(a\.c:3\)\n", text)
    assert re.search(r"- +300\.0 +new Small I/O in bad_new \(a\.c:5\)\n +Write more at once", text)
    assert re.search(
        r"500\.0 +400\.0 Small I/O in bad_kept", compare("a", "b", "--scaling", "weak").stdout
    )


def test_a_finding_needs_half_of_the_repeats_and_a_rule_that_worked(planted_findings):
    for name, timers in {"a": ["bad"], "b": ["bad", "bad_once"], "c": ["f"], "d": ["odd"]}.items():
        write_run(name, dict.fromkeys(timers, 600))
    write_run("e", {"f": 600})
    text = compare("--baseline", "a", "b", "c", "--candidate", "e").stdout
    assert "gone Small I/O in bad, in 2 of 3 -> 0 of 1 runs" in text
    assert "I/O in bad_once" not in text and "Neither version has" in compare("c", "e").stdout
    result = compare("a", "d")
    assert "unknown Small I/O" in result.stdout and "d: the search for small_io" in result.stderr
