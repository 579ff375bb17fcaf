"""--metrics without root, where threads read their own counters. See programs/counting.c."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import Recording, TauProfile, as_ordinary_user, tausample, undisturbed
from support.sessions import tuned

FAULTS = ["--metrics", "page-faults"]
ROOT_TIMER = ".TAU application"
PAGES = 2000
# The runtime's own pages, and the first touches of the program's code and stack.
SLACK = 12
# Without locked memory, the events are read through descriptors.
UNMAPPED = ["prlimit", "--memlock=0"]
FOLLOWING = ("sampler.backends.perf.sizing", "_INHERITED_SETS", 0)


@pytest.fixture(scope="module")
def counting(build, tau_flags):
    return build("counting.c", *tau_flags["cflags"], "-fopenmp")


def record(perf, *command, options=FAULTS, **more):
    return undisturbed(lambda: perf.run(*command, options=options, rate=None, **more))


def rows_of(recording, metric="page-faults", kind="timer"):
    table = recording.table
    return table[(table["metric"] == metric) & (table["kind"] == kind)]


def counts(recording, side="inclusive", **which):
    return rows_of(recording, **which).groupby("function")[side].sum()


def about(count, slack=SLACK):
    return pytest.approx(count, abs=slack)


def perf_stat(*command):
    """Returns the page faults that `perf stat` counts for an ordinary user."""
    stat = [*as_ordinary_user(), "perf", "stat", "-x,", "-e", "page-faults:u", *map(str, command)]
    return int(subprocess.run(stat, capture_output=True, text=True).stderr.split(",")[0])


def test_page_faults_by_function_agree_with_perf_stat(perf, counting):
    pages = {"assemble": 40_000, "solve": 80_000, "refine": 60_000}
    idle = perf_stat(counting, "functions", 0, 0, 0)
    truth = {}
    for function in pages:
        alone = [count if name == function else 0 for name, count in pages.items()]
        truth[function] = perf_stat(counting, "functions", *alone) - idle
    whole = idle + sum(truth.values())

    timed = record(perf, counting, "functions", *pages.values())
    assert counts(timed)[list(pages)].to_dict() == pytest.approx(truth, abs=SLACK)
    assert timed.info["metrics"]["page-faults"] == pytest.approx(whole, rel=0.01)
    assert timed.info["metrics"]["page-faults"] == counts(timed)[ROOT_TIMER]
    assert timed.info["estimated_metrics"] == []

    options = [*FAULTS, "--no-preload"]
    sampled = record(perf, counting, "functions", *pages.values(), options=options)
    for recording in (timed, sampled):
        by_samples = counts(recording, "exclusive", kind="sample")[list(pages)]
        assert by_samples.to_dict() == pytest.approx(truth, rel=0.05)
    assert counts(sampled)[ROOT_TIMER] == pytest.approx(whole, rel=0.05)
    assert sampled.info["estimated_metrics"] == ["page-faults"]


@pytest.mark.parametrize("locked_bytes", [0, 64 << 10], ids=["one group", "a page and a group"])
def test_timers_have_exact_counts_in_every_output(perf, counting, locked_bytes):
    limits = ["prlimit", f"--memlock={locked_bytes}"]
    options = ["--metrics", "page-faults,minor-faults:u"]
    recording = record(perf, *limits, counting, "nested", 10 * PAGES, options=options)
    for metric in ("page-faults", "minor-faults:u"):
        own = counts(recording, "exclusive", metric=metric)
        assert (own["outer"], own["inner"]) == (about(10 * PAGES), about(20 * PAGES))
        assert own[ROOT_TIMER] == pytest.approx(30 * PAGES, rel=0.02)
    assert not recording.complaints
    assert "in user mode" in recording.result.stderr
    assert recording.info["user_mode_metrics"] == ["page-faults"]
    assert recording.profile.metrics["is_user_mode_only"].tolist() == [False, True, False]
    assert (
        "In user mode only: page-faults\n"
        in tausample("report", recording.path, "--view", "flat").stdout
    )
    tausample("export", recording.path, "--format", "tau", "-o", "tau")
    exported = TauProfile("tau/MULTI__page-faults/profile.0.0.0")
    assert exported.values["outer"][3] == counts(recording)["outer"]


def test_samples_stand_in_where_no_reading_reaches(perf, counting):
    recording = record(perf, counting, "unread", 20 * PAGES, status=137)
    rows = rows_of(recording).set_index(["name", "function"])["exclusive"]
    for row in (("counting", ROOT_TIMER), ("counting", "open"), ("untimed", ROOT_TIMER)):
        assert rows[row] == pytest.approx(20 * PAGES, rel=0.1)
    assert recording.info["estimated_metrics"] == ["page-faults"]
    assert "page-faults: ~" in recording.result.stderr


def test_an_attached_process_has_estimated_counts(perf, counting, start):
    program = start(*perf.prefix, counting, "prompted", 20 * PAGES)
    assert program.stdout.readline() == "ready\n"
    recorder = perf.attach(start, program.pid, "-o", "attached", *FAULTS)
    program.communicate("\n")
    assert recorder.wait() == 0
    recording = Recording("attached")
    assert counts(recording)[ROOT_TIMER] == pytest.approx(20 * PAGES, rel=0.05)
    assert recording.info["estimated_metrics"] == ["page-faults"]


@pytest.mark.parametrize(
    ("constants", "options"),
    [([], FAULTS), ([FOLLOWING], FAULTS), ([], ["--ebs-source", "page-faults"])],
    ids=["inherited", "followed", "as the source"],
)
def test_short_threads_and_processes_add_up_to_perf_stat(perf, counting, constants, options):
    command = [str(counting), "brief", "300"]
    subprocess.run(
        [*perf.prefix, *tuned(*constants), "run", "-o", "out", *options, *command], check=True
    )
    recording = Recording("out")
    total = recording.info["metrics"]["page-faults"]
    assert total == pytest.approx(perf_stat(*command), rel=0.03)
    assert total == counts(recording)[ROOT_TIMER]
    assert counts(recording)["between"] == about(300 * 100, slack=100)
    assert rows_of(recording)["exclusive"].min() >= 0
    assert recording.info["estimated_metrics"] == ["page-faults"]
    if options == FAULTS and not constants:
        sampled = counts(recording, "exclusive", kind="sample")
        # A thread whose start was not read in time is among those of unknown start.
        assert sampled["[estimate] brief_thread"] > 0
        assert sampled.filter(regex="brief_thread|unknown start").sum() > 300 * 200 / 2


def test_short_threads_of_an_attached_process_add_up_to_perf_stat(perf, counting, start):
    truth = perf_stat(counting, "brief", 300) - perf_stat(counting, "brief", 0)
    program = start(*perf.prefix, counting, "prompted-brief", 300)
    assert program.stdout.readline() == "ready\n"
    recorder = perf.attach(start, program.pid, "-o", "attached", *FAULTS)
    program.communicate("\n")
    assert recorder.wait() == 0
    assert Recording("attached").info["metrics"]["page-faults"] == pytest.approx(truth, rel=0.03)


def test_the_delay_has_no_counts(perf, counting):
    recording = record(perf, counting, "nested", PAGES, options=[*FAULTS, "--delay", 600])
    assert recording.info["metrics"] == {"page-faults": 0}


def test_short_threads_have_their_own_counts_and_leave_no_events(perf, counting):
    recording = record(perf, counting, "threads", 400)
    work = rows_of(recording).query("function == 'work'")["inclusive"]
    assert sorted(work) == about(sorted(list(range(10, 201, 10)) * 20), slack=4)
    assert 0 < int(recording.result.stdout) <= 60
    assert not recording.info["counters"].get("counter_threads_lost")


@pytest.mark.parametrize(("limits", "visible"), [([], 0), (UNMAPPED, 1)], ids=["mapped", "not"])
def test_the_programs_descriptors_stay_its_own(perf, counting, limits, visible):
    recording = record(perf, *limits, counting, "descriptors", PAGES)
    found, next_descriptor, unread, still_open = map(int, recording.result.stdout.split())
    assert (found, next_descriptor, unread, still_open) == (visible, 3, 1000, visible)
    assert counts(recording)[["before", "after"]].tolist() == about([PAGES, 2 * PAGES])


def test_reading_counters_is_none_of_the_programs_io(perf, counting):
    command = [*UNMAPPED, counting, "functions", 0, 0, 0]
    without = record(perf, *command, options=["--io"]).info["io"]
    counted = record(perf, *command, options=["--io", *FAULTS]).info["io"]
    # Its 400 readings have 32 bytes each. The runtime's reading of /proc varies a little.
    assert counted["other_bytes_read"] == about(without["other_bytes_read"], slack=1000)


def test_a_thread_without_counters_is_counted_and_estimated(perf, counting):
    limits = [*UNMAPPED, "--nofile=7"]
    recording = record(perf, *limits, counting, "nested", 10 * PAGES)
    assert recording.info["counters"]["counter_threads_lost"] == 1
    assert "could not read their own counters: 1." in recording.result.stderr
    assert counts(recording)["outer"] == pytest.approx(30 * PAGES, rel=0.1)
    assert recording.info["estimated_metrics"] == ["page-faults"]


def test_a_pause_has_no_counts(perf, counting):
    found = counts(record(perf, counting, "pauses", 10 * PAGES))
    assert (found["pauser"], found["later"]) == (about(20 * PAGES), about(10 * PAGES))
    assert found["bystander"] == pytest.approx(20 * PAGES, rel=0.1)


@pytest.mark.parametrize(("limits", "visible"), [([], 0), (UNMAPPED, 1)], ids=["mapped", "not"])
def test_a_child_counts_for_itself_before_and_after_its_exec(perf, counting, limits, visible):
    recording = record(perf, *limits, counting, "children", PAGES)
    found = counts(recording)
    assert found["parent"] == about(2 * PAGES, slack=40)  # the fork makes its pages read-only
    assert (found["child"], found["outer"]) == (about(2 * PAGES), about(3 * PAGES))
    assert int(recording.result.stdout) == visible


def test_switches_and_cpu_time_agree_with_the_kernels_account(perf, counting):
    recording = record(perf, counting, "switches", 500, options=["--metrics", "cs,cpu-clock"])
    timed, untimed, cpu_time = map(int, recording.result.stdout.split())
    assert timed >= 500 and counts(recording, metric="cs")["naps"] == about(timed, slack=3)
    roots = rows_of(recording, "cs").query("function == @ROOT_TIMER").sort_values("thread")
    assert roots["inclusive"].tolist() == pytest.approx([timed, untimed], abs=30)
    clock = counts(recording, metric="cpu-clock")
    assert clock["naps"] == pytest.approx(cpu_time, rel=0.05)
    assert clock[ROOT_TIMER] > clock["naps"]
    assert recording.info["user_mode_metrics"] == []


def test_openmp_and_the_compilers_timers_have_counts(perf, build, tau_flags):
    program = build("counting.c", *tau_flags["cflags"], "-fopenmp", "-finstrument-functions")
    rows = rows_of(record(perf, program, "region", PAGES))
    assert rows.query("function == 'solve'")["inclusive"].tolist() == about([PAGES] * 3)
    tasks = rows[rows["function"].str.startswith("OpenMP_Implicit_Task")]
    assert tasks["inclusive"].tolist() == about([PAGES] * 3, slack=30)
    assert rows["exclusive"].min() >= 0


def test_a_sandbox_ends_the_readings_but_not_the_program(perf, build):
    options = ["--metrics", "page-faults,cs"]
    recording = record(perf, build("allow_list.c", "-fopenmp"), "later", options=options)
    assert recording.result.stdout == "0 3\n"
    assert recording.info["counters"]["counter_threads_lost"] >= 1


def test_pythons_timers_have_counts(perf):
    script = f"""
