"""Uprobe timers on programs whose calls are known."""

import re
import shutil

import pytest
from support import MPIRUN, Recording, is_whole, line_of, probes, read_until, tausample

from tausample.text.cpp_names import in_brief, spellings


@pytest.fixture
def timed(build):
    return build("timed.cpp")


def test_counts_are_exact_from_the_first_call_in_every_rank(bpf, timed):
    recording = bpf.run(*MPIRUN, timed, "first", options=probes("tick", "ticks"))
    for rank in (0, 1):
        assert recording.calls(rank=rank) == {("tick",): 1, ("ticks",): 1, ("ticks", "tick"): 99}
    assert not recording.info["probed_since"] and not recording.complaints
    ticks = recording.table[
        (recording.table["function"] == "ticks") & (recording.table["kind"] == "timer")
    ]
    assert set(ticks["subcalls"]) == {99} and set(ticks["line"]) == {
        line_of("timed.cpp", "void ticks")
    }


def test_counts_are_exact_in_forked_children(bpf, timed):
    recording = bpf.run(timed, "fork", options=probes("tick"))
    counts = [recording.calls(rank=process)[("tick",)] for process in range(5)]
    assert counts == [1, 10, 20, 30, 5] and not recording.info["probed_since"]


def test_counts_are_exact_in_short_threads(bpf, timed):
    recording = bpf.run(timed, "threads", options=probes("tick", "worker"))
    assert recording.calls() == {("tick",): 1, ("worker",): 400, ("worker", "tick"): 4000}


def test_recursion_gives_a_path_for_each_depth(bpf, timed):
    recording = bpf.run(timed, "recurse", 1000, options=probes("recurse"))
    assert recording.calls() == {("recurse",) * n: 2 if n <= 2 else 1 for n in range(1, 1001)}
    report = tausample("report", recording.path, "--view", "flat").stdout
    row = next(line for line in report.splitlines() if re.search(r"\d recurse \[", line))
    assert float(row.split()[0]) <= 100 and row.split()[3] == "1002"


def test_calls_past_the_depth_limit_are_counted_as_overflow(bpf, timed):
    recording = bpf.run(timed, "recurse", 2100, options=probes("recurse"))
    assert recording.calls()[("[timer overflow]", "recurse")] == 2100 - 2048
    assert recording.calls().total() == 2102
    assert "timer table's end: 52." in recording.result.stderr
    tausample("export", recording.path, "--format", "tau", "-o", "deep")
    with open("deep/profile.0.0.0", "rb") as file:
        assert max(map(len, file)) < 65536


def test_a_context_holds_only_the_samples_from_inside_its_timer(bpf, timed):
    recording = bpf.run(timed, "context", options=probes("timed:timed"))
    assert recording.contexts_of("burn_inside").keys() == {"timed"}
    assert recording.contexts_of("burn_outside").keys() == {".TAU application"}
    for node in recording.samples["node"]:
        if recording.ancestry(node)[1].function == "timed":
            assert "timed" in [frame.function for frame in recording.frames(node)]


def test_times_are_wall_clock_and_add_up(bpf, timed):
    recording = bpf.run(timed, "nap", options=[*probes("timed:nap", "main"), "--no-ebs"], rate=None)
    times = recording.table.query("kind == 'timer'").set_index("function")
    assert 0.3 <= times["inclusive"]["nap"] <= float(recording.result.stdout)
    assert times["exclusive"]["main"] == pytest.approx(
        times["inclusive"]["main"] - times["inclusive"]["nap"]
    )
    assert recording.samples.empty


def test_jumps_end_a_timer_only_when_they_leave_the_function(bpf, timed):
    recording = bpf.run(timed, "shapes", options=probes("tail_*", "jump_within", "loop_at_entry"))
    once = ("tail_jump", "tail_register", "jump_within", "loop_at_entry")
    assert recording.calls() == {("tail_branch",): 6} | {(name,): 3 for name in once}
    assert recording.contexts_of("burn_inside").keys() == {"tail_branch", "jump_within"}
    assert recording.contexts_of("burn_outside").keys() == {".TAU application"}
    assert not recording.complaints


