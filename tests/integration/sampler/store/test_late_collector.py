"""A recording's times are the program's own, however late the collector reads them."""

import contextlib
import os
import select
import shlex
import signal
import time

import numpy as np
import pytest
from support import (
    PROGRAMS,
    TAUSAMPLE,
    Recording,
    backend_of,
    line_of,
    read_until,
    tausample,
    wait_until,
)
from support.parallel import launcher
from support.sessions import children_of, collector_of

from tausample.linux import special_files
from tausample.recording import reader
from tausample.sampler.system import procfs

STALL = 3  # seconds after the program's exit
# For exec and the loader before a program's first reading of the clock, on a busy machine.
START_UP = 0.3
BLOCKS = 500_000


def record(profiler, start, *arguments):
    return start(*profiler.prefix, *TAUSAMPLE, "run", "-o", "out", *arguments)


@contextlib.contextmanager
def stopped(collector):
    """Stops the collector during the block, and for STALL seconds more."""
    os.kill(collector, signal.SIGSTOP)
    try:
        yield
        time.sleep(STALL)
    finally:
        os.kill(collector, signal.SIGCONT)


@contextlib.contextmanager
def watching(pid):
    """Gives a function that waits for a process's exit, and returns the clock then."""
    pidfd = special_files.pidfd_open(pid)

    def wait_for_exit():
        assert select.select([pidfd], [], [], 60)[0]
        return time.monotonic()

    try:
        yield wait_for_exit
    finally:
        os.close(pidfd)


def finished(run, profiler):
    summary = run.communicate()[1]
    assert run.returncode == 0 and backend_of("out") == profiler.backend, summary
    return Recording("out")


def stored():
    """Returns when the only thread ended, and the slices. Their times are nanoseconds."""
    (file,) = reader.read("out")
    (thread,) = file.threads.values()
    return thread.end, list(file.slices)


def test_a_sleep_is_as_long_as_it_was(profiler, start):
    run = record(profiler, start, "--", "sleep", 1)
    collector = collector_of(run)

    def sleepers():
        return [pid for pid in children_of(run.pid) if procfs.executable(pid).endswith("/sleep")]

    (sleeper,) = wait_until(sleepers, "sleep has started")
    with stopped(collector):
        wait_until(lambda: not procfs.live_thread(sleeper), "sleep has ended")
    recording, (end, slices) = finished(run, profiler), stored()
    assert 1 <= recording.info["duration"] < 1 + START_UP
    blocked = recording.table.query("kind == 'blocked'")["exclusive"].sum()
    # A woken thread's wait for a CPU is blocked time too, where the kernel does not tell it apart.
    assert 0.95 < blocked <= recording.info["duration"]
    assert slices[-1].end == end
    # Each slice has its own part of the sleep, and not one of them all.
    for each in slices:
        assert np.sum(each.waits["time"]) <= each.end - each.start + 20e6
    assert max(each.end - each.start for each in slices if len(each.waits["time"])) < 0.5e9


@pytest.mark.parametrize("hindrance", ["stopped", "starved"])
def test_the_heap_is_read_after_the_exit_and_dated_before_it(profiler, start, build, hindrance):
    """A starved collector has the lowest priority, on a CPU that another process keeps busy."""
    program, cpu = build("hoard_and_exit.c"), max(os.sched_getaffinity(0))
    run = record(profiler, start, "--memory", "--collector-cpus", cpu, "--", program, BLOCKS)
    began, _, pid = read_until(run.stdout, "ready").split()
    collector = collector_of(run)
    with contextlib.ExitStack() as stack:
        wait_for_exit = stack.enter_context(watching(int(pid)))
        if hindrance == "stopped":
            stack.enter_context(stopped(collector))
        else:
            rival = start("sh", "-c", "while :; do :; done")
            stack.callback(rival.kill)
            os.sched_setaffinity(rival.pid, [cpu])
            os.sched_setscheduler(collector, os.SCHED_IDLE, os.sched_param(0))
        print(file=run.stdin, flush=True)
        done = read_until(run.stdout, "done").split()[0]
        exited = wait_for_exit()
        if hindrance == "starved":
            time.sleep(STALL)
    recording, (end, slices) = finished(run, profiler), stored()
    least, most = float(done) - float(began), exited - float(began) + START_UP
    assert least <= recording.info["duration"] <= most
    assert slices[-1].end == end
    for each in slices:  # a sample's period may have begun in the slice before
        assert np.sum(each.samples["time"]) <= each.end - each.start + 20e6
    leaks = recording.profile.heap.query("kind == 'leak'")
    line = line_of("hoard_and_exit.c", "hoarded")
    leaks = leaks[(leaks["file"] == str(PROGRAMS / "hoard_and_exit.c")) & (leaks["line"] == line)]
    assert (leaks["count"].sum(), leaks["bytes"].sum()) == (BLOCKS, 24 * BLOCKS)


def test_waiting_for_an_arena_is_held_time(profiler, start, build):
    program = build("first_timer.c", *tausample("config", "--cflags").stdout.split())
    run = record(profiler, start, "--", program)
    read_until(run.stdout, "ready")
    with stopped(collector_of(run)):
        print(file=run.stdin, flush=True)
    waited = float(read_until(run.stdout, "waited").split()[0])
    recording = finished(run, profiler)
    assert waited > STALL - START_UP
    assert recording.info["held_seconds"] == pytest.approx(waited, abs=0.1)
    assert recording.calls() == {("nap",): 1}
    blocked = recording.table.query("kind == 'blocked'")
    assert blocked["exclusive"].min() >= 0
    assert blocked["exclusive"].sum() >= waited + 0.4


def test_ranks_that_give_up_keep_their_numbers_and_are_told_why(profiler, start, build):
    job = shlex.join(map(str, [*launcher("openmpi", 2), build("pair.c", compiler="mpicc")]))
    run = record(profiler, start, "--", "sh", "-c", f"echo ready; read go; {job}; echo over")
    read_until(run.stdout, "ready")
    with stopped(collector_of(run)):
        print(file=run.stdin, flush=True)
        read_until(run.stdout, "over")
    info = finished(run, profiler).info
    assert info["ranks"] == [0, 1]
    assert info["held_seconds"] == pytest.approx(2 * 10, abs=0.5)
    assert info["counters"]["timer_processes_gave_up"] == 2
    (untimed,) = (note["values"] for note in info["notes"] if note["code"] == "coverage.untimed")
    assert (untimed["cause"], untimed["who"]) == ("collector_late", "ranks 0-1")
