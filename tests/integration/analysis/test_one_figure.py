"""Every output gives the same headline figures, and they are right. See programs/idling.c."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from support import TAUSAMPLE, Recording, one_figure, tausample, wait_until
from support.sessions import collector_of, wait_for_ready

from tausample.sampler.system import procfs

RATE = 500
POOL = """
import multiprocessing, signal

def work(count):
    return sum(range(count))

if __name__ == "__main__":
    # Leaving the block stops the workers with SIGTERM. One is surely busy then.
    with multiprocessing.Pool(2) as pool:
        pool.apply_async(signal.pause)
        pool.map(work, [3_000_000] * 4)
"""


@pytest.fixture(scope="module")
def idling(build, tau_flags):
    return build("idling.c", *tau_flags["cflags"])


def agreed(recording):
    """Checks that all outputs agree, and returns `info --json`."""
    one_figure.check_all_outputs(recording, recording.result.stderr)
    return recording.info


def waited(recording):
    """The seconds that the program's threads waited, by its own clock."""
    return sum(map(float, recording.result.stdout.split()))


def check_waiting(recording):
    """A thread that has been woken waits for a CPU, which its own clock cannot tell apart."""
    waits, truth = recording.info["waits"], waited(recording)
    assert 0.9 * truth < waits["blocked_seconds"] + waits["preempted_seconds"]
    assert 0.6 * truth < waits["blocked_seconds"] < truth + recording.info["held_seconds"] + 0.5


def test_threads_that_wait_in_timers(profiler, idling):
    recording = profiler.run(idling, "timers", rate=RATE)
    info = agreed(recording)
    assert info["waits"]["idle_threads"] == 0 and info["hot_spots"][0]["function"] == "compute"
    check_waiting(recording)


def test_an_openmp_team_that_sleeps_in_a_barrier(profiler, build, tau_flags):
    program = build("idling.c", "-fopenmp", *tau_flags["cflags"])
    env = os.environ | {"OMP_WAIT_POLICY": "passive"}
    waits = agreed(profiler.run(program, "team", rate=RATE, env=env))["waits"]
    # Three workers sleep while the fourth thread computes for 0.3 s.
    assert waits["idle_threads"] == 0 and waits["blocked_seconds"] > 0.8 * 3 * 0.3


def test_starved_ranks(profiler, build, tau_flags):
    program = build("idling.c", "-DWITH_MPI", *tau_flags["cflags"], compiler="mpicc")
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0))]
    launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", 3]
    recording = profiler.run(*launcher, *one_cpu, program, "ranks", rate=RATE)
    info = agreed(recording)
    assert info["ranks"] == [0, 1, 2] and info["waits"]["idle_threads"] >= 3
    # Three ranks that each need 0.2 s of one CPU at once wait for it for 0.6 s at least.
    assert info["waits"]["preempted_seconds"] > 0.5
    assert info["waits"]["blocked_seconds"] > 0.9 * waited(recording)


def test_a_stalled_collector(profiler, idling, start):
    command = [*TAUSAMPLE, "run", "-o", "out", "-F", RATE, "--", idling, "on-cue"]
    run = start(*profiler.prefix, *command)
    (pid,), collector = wait_for_ready(run), collector_of(run)
    os.kill(collector, signal.SIGSTOP)
    try:
        print(file=run.stdin, flush=True)
        wait_until(lambda: not procfs.live_thread(pid), "the program has ended")
    finally:
        os.kill(collector, signal.SIGCONT)
    one_figure.check_all_outputs(Recording("out"), run.communicate()[1])


def test_a_worker_that_is_waited_for_is_not_idle(profiler, idling):
    recording = profiler.run(idling, "join", rate=RATE)
    assert agreed(recording)["waits"]["idle_threads"] == 1  # the helper
    check_waiting(recording)
    tree = tausample("report", recording.path, "--view", "tree").stdout
    assert "[BLOCKED] doze" in tree and "[BLOCKED] help" not in tree