def test_exceptions_longjmp_and_exit_do_no_harm(bpf, timed):
    recording = bpf.run(timed, "escapes", options=probes("thrower", "jumper", "quitter"))
    assert recording.result.stdout == "caught 5\n"
    assert recording.calls() == {("thrower",): 10, ("jumper",): 1, ("quitter",): 1}
    assert "switch of stacks): 7." in recording.result.stderr


def test_cpp_names_match_with_and_without_parameters(bpf, timed):
    recording = bpf.run(timed, "overloads", options=probes("physics::Grid::advance"))
    assert recording.calls() == {
        ("physics::Grid::advance(int)",): 2,
        ("physics::Grid::advance(double)",): 1,
    }
    recording = bpf.run(timed, "overloads", options=probes("timed:*::advance(double)"))
    assert recording.calls().total() == 1


def test_a_cpp_function_is_told_from_its_openmp_regions(bpf, build):
    recording = bpf.run(build("outlined.cpp", "-fopenmp"), options=probes("mesh::sweep"))
    calls = recording.info["timer_calls"]
    assert [each for each in calls.items() if "sweep" in each[0]] == [("mesh::sweep(int)", 3)]
    assert next(iter(calls)) == "mesh::sweep(int)"


@pytest.mark.parametrize(
    "name, brief",
    [
        ("OpenMP_Task sweep(Grid&, int)", "OpenMP_Task sweep"),
        ("OpenMP_Task void mesh::sweep<int>(int)", "OpenMP_Task mesh::sweep<int>"),
        ("mesh::sweep(int) const._omp_fn.0", "mesh::sweep._omp_fn.0"),
    ],
)
def test_openmp_names_lose_only_their_parameters(name, brief):
    assert in_brief(name) == brief == spellings(name)[1]


def test_fortran_names_match_as_written(bpf, build):
    program = build("matrices.f90", "-fno-inline", "-finline-matmul-limit=0")
    calls = bpf.run(program, options=probes("Drive", "algebra::square")).calls()
    assert calls[("drive",)] == 1 and calls[("drive", "algebra::square")] > 1


def test_stacks_are_whole_inside_the_probe_machinery(bpf, timed):
    samples = bpf.run(timed, "hot", options=probes("tick", "ticks"), rate=5000).info["samples"]
    assert samples["whole"] - samples["whole_with_guessed_frames"] >= 0.995 * samples["taken"]


def test_a_static_program_is_exact_when_launched_directly(bpf, build):
    recording = bpf.run(build("timed.cpp", "-static"), "first", options=probes("tick"))
    assert recording.calls() == {("tick",): 100} and not recording.info["probed_since"]


@pytest.mark.parametrize("compiler, flags", [("musl-gcc", ()), ("gcc", ("-fsanitize=address",))])
def test_preloading_suits_other_runtimes(bpf, build, compiler, flags):
    program = build("simple.c", *flags, compiler=compiler)
    # The leak checker would start a task of its own, which cannot report in.
    settings = ("env", "ASAN_OPTIONS=detect_leaks=0")
    recording = bpf.run("env", program, options=probes("outer"), prefix=settings)
    assert recording.calls() == {("outer",): 1} and not recording.info["probed_since"]


def test_attached_timers_are_marked(bpf, timed, start):
    target = start(timed, "wait")
    read_until(target.stdout, "ready")
    recorder = bpf.attach(start, target.pid, "-o", "late", *probes("tick"))
    target.communicate("\n")
    assert recorder.wait() == 0
    assert Recording("late").calls() == {("tick",): 7}
    assert "tick: probed since" in recorder.stderr.read()


