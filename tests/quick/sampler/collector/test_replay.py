"""The real collector on captured batches, against the ledger that the program itself printed.

programs/replayed.c is the program, and tests/captures/README.md describes the captures.
"""

import functools
from collections import Counter

import numpy as np
import pytest
from support import Recording
from support.replay import capture, session

from tausample.backend.events import StackCopySample
from tausample.backend.records import SampleKind
from tausample.recording import reader
from tausample.recording.schema import SampleFlag

STACKS = {
    "heavy": ("_start", "main", "solve", "step", "heavy"),
    "light": ("_start", "main", "solve", "step", "light"),
    "in_thread": ("start_thread", "worker", "in_thread"),
    "before_exec": ("_start", "main", "run_helper", "before_exec"),
    "after_exec": ("_start", "main", "after_exec"),
}
PERIOD = 0.002
# The program's ledger leaves out its exec and its exit.
OUTSIDE_MAIN = 0.03


def punctual(replay):
    replay.keep_up()


def late_for_a_batch(replay):
    replay.keep_up(until=0.15)
    replay.come_late(0.65)
    replay.keep_up()


def late_for_a_slice(replay):
    replay.keep_up(until=0.15)
    replay.write_slice_late(0.65)
    replay.keep_up()


def late_until_long_after_the_exit(replay):
    replay.keep_up(until=0.15)
    replay.come_late(12)


# BPF's samples refer to the mappings that the collector has given it, so a replay of them can be
# late only while those stay the same. That is until the fork, at 0.7 s or later.
LATE_RUNS = [
    ("bpf", late_for_a_batch),
    ("bpf", late_for_a_slice),
    ("perf", late_for_a_batch),
    ("perf", late_for_a_slice),
    ("perf", late_until_long_after_the_exit),
]
LOSSLESS_RUNS = [("bpf", punctual), ("perf", punctual), ("bpf-stalled", punctual), *LATE_RUNS]
BPF_RUNS = [(name, timing) for name, timing in LOSSLESS_RUNS if name.startswith("bpf")]
ALL_RUNS = [*LOSSLESS_RUNS, ("perf-stalled", punctual)]


def for_each(runs):
    names = [f"{name}-{timing.__name__}" for name, timing in runs]
    return pytest.mark.parametrize("run", runs, ids=names, indirect=True)


class Replayed(Recording):
    """The recording of one replay, with the program's ledger."""

    def __init__(self, name, timing, folder):
        captured = capture.load(capture.path_of(name))
        with session.replaying(captured, folder) as replay:
            timing(replay)
            replay.finish()
        super().__init__(replay.path)
        self.capture, self.ledger = captured, captured.ledger
        self.backend, self.origin = replay.backend, replay.collector.origin
        (self.file,) = reader.read(self.path)

    def true_seconds(self, *names):
        return sum(self.ledger[name] for name in names) / 1e9

    def samples_in(self, function):
        return sum(self.through(function).values())


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    return functools.cache(
        lambda name, timing: Replayed(name, timing, tmp_path_factory.mktemp("replay"))
    )


@pytest.fixture
def run(request, replayed):
    return replayed(*request.param)


@for_each(LOSSLESS_RUNS)
def test_each_function_gets_its_cpu_time_under_its_whole_stack(run):
    for function, stack in STACKS.items():
        assert {each[: len(stack)] for each in run.through(function)} == {stack}
        truth = run.true_seconds(f"{function}.cpu")
        assert run.samples_in(function) * PERIOD == pytest.approx(truth, rel=0.1, abs=0.015)
    samples = run.info["samples"]
    assert samples["whole"] == samples["taken"] and not samples["lost"]


@for_each(LOSSLESS_RUNS)
def test_a_thread_a_fork_and_an_exec_are_followed(run):
    """Both programs lie at the same addresses, so the child's samples change their meaning."""
    main, worker, child = run.profile.threads.itertuples()
    assert main.pid == worker.pid != child.pid
    assert (main.name, worker.name, child.name) == ("replayed", "worker", "helper")
    assert main.executable.endswith("/replayed") and child.executable.endswith("/helper")
    threads = run.samples.groupby("function")["thread"].agg(set)
    assert threads["heavy"] == {main.Index} and threads["in_thread"] == {worker.Index}
    assert threads["before_exec"] == threads["after_exec"] == {child.Index}
    for thread, names in (
        (main, ["main.cpu"]),
        (worker, ["in_thread.cpu"]),
        (child, ["before_exec.cpu", "after_exec.cpu"]),
    ):
        assert thread.cpu_time == pytest.approx(run.true_seconds(*names), abs=0.01)


@for_each(ALL_RUNS)
def test_times_are_the_programs_however_late_they_are_read(run):
    main, _, child = run.profile.threads.itertuples()
    assert 0 <= main.end - main.start - run.true_seconds("main.wall") < OUTSIDE_MAIN
    assert 0 <= run.true_seconds("run_helper.wall") - (child.end - child.start) < OUTSIDE_MAIN
    assert run.info["duration"] == pytest.approx(main.end, abs=1e-6)
    bounds = [(each.start, each.end) for each in run.file.slices]
    starts, ends = zip(*bounds, strict=True)
    assert starts == (0, *ends[:-1]) and ends[-1] / 1e9 == pytest.approx(main.end, abs=1e-6)


