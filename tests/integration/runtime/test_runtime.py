"""In-process timers: as root, and as an ordinary user."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    MPIRUN,
    ROOT,
    TAUSAMPLE,
    Recording,
    line_of,
    probes,
    read_until,
    tausample,
    undisturbed,
)

from tausample.loaders.summary.summary import summarize

ROOT_TIMER = ".TAU application"


def test_three_kinds_of_timer_nest_on_eight_threads(profiler, build, tau_flags):
    program = build("mixed.c", "-finstrument-functions", *tau_flags["cflags"])
    has_uprobes = profiler.backend == "bpf"
    recording = profiler.run(program, options=probes("probed") if has_uprobes else [], rate=1000)
    expected = {}
    for depth in (1, 2, 3):
        for path in itertools.product(("probed", "compiled", "manual"), repeat=depth):
            seen = tuple(name for name in path if has_uprobes or name != "probed")
            expected[seen] = expected.get(seen, 0) + 10 * (seen[-1:] == path[-1:])
    expected.pop((), None)
    for thread in range(1, 9):
        assert recording.calls(number=thread) == expected
    for kind in ("probed", "compiled", "manual")[not has_uprobes :]:
        assert recording.contexts_of(f"in_{kind}").keys() == {kind}
        assert recording.contexts_of(f"in_{kind}")[kind] > 50
    assert recording.contexts_of("in_nothing").keys() == {ROOT_TIMER}
    assert not recording.complaints


def test_samples_find_a_timer_that_changes_every_few_microseconds(profiler, manual):
    recording = profiler.run(manual, "fine", options=["--no-throttle"])
    samples, found = recording.samples, {}
    for mark in ("fine inside", "fine outside"):
        chosen = samples[samples["line"] == line_of("manual.c", mark)]
        found[mark] = [
            next(each.function for each in recording.ancestry(node) if each.kind == "context")
            for node, calls in zip(chosen["node"], chosen["calls"], strict=True)
            for _ in range(calls)
        ]
    for mark, timer in (("fine inside", "inner"), ("fine outside", ROOT_TIMER)):
        assert set(found[mark]) - {"[context unknown]"} == {timer}
        assert found[mark].count(timer) > 100


def test_times_are_wall_clock(profiler, manual):
    recording = profiler.run(manual, "nap", options=["--no-ebs"], rate=None)
    assert 0.3 <= recording.times()["nap"] <= float(recording.result.stdout) * 1.0001
    assert recording.samples.empty


def test_each_rank_has_its_own_counts(bpf, manual):
    recording = bpf.run(*MPIRUN, manual, "hot", 77)
    for rank in (0, 1):
        assert recording.calls(rank=rank) == {("outer",): 1, ("outer", "hot"): 77}


def test_sigkill_keeps_the_timers_up_to_that_moment(profiler, manual):
    recording = profiler.run(manual, "killed", status=128 + signal.SIGKILL)
    assert recording.calls() == {("open",): 1, ("open", "hot"): 1234}
    assert 0.2 <= recording.times()["open"] <= recording.times()[ROOT_TIMER]
    assert recording.profile.events["mean"].tolist() == [7]
    assert "They are of open." in recording.warning("not seen to return")


def test_sigkill_keeps_uprobe_timers_too(bpf, manual):
    recording = bpf.run(manual, "killed", options=probes("manual:main"), status=137)
    assert recording.calls()[("main", "open", "hot")] == 1234 and recording.times()["main"] >= 0.2


def test_a_forked_child_has_totals_of_its_own(profiler, manual):
    recording = profiler.run(manual, "fork")
    assert recording.calls(rank=0) == {("parent",): 1, ("parent", "hot"): 1}
    assert [recording.calls(rank=child) for child in (1, 2, 3)] == [
        {("hot",): count} for count in (10, 20, 30)
    ]
    assert not recording.complaints


def test_timers_from_before_an_exec_are_kept(profiler, manual):
    recording = profiler.run(manual, "exec")
    assert recording.calls() == {
        **{("before",): 1, ("before", "hot"): 3, ("replaced",): 1},
        **{("outer",): 1, ("outer", "hot"): 5},
    }


def test_more_short_threads_than_there_is_room_for_at_once(bpf, manual):
    recording = bpf.run(manual, "threads", 5000, rate=None)
    assert recording.info["timer_calls"] == {"worker": 20_000, "hot": 200_000}


def assert_stress_lost_nothing(recording):
    calls = recording.info["timer_calls"]
    assert calls == {"hot": 32 * 100_000} | {f"task {index}": 32 * 100 for index in range(500)}
    events = recording.profile.events
    assert events["count"].tolist() == [50_000] * 32
    assert set(events["mean"]) == {24999.5} and set(events["max"]) == {49999}


def test_a_threaded_stress_test_loses_no_count(profiler, manual):
    assert_stress_lost_nothing(profiler.run(manual, "stress", options=["--no-throttle"], rate=None))


def test_calls_past_the_depth_limit_are_counted_as_overflow(profiler, manual):
    recording = profiler.run(manual, "recurse", 2100)
    calls = recording.calls()
    assert calls[("[timer overflow]", "recurse")] == 2100 - 2048 and calls.total() == 2102
    assert calls[("recurse",)] == calls[("recurse", "recurse")] == 2
    assert len(recording.complaints) == 1 and ": 52." in recording.warning("too deep")


def test_overlapping_timers_are_named_and_keep_their_times(profiler, manual):
    recording = profiler.run(manual, "overlap")
    assert "'first' ended while 'second'" in recording.warning("overlap")
    assert "'third'" in recording.warning("Stopped but not running")
    assert recording.info["timer_calls"] == {"first": 1, "second": 1, "after": 1}
    assert recording.calls()[("after",)] == 1
    times = recording.times()
    assert times["first"] >= 0.05 and times["second"] >= times["first"] + 0.099


@pytest.mark.parametrize("how", ["uprobes", "compiler"])
def test_a_timer_that_one_function_starts_and_another_stops(bpf, build, manual, tau_flags, how):
    if how == "uprobes":
        recording = bpf.run(manual, "wrapped", options=probes("begin_phase", "end_phase"))
    else:
        hooks = (
            "-finstrument-functions",
            "-finstrument-functions-exclude-function-list=burn,cpu,main",
        )
        recording = bpf.run(build("manual.c", *tau_flags["cflags"], *hooks), "wrapped")
    assert recording.info["timer_calls"] == {"phase": 3, "begin_phase": 3, "end_phase": 3}
    assert recording.contexts_of("burn_inside").keys() == {"phase"}
    assert recording.contexts_of("burn_outside").keys() == {ROOT_TIMER}
    assert recording.warning("'begin_phase' ended while 'phase'")
    assert recording.warning("'phase' ended while 'end_phase'")


def test_nameless_stops_pair_with_throttled_starts_and_dynamic_timers_nest(bpf, manual):
    recording = bpf.run(manual, "nameless")
    assert recording.calls() == {
        **{("outer",): 1, ("outer", "inner"): 100_001, ("outer", "last"): 1},
        **{("outer", "level[0]"): 1, ("outer", "level[0]", "level[1]"): 1},
    }
    assert not recording.complaints


def test_a_child_of_vfork_does_not_take_its_parents_timers(profiler, manual):
    recording = profiler.run(manual, "vfork")
    assert recording.calls() == {("hot",): 500}
    assert recording.info["counters"]["timer_calls_lost"] == 1


def test_events_leave_the_floating_point_flags_alone(bpf, manual):
    assert bpf.run(manual, "tiny").profile.events["min"].tolist() == [3e-161]


def test_a_handler_that_interrupts_the_runtime_is_counted_as_lost(bpf, manual):
    recording = bpf.run(manual, "signals", options=["--no-throttle"], rate=None)
    calls, lost = (
        recording.info["timer_calls"],
        recording.info["counters"]["timer_calls_in_signals"],
    )
    assert calls["hot"] == 3_000_000
    assert calls.get("handler", 0) + lost / 2 == int(recording.result.stdout)


def test_a_pause_leaves_out_samples_timers_events_and_children(profiler, manual):
    has_uprobes = profiler.backend == "bpf"
    recording = profiler.run(manual, "pause", options=probes("probed") if has_uprobes else [])
    calls = {name: count for name, count in recording.info["timer_calls"].items() if count}
    assert calls == {"whole": 1, "resumed": 1} | ({"probed": 2} if has_uprobes else {})
    assert not recording.through("set_up") and recording.through("burn_inside")
    assert recording.profile.events["mean"].tolist() == [2]
    # Each set_up takes 0.3 s of CPU, and the two follow each other.
    threads, times = recording.profile.threads, recording.times()
    assert 0.04 <= times["whole"] <= times[ROOT_TIMER]
    assert times[ROOT_TIMER] <= threads["end"].iloc[0] - threads["start"].iloc[0] - 0.6
    assert "paused" in recording.result.stderr and not recording.complaints


def test_start_paused_leaves_set_up_out(profiler, manual):
    has_uprobes = profiler.backend == "bpf"
    options = ["--start-paused", *(probes("manual:main", "probed") if has_uprobes else [])]
    script = f"{manual} late 0; true"
    recording = undisturbed(lambda: profiler.run("sh", "-c", script, options=options))
    above = ("main", "whole") if has_uprobes else ("whole",)
    assert +recording.calls() == {(*above, "late"): 1} | (
        {(*above, "late", "probed"): 1} if has_uprobes else {}
    )
    assert not recording.through("set_up") and recording.through("burn_inside")
    assert 0.02 <= recording.times()["whole"] <= recording.info["duration"] - 0.3


@pytest.mark.alone
def test_a_delay_leaves_set_up_out(profiler, manual):
    recording = profiler.run(manual, "late", 2_500_000, options=["--delay", 2.5])
    assert +recording.calls() == {("whole", "late"): 1}
    assert not recording.through("set_up") and recording.through("burn_inside")
    assert 0.3 <= recording.times()["whole"] <= recording.info["duration"] - 2.5


def test_a_run_that_never_resumes_says_so(profiler, build):
    recording = profiler.run(build("simple.c"), options=["--start-paused"])
    assert recording.samples.empty and recording.warning("Nothing was measured")


def test_hot_timers_are_throttled_at_taus_thresholds(profiler, manual):
    recording = profiler.run(manual, "hot", 500_000)
    assert recording.calls()[("outer", "hot")] == 100_001 and not recording.complaints
    assert "hot [THROTTLED]" in tausample("report", recording.path, "--view", "flat").stdout
    assert "throttled  hot" in recording.result.stderr
    exported = recording.tau_profile()
    assert exported.groups["hot [THROTTLED]"] == "TAU_DISABLE"
    assert exported.values[".TAU application => outer => hot"][0] == 100_001


def test_time_in_the_runtime_is_shown_as_overhead(profiler, manual):
    recording = profiler.run(manual, "hot", 10_000_000, options=["--no-throttle"], rate=1000)
    overhead = recording.through("[probe overhead]")
    assert overhead.total() > 0.5 * recording.stacks.total()
    assert all(stack[-1] == "[probe overhead]" for stack in overhead)
    assert recording.through("hot").total() > 0.9 * overhead.total()
    summary = summarize(recording.path)
    assert 0.2 < summary.estimated_probe_seconds / summary.job.cpu_seconds < 2
    assert "probes cost about" in recording.result.stderr


def test_without_a_collector_it_does_nothing(folder, build, tau_flags):
    program = build("manual.c", *tau_flags["cflags"], *tau_flags["libs"])
    calls = {}
    for name, command in (("linked", program), ("plain", build("manual.c", *tau_flags["cflags"]))):
        subprocess.run(["strace", "-o", name, command, "everything"], check=True)
        lines = Path(name).read_text().splitlines()
        started = max(at for at, line in enumerate(lines) if line.startswith("munmap"))
        calls[name] = [line.partition("(")[0] for line in lines[started:]]
    assert calls["linked"] == calls["plain"]


def test_it_has_no_thread_or_handler_and_outlives_the_collector(bpf, manual, start):
    launcher = start(*TAUSAMPLE, "run", "-o", "out", manual, "waits")
    read_until(launcher.stdout, "ready")
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    program, collector = sorted(map(int, children), key=lambda pid: os.getsid(pid) == pid)
    status = Path(f"/proc/{program}/status").read_text()
    assert "Threads:\t1\n" in status and "SigCgt:\t0000000000000000" in status
    assert sorted(os.listdir(f"/proc/{program}/fd")) == ["0", "1", "2"]
    os.kill(collector, signal.SIGKILL)
    assert launcher.communicate("\n")[0] == "done\n" and launcher.returncode == 0


def test_too_little_address_space_loses_the_timers_but_not_the_program(bpf, manual):
    recording = bpf.run("sh", "-c", f"ulimit -v 60000; exec {manual} hot 5")
    assert not recording.calls() and recording.warning("2 GB of ulimit -v")


def test_timers_work_in_another_pid_namespace(has_bpf, folder, manual):
    for backend in ("bpf", "perf"):
        command = ("unshare", "--pid", "--fork", manual, "hot", 9)
        result = tausample("run", "--backend", backend, "--", *command)
        assert "hot: 9 calls" in result.stderr


@pytest.fixture(scope="module")
def sanitized(open_folder):
    sys.path.insert(0, str(ROOT))
    import build_native

    library = open_folder / "sanitized/libtausample.so"
    library.parent.mkdir()
    flags = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    inputs = [*build_native.runtime_sources(), build_native.WRAPPER_TABLES]
    command = build_native.library_command(inputs, library, *flags, "-O1")
    subprocess.run(command, check=True)
    return *flags, "-Wl,--no-as-needed", str(library)


@pytest.mark.parametrize("backend", ["bpf", "perf"])
def test_the_runtime_is_clean_under_the_sanitizers(
    has_bpf, folder, build, tau_flags, sanitized, backend
):
    manual = build("manual.c", *tau_flags["cflags"], *sanitized)
    hazards = build("hazards.cpp", "-finstrument-functions", *sanitized)
    cases = "everything", "recurse 2100", "overlap", "fork", "exec", "threads 20", "pause", "odd"
    commands = [f"{manual} {case}" for case in (*cases, "groups", "signals", "stress", "nameless")]
    cases = "exception", "longjmp", "deep_jump", "tail", "lower_stack", "fork", "signal_stack"
    commands += [f"{hazards} {case}" for case in (*cases, "arrays")]
    options = ("--backend", backend, "--no-preload", "--no-throttle", "--call-sites", "-o", "out")
    result = tausample("run", *options, "--", "sh", "-ec", "\n".join(commands))
    assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr

    calls = Recording("out").info["timer_calls"]
    assert calls["task 499"] == 3200 and calls["t_jumped_over"] == 3000
