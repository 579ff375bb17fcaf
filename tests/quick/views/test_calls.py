"""The calls view and the tree view, against recordings whose truth is known."""

import re
from typing import NamedTuple

import pytest
from support import RECORDINGS, tausample
from support.scripted_recording import ScriptedRecording
from support.stack_profiles import frame
from support.tau_support import APPLICATION, write_profile

import tausample as library
from tausample.analysis import headline
from tausample.analysis.calls import tree as call_tree
from tausample.analysis.calls.stacks import function_label
from tausample.analysis.rank_means import Summary
from tausample.profile.tree import ROOT
from tausample.recording.schema import Cause

pytestmark = pytest.mark.usefixtures("folder")


class Row(NamedTuple):
    total: float
    own: float
    running: float
    blocked: float
    preempted: float
    calls: str


def calls(source, *options, columns=Row):
    """The view's rows by their paths, such as `main > solve`."""
    text = tausample("report", source, "--view", "calls", *options).stdout
    found, path = {}, []
    for line in text.partition("---\n")[2].splitlines():
        *cells, rest = line.split(None, len(columns._fields) + 1)
        if re.fullmatch(r"\d[\d.]*", cells[0]):
            guides, name = re.fullmatch(r"((?:\| )*)(.*)", rest).groups()
            path[len(guides) // 2 :] = [name]
            times = (float(cell.replace(",", "")) for cell in cells[1:-1])
            found[" > ".join(path)] = columns(*times, cells[-1])
    return found


def finished(recording, length):
    recording.end_slice(length)
    recording.end()
    return "run"


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("wait<main()::<lambda()> >", "wait<main()::<lambda()> >"),
        ("a::(anonymous namespace)::f", "a::(anonymous namespace)::f"),
        ("void wait<main()::<lambda()> >(int) const", "wait<main()::<lambda()> >"),
        ("void f(T) [with T = std::vector<int>]", "f"),
        ("operator()", "operator() in a.cpp"),
    ],
)
def test_a_cpp_name_loses_only_its_parameters(function, expected):
    assert function_label(frame(function, "/u/app", "/u/a.cpp", 3)).function == expected


def test_a_timer_and_its_functions_frames_are_one_row():
    run = ScriptedRecording("run")
    run.time("f=solve", 7, 800)
    run.sample("main:5 step:9 solve:20", 100, "f=solve")
    run.sample("main:5 step:9 solve:21 dot:30", 400, "f=solve")
    run.wait("main:5 step:9 solve:22 libc.so.6!usleep libc.so.6!nanosleep", 200, "f=solve")
    run.wait("main:5 step:9 solve:21 dot:30", 90, "f=solve", cause=Cause.PREEMPTED)
    run.sample("main:6 output:40", 150)
    assert calls(finished(run, 1000)) == {
        "main": Row(950, 0, 660, 200, 90, "-"),
        "main > step": Row(800, 0, 510, 200, 90, "-"),
        "main > step > solve": Row(800, 110, 510, 200, 90, "7"),
        "main > step > solve > dot": Row(490, 490, 400, 0, 90, "-"),
        "main > step > solve > usleep [libc.so.6]": Row(200, 200, 0, 200, 0, "-"),
        "main > output": Row(150, 150, 150, 0, 0, "-"),
        "[not sampled]": Row(50, 50, 50, 0, 0, "-"),
    }


def test_call_sites_divide_an_mpi_call_exactly_even_where_no_sample_fell():
    run, inside = ScriptedRecording("run"), "libmpi.so.40!PMPI_Send libopen-pal.so.40!opal_progress"
    run.time("MPI_Send@halo:12", 30, 300)
    run.time("MPI_Send@gather:22", 5, 100)
    run.sample(f"main:5 halo:12 {inside}", 280, "MPI_Send@halo:12")
    run.sample("main:6 gather:21", 600)
    rows = calls(finished(run, 1000))
    assert rows["main > halo > MPI_Send()"] == Row(300, 300, 300, 0, 0, "30")
    assert rows["main > gather > MPI_Send()"] == Row(100, 100, 100, 0, 0, "5")
    assert rows["main"].total == 1000 and len(rows) == 5
    unfolded = calls("run", "--unfold", "libopen-pal")
    assert unfolded["main > halo > MPI_Send() > opal_progress"].total == 280
    assert (
        "--unfold 'x' is no module"
        in tausample("report", "run", "--view", "calls", "--unfold", "x", status=2).stderr
    )


def test_counts_that_samples_have_divided_are_marked():
    run = ScriptedRecording("run")
    run.time("f=pack", 40, 400)
    run.sample("main:5 east:10 pack:3", 300, "f=pack")
    run.sample("main:6 west:20 pack:3", 100, "f=pack")
    rows = calls(finished(run, 400))
    assert [rows[f"main > {side} > pack"].calls for side in ("east", "west")] == ["~30", "~10"]


