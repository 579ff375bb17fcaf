"""The perf backend's copies, rates, page faults and followed threads, on real programs."""

import contextlib
import itertools
import os
import signal
import subprocess
from collections import Counter

import numpy as np
import pytest
from support import Recording, is_whole, line_of, read_until, undisturbed, wait_until
from support.sessions import tuned

from tausample.backend import events, records
from tausample.backend.request import Counter as PerfCounter
from tausample.backend.request import Request
from tausample.errors import TausampleError
from tausample.linux import counters
from tausample.sampler.backends.perf import sizing
from tausample.sampler.backends.perf.backend import PerfBackend
from tausample.sampler.system import procfs
from tausample.symbolize.unwind import batch_walker

CPUS = sorted(os.sched_getaffinity(0))
FOLLOWING = ("sampler.backends.perf.sizing", "_INHERITED_SETS", 0)


@pytest.fixture
def depths(build):
    return build("depths.c", "-pthread")


def run_tuned(perf, constants, *command):
    arguments = "run", "-o", "out", "-F", "1000", "--", *map(str, command)
    subprocess.run([*perf.prefix, *tuned(*constants), *arguments], check=True)
    return Recording("out")


def seconds_through(recording, function):
    samples = recording.samples
    is_through = [
        any(frame.function == function for frame in recording.frames(node))
        for node in samples["node"]
    ]
    return samples["exclusive"][is_through].sum()


def lost_seconds(recording):
    return recording.info["samples"]["lost"] / recording.info["frequency"]


def test_the_copy_shrinks_and_grows_for_a_child_that_inherited_its_events(perf, depths, start):
    target = start(depths, "wait", "child", "shallow", 600)
    read_until(target.stdout, "ready")
    with contextlib.closing(PerfBackend(CPUS, Request(1_000_000))) as backend:
        backend.adopt(target.pid)
        print(file=target.stdin, flush=True)
        started = []

        def newest_size(need):
            batch = backend.drain()
            started.extend(each for each in batch.events if isinstance(each, events.ThreadStarted))
            samples = batch.samples[batch.samples["kind"] == records.SampleKind.RUNNING]
            if not len(samples):
                return 0
            backend.fit_copies(samples["thread"], np.full(len(samples), need))
            return batch_walker.copy_at(batch.stack_copies, int(samples["leaf"][-1]))[0].asked_size

        try:
            largest = wait_until(lambda: newest_size(1000), "there is a sample")
            assert largest >= 32 << 10
            wait_until(lambda: newest_size(1000) == 4 << 10, "the copy has shrunk")
            wait_until(lambda: newest_size(5000) == largest, "the copy has grown")
        finally:
            wait_until(lambda: newest_size(0) and len(started) == 2, "the child is known")
            os.kill(started[1].pid, 9)


def test_stacks_are_whole_again_when_a_program_goes_deeper(perf, depths):
    recording = perf.run(depths, "shallow", 0.5, "deep", 1.5, rate=500)
    in_deep, samples = recording.through("deep"), recording.info["samples"]
    whole = sum(count for stack, count in in_deep.items() if is_whole(stack))
    # Only the samples before the copy has grown need the thread's present stack.
    assert whole - samples["whole_with_guessed_frames"] > 0.6 * in_deep.total() > 0


def test_a_thread_that_has_moved_on_lends_no_callers_to_a_cut_stack(perf, depths):
    recording = perf.run(depths, "callers", 0.8, rate=1000)
    callers = Counter()
    for name in ("first", "second"):
        for stack, count in recording.through(f"under_{name}").items():
            callers[name, stack[stack.index(f"under_{name}") - 1]] += count
    cut = "[stack cut: past the copied stack]"
    right = {("first", "first"), ("second", "second")}
    assert right <= set(callers) <= right | {("first", cut), ("second", cut)}


@pytest.mark.alone
def test_page_faults_are_charged_to_their_line_and_system_calls_are_not(perf, depths):
    recording = undisturbed(
        lambda: perf.run(depths, "faults", 1, "reads", 1, rate=None), most_stolen=0.05
    )
    truth = {
        name: float(value) for name, value in map(str.split, recording.result.stdout.splitlines())
    }
    samples = recording.samples
    faults = samples[samples["function"] == "[page faults] in first_touch"]
    assert set(faults["line"]) == {line_of("depths.c", "the line that faults")}
    assert faults["calls"].sum() == 0
    # The kernel's own figure also has the unmapping, and is itself only sampled.
    assert 0.5 * truth["faults"] < faults["exclusive"].sum() < 1.2 * truth["faults"]
    assert samples["exclusive"][samples["function"] == "[kernel]"].sum() > 0.8 * truth["reads"]
    assert "[page faults] in first_touch" in recording.info_text
    exported = recording.tau_profile() and Recording(f"{recording.path.name}-tau").samples
    assert exported["calls"].sum() == samples["calls"].sum()


@pytest.mark.alone
def test_copies_that_pile_up_are_thinned_and_the_rest_stand_for_them(perf, depths, start):
    period, target = 200_000, start(depths, "wait", "deep", 1.5)
    read_until(target.stdout, "ready")
    with contextlib.closing(PerfBackend(CPUS, Request(period))) as backend:
        backend.adopt(target.pid)
        target.communicate("\n")
        batch, losses = backend.drain(), backend.losses()
    samples = batch.samples[batch.samples["kind"] == records.SampleKind.RUNNING]
    assert losses["samples_skipped"] > 0 and len(batch.stack_copies) < 100 << 20
    assert samples["weight"].sum() == (len(samples) + losses["samples_skipped"]) * period
    assert (
        losses["samples_seen"] == len(samples) + losses["samples_skipped"] + losses["samples_lost"]
    )
    assert losses["samples_seen"] * period > 1e9