def test_a_library_opened_later_is_exact_by_path_and_marked_otherwise(bpf, build):
    plugin = build("plugin.c", "-shared", "-fPIC", "-DNAME=alpha", "-DFRAME=200")
    command = (build("plugins.c"), plugin, plugin)
    by_path = bpf.run(*command, options=probes(f"{plugin}:alpha"))
    assert by_path.calls() == {("alpha",): 16} and not by_path.info["probed_since"]
    by_name = bpf.run(*command, options=probes("alpha"))
    assert 1 <= by_name.calls()[("alpha",)] <= 16 and "alpha" in by_name.info["probed_since"]


def test_other_processes_of_the_same_file_are_not_touched(bpf, timed, start):
    copy = shutil.copy(timed, "timed")
    other = start(f"./{copy}", "wait")
    read_until(other.stdout, "ready")
    target = start(f"./{copy}", "wait")
    read_until(target.stdout, "ready")
    recorder = bpf.attach(start, target.pid, "-o", "one", *probes("tick"))
    other.communicate("\n")
    target.communicate("\n")
    assert recorder.wait() == 0 and Recording("one").calls() == {("tick",): 7}


def test_without_privilege_the_program_runs_with_a_warning(perf, timed):
    recording = perf.run(timed, "context", options=probes("timed"))
    assert "--probe times nothing" in recording.result.stderr
    assert not recording.calls() and all(map(is_whole, recording.through("burn_inside")))


def test_a_timer_that_an_exception_left_gets_no_later_samples(bpf, timed):
    recording = bpf.run(timed, "after_throw", options=probes("thrower"))
    assert recording.contexts_of("burn_outside").keys() == {".TAU application"}
    timers = recording.table[recording.table["kind"] == "timer"].set_index("function")
    assert timers["inclusive"]["thrower"] < timers["exclusive"][".TAU application"]


def test_a_handler_on_the_signal_stack_nests_in_the_interrupted_timer(bpf, timed):
    recording = bpf.run(timed, "signal_stack", options=probes("interrupted", "tick"))
    assert recording.calls() == {("tick",): 1, ("interrupted",): 1, ("interrupted", "tick"): 1}
    assert recording.contexts_of("burn_inside").keys() == {"interrupted"}
    assert not recording.complaints


def test_the_mark_on_a_static_programs_child_names_only_the_child(bpf, build):
    recording = bpf.run(build("forks_once.c", "-static"), options=probes("tick"))
    (note,) = (each for each in recording.info["notes"] if each["code"] == "caveats.probed_late")
    assert note["values"]["who"] == f"a child of forks_once (pid {int(recording.result.stdout)})"


def test_attaching_after_the_main_thread_has_exited(bpf, timed, start):
    target = start(timed, "main_exits")
    read_until(target.stdout, "ready")
    recorder = bpf.attach(start, target.pid, "-o", "late", *probes("tick"))
    target.communicate("\n")
    assert recorder.wait() == 0 and Recording("late").calls() == {("tick",): 7}


def test_a_process_that_cannot_report_in_is_marked(bpf, timed):
    recording = bpf.run("sh", "-c", f"env -i {timed} first; true", options=probes("tick"))
    assert "tick" in recording.info["probed_since"]
    assert "matches no function" not in recording.result.stderr


def test_probes_leave_a_file_that_is_overwritten(bpf, build, timed):
    shutil.copy(build("timed.cpp", "-O0"), "app")
    script = f"./app first; cp {timed} app; exec ./app escapes"
    recording = bpf.run("sh", "-c", script, options=probes("./app:tick", "./app:main"))
    assert recording.result.stdout == "caught 5\n"
    assert recording.calls() == {("tick",): 2, ("main",): 2, ("main", "tick"): 99}


def test_templates_and_abi_tags_need_not_be_spelt_out(bpf, timed):
    calls = bpf.run(timed, "overloads", options=probes("physics::label")).calls()
    assert len(calls) == 2 and calls.total() == 2