def test_a_named_timer_stands_beneath_the_calls_that_were_seen_outside_it():
    run = ScriptedRecording("run")
    run.time("phase", 2, 600)
    run.sample("main:5 step:10 relax:30", 600, "phase")
    run.sample("main:5 step:12 relax:30", 400)
    assert {path: row.total for path, row in calls(finished(run, 1000)).items()} == {
        "main": 1000,
        "main > step": 1000,
        "main > step > phase": 600,
        "main > step > phase > relax": 600,
        "main > step > relax": 400,
    }


def test_threads_begin_at_their_routines_and_recursion_is_one_row():
    run = ScriptedRecording("run")
    run.sample("main:1 walk:2 walk:2 walk:3", 400)
    run.sample("libc.so.6!clone3 libc.so.6!start_thread worker:8 libm.so.6!pow libm.so.6!log", 600)
    assert list(calls(finished(run, 1000))) == [
        "worker",
        "worker > pow [libm.so.6]",
        "main",
        "main > walk",
    ]


def test_an_exact_timer_prevails_over_its_few_samples():
    run = ScriptedRecording("run")
    run.time("f=brief", 1, 10)
    run.sample("main:1 brief:2 inner:3", 30, "f=brief")
    rows = calls(finished(run, 100))
    assert rows["main > brief"].total == rows["main > brief > inner"].total == 10


@pytest.mark.parametrize("name", ["mpi", "openmp", "io", "perf", "crash"])
def test_the_figures_are_those_of_the_other_views(name):
    data = library.load(RECORDINGS / "version1" / name).select()._data
    summary, wall_time = Summary(data), headline.of_profile(data).wall_time
    tree = call_tree.build(summary)
    whole = [wall_time.seconds, wall_time.blocked_seconds, wall_time.preempted_seconds]
    assert tree.amounts[ROOT, :3] * summary.rank_count / 1e9 == pytest.approx(whole, rel=0.005)
    assert tree.own_time.sum() == pytest.approx(summary.total)
    timers = [row for row in summary.flat() if row.site.kind == "timer"]
    named = [row for row in timers if row.site.group in ("manual", "mpi")]
    for timer in named:
        rows = [n for n, site in enumerate(tree.rows.sites) if site.function == timer.site.function]
        assert tree.amounts[rows, 0].sum() == pytest.approx(timer.inclusive, rel=0.01, abs=1e6)
        assert tree.calls[rows].sum() == pytest.approx(timer.calls)
    assert named


def test_the_stored_programs_have_the_shape_of_their_source():
    ring = calls(RECORDINGS / "version1/mpi", "--min-percent", 0)
    for call in ("MPI_Irecv()", "MPI_Send()", "MPI_Wait()"):
        assert ring[f"main > step > exchange > {call}"].calls == "4"
    assert ring["main > step > MPI_Allreduce()"].calls == "4" and "main > step > assemble" in ring
    team, region = calls(RECORDINGS / "version1/openmp"), "[OpenMP Parallel Region] team.c:40"
    assert team[f"main > step > {region}"].calls == team["main > step > prepare"].calls == "4"
    assert f"main > step > {region} > relax" in team and "writer > wait for results" in team


def test_a_tau_profile_without_call_paths_keeps_its_inclusive_times():
    class TauRow(NamedTuple):
        total: float
        own: float
        calls: str

    timers = [("main", 1, 3, 100_000, 1_000_000), ("work", 1, 2, 100_000, 600_000)]
    timers += [("dot", 4, 0, 800_000, 800_000), (APPLICATION, 1, 1, 0, 1_000_000)]
    write_profile("tau", timers)
    assert calls("tau", columns=TauRow) == {
        "main": (1000, 100, "1"),
        "main > dot": (800, 800, "4"),
        "main > work": (600, 100, "1"),
    }


@pytest.fixture
def spread():
    """No line of `smooth` has 0.5% of the time, and long waits outweigh all the samples."""
    run = ScriptedRecording("run")
    for line in range(100):
        run.sample(f"main:5 step:9 smooth:{line + 100}", 4 if line == 42 else 3)
    for line in range(10):
        run.wait(f"main:{line + 10} libc.so.6!sleep", 469 if line else 478)
    return finished(run, 5000)


def tree_rows(source, *options):
    text = tausample("report", source, "--view", "tree", *options).stdout
    return re.findall(r"\[[A-Z]+\] .*|\.TAU.*|\.\.\. and .*", text)


@pytest.mark.parametrize("options", [(), ("--min-percent", 50), ("-n", 2), ("-n", 9)])
def test_the_tree_reaches_its_hottest_sample_from_main(spread, options):
    rows = tree_rows(spread, *options)
    at = rows.index("[SAMPLE] smooth [{a.c} {142}]")
    assert rows[at - 2 : at] == ["[UNWIND] main [{a.c} {5}]", "[UNWIND] step [{a.c} {9}]"]
    assert not any("_start" in row for row in rows)


def test_only_a_given_limit_cuts_a_tree(spread):
    assert len(tree_rows(spread)) == 26 and len(tree_rows(spread, "--min-percent", 0)) == 125
    *rows, last = tree_rows(spread, "-n", 9)
    assert len(rows) == 9 and last == "... and 17 more; --limit 0 shows all."
    assert list(calls(spread, "-n", 2)) == ["main", "main > sleep [libc.so.6]"]