import mmap, tausample
memory = mmap.mmap(-1, {PAGES} * 4096, mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_NOHUGEPAGE)
with tausample.timer("fill"):
    memory[::4096] = bytes({PAGES})
"""
    assert counts(record(perf, sys.executable, "-c", script))["fill"] == about(PAGES, slack=30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metrics", "cpu-migrations"], "cpu-migrations in the kernel needs the bpf backend"),
        (["--metrics", "page-faults:k"], "page-faults in the kernel needs the bpf backend"),
        (["--ebs-source", "cs"], "Sampling on cs in the kernel needs the bpf backend"),
        (["--metrics", "cs:u"], "happens only in the kernel"),
        (["--metrics", "cs", "--no-blocked"], "Leave out --no-blocked"),
    ],
)
def test_a_counter_that_would_stay_at_zero_is_refused(perf, options, message):
    result = tausample("run", *options, "touch", "ran", prefix=perf.prefix, status=125)
    assert message in " ".join(result.stderr.split())
    assert not Path("ran").exists()


def test_the_counters_listed_for_an_ordinary_user_work(perf):
    lines = tausample("events", prefix=perf.prefix).stdout.splitlines()
    listed = {line.split()[1]: line for line in lines if line.startswith("perf")}
    assert "in user mode" in listed["page-faults"]
    assert "in user mode" not in listed["context-switches"]
    assert "cpu-migrations" not in listed
    names = list(listed)[:5]
    recording = record(perf, "true", options=["--metrics", ",".join(names)])
    assert list(recording.info["metrics"]) == names
    # It has too few faults for a sample.
    assert recording.info["metrics"]["page-faults"] > 0
    assert "page-faults" in recording.info["estimated_metrics"]
