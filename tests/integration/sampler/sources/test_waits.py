"""Blocked and preempted time, against what the program and the kernel measured themselves."""

import os
import re
import signal
from pathlib import Path

import pytest
from support import (
    Recording,
    cannot_run_here,
    line_of,
    read_until,
    tausample,
    undisturbed,
    wait_until,
)

pytestmark = pytest.mark.alone

PARTS = ("computing", "sleeping", "locking", "competing")


def measured(recording):
    """The program's own wall, CPU and preempted seconds, by part."""
    lines = (line.split() for line in recording.result.stdout.splitlines())
    return {words[0]: list(map(float, words[1:])) for words in lines if len(words) == 4}


def under(recording, timer):
    """The rows beneath a timer's context."""
    table = recording.table[recording.table["kind"] != "timer"]
    owners = [
        next(each.function for each in recording.ancestry(node) if each.kind == "context")
        for node in table["node"]
    ]
    return table[[owner == timer for owner in owners]]


def test_every_second_is_cpu_blocked_or_preempted(profiler, kernel_work):
    # A round rate would fall in step with the scheduler's tick, and favour one of the rivals.
    recording = undisturbed(lambda: profiler.run(kernel_work, "split", rate=1777), most_stolen=0.02)
    truth = measured(recording)
    sums = {part: under(recording, part).groupby("kind")["exclusive"].sum() for part in PARTS}
    wall, cpu, preempted = (sum(truth[part][index] for part in PARTS) for index in range(3))
    total = {
        kind: sum(each.get(kind, 0) for each in sums.values())
        for kind in ("sample", "blocked", "preempted")
    }
    # The first timer also waits for the collector, outside itself.
    wall -= truth["computing"][0] - recording.times()["computing"]
    assert sum(total.values()) == pytest.approx(wall, rel=0.02)
    expected = {"sample": cpu, "preempted": preempted, "blocked": wall - cpu - preempted}
    assert total == pytest.approx(expected, rel=0.05)
    for part in PARTS:
        assert sums[part].sum() == pytest.approx(recording.times("exclusive")[part], rel=0.05)
    for part, cause in (("sleeping", "sleep"), ("locking", "futex")):
        causes = under(recording, part).query("group == 'cause' and inclusive > 0.4")
        assert list(causes["function"]) == [cause]


def test_a_wait_has_its_stack_in_every_view(bpf, kernel_work):
    recording = bpf.run(kernel_work, "split")
    (leaf,) = under(recording, "locking").query("exclusive > 0.4")["node"]
    assert "wait_for_lock" in [each.function for each in recording.ancestry(leaf)]

    def report(*options):
        return tausample("report", recording.path, "--view", "flat", *options).stdout

    nap = f"[BLOCKED] nap [{{kernel.c}} {{{line_of('kernel.c', 'usleep(PART')}}}]"
    assert nap in report("--view", "tree") and nap in report("--collapse", "libc")
    assert nap in report("--view", "callers", "--of", "clock_nanosleep")
    assert "[PREEMPTED] rival" in report().partition("\nWaits\n")[2]
    assert "[BLOCKED] futex" not in report("--under", "sleeping")
    rows = {
        line.split()[5]: line.split()
        for line in report("--view", "kernel").splitlines()
        if len(line.split()) > 5
    }
    assert (
        float(rows["sleeping"][3]) > 95
        and 35 < float(rows["competing:" if "competing:" in rows else "competing"][4]) < 75
    )
    groups = recording.tau_profile().groups
    assert groups["[BLOCKED] futex"] == "TAU_BLOCKED"


def test_the_split_needs_no_samples(profiler, kernel_work):
    recording = profiler.run(kernel_work, "phases", options=["--no-ebs"], rate=None)
    shares = re.search(
        r"([\d.]+)% user.* ([\d.]+)% blocked",
        tausample("report", recording.path, "--view", "flat").stdout,
    )
    assert float(shares[1]) == pytest.approx(float(shares[2]), rel=0.3)


def test_the_time_view_shows_phases(profiler, kernel_work):
    lines = tausample("report", profiler.run(kernel_work, "phases").path, "--view", "time").stdout
    rows = [line for line in lines.splitlines() if re.match(r" *\d+\.\d +\d", line)]
    assert "compute" in rows[1] and "#####" in rows[1]
    assert "." * 20 in rows[-2] and "compute" not in rows[-2]