@pytest.mark.alone
def test_at_the_lowered_rate_samples_still_stand_for_all_the_time(perf, depths):
    always_lossy = [
        ("sampler.backends.perf.pacing", "_TOLERATED_SHARE", -1),
        ("sampler.backends.perf.pacing", "_LOSS_WINDOW", 50_000_000),
    ]
    recording = run_tuned(perf, always_lossy, depths, "child", "shallow", 1.5)
    assert recording.stacks.total() < 1000 and recording.warning("the rate was lowered")
    sampled = seconds_through(recording, "shallow") + lost_seconds(recording)
    assert sampled == pytest.approx(1.5, rel=0.15)


@pytest.mark.alone
def test_followed_threads_and_their_descendants_have_their_samples(perf, depths):
    script = f"{depths} threads 0.3; {depths} child shallow 0.3; exec {depths} deep 0.3"
    recording = run_tuned(perf, [FOLLOWING], "sh", "-c", script)
    for function, seconds in (("worker", 0.9), ("shallow", 0.3), ("deep", 0.3)):
        assert all(map(is_whole, recording.through(function))), function
        sampled = seconds_through(recording, function)
        assert 0.75 * seconds - lost_seconds(recording) < sampled < 1.25 * seconds, function
    threads = recording.profile.threads
    assert len(threads) == 7 and threads["pid"].nunique() == 4
    parts = threads[["cpu_time", "blocked_time", "preempted_time"]].sum(axis=1)
    assert list(parts) == pytest.approx(list(threads["end"] - threads["start"]), abs=0.1)


@pytest.mark.alone
@pytest.mark.parametrize("limit", ["--memlock=2097152", "--nofile=200"])
def test_sleepers_give_their_room_to_followed_threads_that_run(perf, depths, limit):
    perf.prefix = ["prlimit", limit, *perf.prefix]
    phases = "pool", 40, "deep", 0.4, "threads", 0.5, "wake"
    recording = run_tuned(perf, [FOLLOWING], depths, *phases)
    assert len(recording.profile.threads) == 44
    for function, seconds in (("worker", 1.5), ("sleeper", 1)):
        # What a thread ran without events is estimated, under its start routine.
        assert seconds_through(recording, function) + lost_seconds(recording) > 0.8 * seconds
        assert recording.through(function).total() > 100, function
    assert recording.info["cpu_seconds"] == pytest.approx(2.9, abs=0.4)
    assert recording.warning("ms with no samples")


def count_descriptors():
    """Only those of perf events: the garbage collector may close others at any time."""
    links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
    return sum(link.endswith("[perf_event]") for link in links)


def test_a_followed_threads_descriptors_go_with_it(perf, depths, start, monkeypatch):
    monkeypatch.setattr(sizing, "_INHERITED_SETS", 0)
    target = start(depths, "wait", "threads", 0.1, "wait")
    read_until(target.stdout, "ready")
    before = count_descriptors()
    with contextlib.closing(PerfBackend(CPUS, Request(1_000_000, measures_waits=True))) as backend:
        backend.adopt(target.pid)
        with_one, ended = count_descriptors(), []
        print(file=target.stdin, flush=True)

        def have_workers_ended():
            ended.extend(e for e in backend.drain().events if isinstance(e, events.ThreadStatus))
            return len(ended) == 3

        wait_until(have_workers_ended, "the workers have ended")
        assert count_descriptors() == with_one > before
    assert count_descriptors() == before


@pytest.mark.parametrize("events_before", [1, len(CPUS) + 1])
def test_threads_born_while_their_creators_events_are_opened_are_sampled(
    depths, start, monkeypatch, events_before
):
    """They inherit the events that are open by then: some for tasks, or also one for samples."""
    target = start(depths, "wait", "threads", 0.3, "wait")
    read_until(target.stdout, "ready")
    opened, open_on = itertools.count(), counters.open_on

    def open_amid_births(*arguments, **settings):
        if next(opened) == events_before:
            print(file=target.stdin, flush=True)
            wait_until(lambda: len(procfs.tids(target.pid)) == 4, "the workers have started")
            target.send_signal(signal.SIGSTOP)
            os.waitpid(target.pid, os.WUNTRACED)
        return open_on(*arguments, **settings)

    monkeypatch.setattr(counters, "open_on", open_amid_births)
    with contextlib.closing(PerfBackend(CPUS, Request(1_000_000))) as backend:
        backend.adopt(target.pid)
        workers = set(procfs.tids(target.pid)) - {target.pid}
        seconds = sum(0.3 - procfs.cpu_time(target.pid, tid) / 1e9 for tid in workers)
        target.send_signal(signal.SIGCONT)
        wait_until(lambda: len(procfs.tids(target.pid)) == 1, "the workers have ended")
        started = [e for e in backend.drain().events if isinstance(e, events.ThreadStarted)]
        assert sorted(each.tid for each in started) == sorted([target.pid, *workers])
        assert backend.losses()["samples_seen"] >= 0.75 * seconds * 1000
        assert all(each.existed for each in started)


@pytest.mark.parametrize("inherited_sets", [0, 8])
def test_an_adoption_that_fails_leaves_nothing_open(depths, start, monkeypatch, inherited_sets):
    monkeypatch.setattr(sizing, "_INHERITED_SETS", inherited_sets)
    unknown = PerfCounter("no-such-event", type=1, config=999)
    request = Request(1_000_000, counters=(unknown,), holds_root=True, measures_waits=True)
    target = start(depths, "wait")
    with contextlib.closing(PerfBackend(CPUS, request)) as backend:
        before = count_descriptors()
        with pytest.raises(TausampleError):
            backend.adopt(target.pid)
        assert count_descriptors() == before and not backend.has_traced_tasks