@for_each(ALL_RUNS)
def test_running_blocked_and_preempted_time_add_up_to_each_threads_life(run):
    threads = run.profile.threads
    parts = threads[["cpu_time", "blocked_time", "preempted_time"]].sum(axis=1)
    assert list(parts) == pytest.approx(list(threads["end"] - threads["start"]), abs=0.01)
    # The main thread may also have waited for the worker, which never blocks.
    main, worker, _ = threads.itertuples()
    waited = run.true_seconds("rest.wall", "run_helper.wall")
    joined = max(worker.end - main.start - run.true_seconds("step.wall"), 0)
    assert main.blocked_time == pytest.approx(waited + joined, abs=OUTSIDE_MAIN)
    assert worker.blocked_time < 0.001


def times_of_samples(captured):
    """Returns when the kernel took each sample of a running thread."""
    times = []
    for batch in (reading.drained.as_batch() for reading in captured.readings):
        times += batch.samples["time"][batch.samples["kind"] == SampleKind.RUNNING].tolist()
        copies = (each for each in batch.events if isinstance(each, StackCopySample))
        times += [each.time for each in copies if not each.is_wait]
    return np.array(times)


@for_each(ALL_RUNS)
def test_each_sample_is_in_the_slice_of_its_own_time(run):
    times = times_of_samples(run.capture) - run.origin
    times = times[times >= run.profile.threads["start"].min() * 1e9]
    for each in run.file.slices:
        is_taken = each.samples["flags"] & SampleFlag.ESTIMATED == 0
        expected = (each.start < times) & (times <= each.end)
        assert each.samples["count"][is_taken].sum() == expected.sum()
        assert each.end - each.start < 0.35e9


@for_each(BPF_RUNS)
def test_waits_have_their_causes_and_their_stacks(run):
    blocked = run.table.query("kind == 'blocked' and exclusive > 0")
    seconds = Counter()
    for node, time in zip(blocked["node"], blocked["exclusive"], strict=True):
        path = [each.function for each in run.ancestry(node) if each.kind == "blocked"]
        seconds[" ".join(path)] += time
    for path, name in (
        ("sleep _start main rest system_call", "rest.wall"),
        ("child _start main run_helper system_call", "run_helper.wall"),
    ):
        assert seconds[path] == pytest.approx(run.true_seconds(name), abs=0.015)


@for_each(BPF_RUNS)
def test_timers_count_nest_and_hold_their_samples(run):
    steps = run.ledger["step.calls"]
    assert run.calls() == {("solve",): 1, ("solve", "step"): steps, ("rest",): 1}
    for name in ("step", "rest"):
        assert run.times()[name] == pytest.approx(run.true_seconds(f"{name}.wall"), rel=0.01)
    assert set(run.contexts_of("heavy")) == set(run.contexts_of("light")) == {"step"}
    assert set(run.contexts_of("in_thread")) == {".TAU application"}


@for_each(BPF_RUNS)
def test_bytes_written_are_summed_by_file(run):
    events = run.profile.events.query("kind == 'io.bytes' and node == -1")
    (saved,) = (
        e for e in events.itertuples() if e.attributes.get("file", "").endswith("saved.dat")
    )
    assert saved.attributes["direction"] == "write"
    assert saved.count * saved.mean == run.ledger["saved.bytes"]


@for_each(LOSSLESS_RUNS)
def test_the_childs_crash_is_recorded(run):
    (death,) = run.info["deaths"]
    assert death["signal"] == "SIGSEGV" and death["executable"].endswith("/helper")
    if run.backend.bpf:
        assert death["address"] == run.ledger["fault.address"]
        assert [frame["function"] for frame in death["stack"]] == ["store", "main", "_start"]
        assert death["stack"][0]["line"] == run.ledger["fault.line"]


@for_each(BPF_RUNS)
def test_nothing_is_left_in_the_kernel(run):
    assert not run.backend.bpf.uprobes.links and not run.backend.bpf.unwind_maps.images


@pytest.mark.parametrize(("name", "timing"), LATE_RUNS)
def test_a_late_collector_finds_the_same_stacks_and_sums(replayed, name, timing):
    on_time, late = replayed(name, punctual), replayed(name, timing)
    assert late.stacks == on_time.stacks
    assert late.info["samples"] == on_time.info["samples"]
    for key in ("waits", "timer_calls", "duration", "cpu_seconds"):
        assert late.info[key] == pytest.approx(on_time.info[key], abs=1e-6), key


def test_samples_that_the_kernel_dropped_are_counted_and_shown(replayed):
    run = replayed("perf-stalled", punctual)
    samples = run.info["samples"]
    truth = run.true_seconds("main.cpu", "in_thread.cpu", "before_exec.cpu", "after_exec.cpu")
    assert samples["lost"] > 50
    assert (samples["taken"] + samples["lost"]) * PERIOD == pytest.approx(truth, rel=0.05)
    assert samples["estimated_kernel_seconds"] < 0.03  # lost samples do not pass for kernel time
    assert f"{samples['lost']}" in run.warning("Samples lost")


def test_a_thread_whose_samples_were_all_lost_is_not_idle(replayed):
    stalled, whole = replayed("perf-stalled", punctual), replayed("perf", punctual)
    assert stalled.info["waits"]["idle_threads"] == whole.info["waits"]["idle_threads"]


@pytest.mark.parametrize("name", ["bpf", "perf"])
def test_the_slices_so_far_outlast_a_collector_that_never_finishes(replayed, name, tmp_path):
    with session.replaying(capture.load(capture.path_of(name)), tmp_path) as replay:
        replay.keep_up(until=0.7)
    cut_short, whole = Recording(replay.path), replayed(name, punctual)
    assert cut_short.info["ended"] is None and 0.4 < cut_short.info["duration"] <= 0.7
    assert 0 < cut_short.info["samples"]["taken"] < whole.info["samples"]["taken"]
    assert cut_short.through("heavy").keys() <= whole.through("heavy").keys()
    assert cut_short.through("heavy")  # named from the binary, since no names were stored