@pytest.mark.parametrize("mode", ["beside", "pooled", "forked"])
def test_a_main_thread_that_waits_while_nothing_works_is_not_idle(profiler, idling, mode):
    recording = profiler.run(idling, mode, rate=RATE)
    waits = (agreed(recording) if mode == "beside" else recording.info)["waits"]
    assert waits["idle_threads"] == 0 and waits["blocked_seconds"] > 0.6 * waited(recording)
    assert "[BLOCKED] doze" in tausample("report", recording.path, "--view", "tree").stdout


def test_a_worker_that_is_waited_for_in_a_rank_is_not_idle(perf, build, tau_flags):
    program = build("idling.c", "-DWITH_MPI", *tau_flags["cflags"], compiler="mpicc")
    recording = perf.run("mpirun", "-np", 1, program, "rank-join", rate=RATE)
    # All but the main thread and the worker: the program's helper, and MPI's.
    assert agreed(recording)["waits"]["idle_threads"] == len(recording.profile.threads) - 2
    assert recording.info["waits"]["blocked_seconds"] > 0.6 * waited(recording)


def test_estimated_kernel_time_counts_as_no_samples(perf):
    copy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=4k", "count=1000000"]
    recording = perf.run(*copy, rate=RATE)
    samples = agreed(recording)["samples"]
    assert samples["estimated_kernel_seconds"] > 0.05
    estimated = samples["estimated_kernel_seconds"] + samples["estimated_thread_seconds"]
    sampled_seconds = samples["seconds"] - estimated
    assert samples["taken"] == pytest.approx(sampled_seconds * RATE, abs=0.5)
    tausample("export", recording.path, "--format", "tau", "-o", "tau")
    rows = re.findall(r'(?m)^"\[SAMPLE\] ([^"]*)" (\d+)', Path("tau/profile.0.0.0").read_text())
    # TAU's pprof hides a row with no calls, so the estimate's row has one.
    assert ("[kernel]", "1") in rows
    assert sum(int(calls) for name, calls in rows if name != "[kernel]") == samples["taken"]


def test_the_overhead_of_many_timer_names_is_one_figure(perf, idling):
    recording = perf.run(idling, "names", rate=2000)
    info, printed = recording.info, recording.result.stderr
    (hot_spot,) = (each for each in info["hot_spots"] if each["function"] == "[probe overhead]")
    assert info["overhead"] == {
        "seconds": hot_spot["seconds"],
        "share": hot_spot["share"],
        "is_sampled": True,
    }
    assert (
        info["probe_seconds"] == hot_spot["seconds"] == recording.profile.summary.overhead.seconds
    )
    share = f"{hot_spot['share']:.1%}"
    assert f"{share} of the CPU time" in printed
    assert f"{share}  [probe overhead]" in recording.info_text


def test_a_few_samples_make_no_hot_spot(profiler):
    recording = profiler.run("true", rate=None)
    assert recording.info["hot_spots"] == [] == recording.profile.summary.hot_spots
    assert not re.search("hot spots|hottest", recording.result.stderr)


def test_a_pool_that_stops_its_workers_ends_normally(profiler):
    Path("pool.py").write_text(POOL)
    recording = profiler.run(sys.executable, "pool.py", rate=RATE)
    killed = recording.info["deaths"]
    assert all(each["is_routine"] for each in killed)
    assert killed or profiler.backend == "perf"  # which misses most signals before Linux 6.15
    for text in (recording.result.stderr, tausample("info", recording.path).stdout):
        assert "killed" not in text and "SIGTERM" not in text


def test_a_program_that_timeout_stops_counts_as_killed(bpf):
    recording = bpf.run("timeout", "0.5", "sleep", "60", rate=RATE, status=124)
    assert re.search(r"killed +sleep .*SIGTERM .*sent by timeout", recording.result.stderr)