def test_a_thread_that_sleeps_through_an_attach(profiler, kernel_work, start):
    program = start(*profiler.prefix, kernel_work, "wait_for_input")
    read_until(program.stdout, "ready")
    wait_until(lambda: "poll" in Path(f"/proc/{program.pid}/wchan").read_text(), "it sleeps")
    recorder = profiler.attach(start, program.pid, "--duration", 1, "-o", "out")
    assert recorder.wait() == 0
    recording = Recording("out")
    (thread,) = recording.profile.threads.itertuples()
    assert thread.blocked_time == pytest.approx(thread.end - thread.start, rel=0.02)
    assert thread.blocked_time > 0.5
    (leaf,) = recording.table.query("kind == 'blocked' and exclusive > 0.5")["node"]
    assert {"poll", "wait_for_input"} <= {each.function for each in recording.ancestry(leaf)}


def test_a_stopped_program_is_blocked(profiler, kernel_work, start):
    program = start(*profiler.prefix, kernel_work, "wait_for_input")
    read_until(program.stdout, "ready")
    recorder = profiler.attach(start, program.pid, "--duration", 1, "-o", "out")
    os.kill(program.pid, signal.SIGSTOP)
    assert recorder.wait() == 0
    assert "stopped" in set(Recording("out").table.query("group == 'cause'")["function"])


def test_a_storm_rations_walks_and_not_sums(bpf, kernel_work):
    recording = undisturbed(lambda: bpf.run(kernel_work, "storm", 100_000), most_stolen=0.02)
    switches, ran = map(float, recording.result.stdout.splitlines()[1:3])
    rows = under(recording, "storm")
    assert rows.query("group == 'cause'")["calls"].sum() == pytest.approx(switches, abs=5)
    # Samples are no measure of the rest, since their clock can beat with the ping-pong. The
    # kernel's clock counts a part of each switch as running, which the waits count too.
    waited = rows.query("kind in ['blocked', 'preempted']")["exclusive"].sum()
    assert waited + ran == pytest.approx(recording.times()["storm"], rel=0.15)
    assert recording.info["counters"]["waits_not_walked"] > 0
    (leaf,) = under(recording, "sleeping").query("exclusive > 0.4")["node"]
    assert "nap" in [each.function for each in recording.ancestry(leaf)]


def test_idle_threads_do_not_bury_the_hot_spot(profiler, kernel_work):
    recording = profiler.run(kernel_work, "idlers")
    assert "without 4 idle threads" in recording.info_text
    report = tausample("report", recording.path, "--resolution", "function").stdout
    assert "the waiting of 4 idle threads" in report and "pause" not in report
    assert (recording.profile.threads["blocked_time"] > 0.4).sum() == 4


def test_threads_on_one_core_get_a_warning(profiler, kernel_work):
    crowded = profiler.run(kernel_work, "crowd")
    cpu = crowded.result.stdout.split()[1]
    assert f"2 busy threads share 1 core (CPU {cpu})" in crowded.result.stderr
    rival = crowded.profile.threads.iloc[1]
    assert (rival["allowed_cpus"], rival["used_cpus"], rival["migrations"]) == (cpu, cpu, 0)
    assert "busy threads" not in profiler.run(kernel_work, "phases").result.stderr


def test_migrations_are_counted(profiler):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        cannot_run_here("there is one CPU")
    hop = f"import os\nfor n in range(40): os.sched_setaffinity(0, [{cpus}[n % 2]])\n"
    hop += "print(next(l for l in open('/proc/self/sched') if 'nr_migrations' in l).split()[-1])"
    recording = profiler.run("/usr/bin/python3", "-c", hop, options=["--no-ebs"], rate=None)
    (thread,) = recording.profile.threads.itertuples()
    assert 39 <= thread.migrations <= int(recording.result.stdout)


def test_waits_can_be_left_out(profiler, kernel_work):
    recording = profiler.run(kernel_work, "phases", options=["--no-blocked"])
    assert not {"blocked", "preempted"} & set(recording.table["kind"])
    assert "--no-blocked" in tausample("report", recording.path, "--view", "kernel").stdout
