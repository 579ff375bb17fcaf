"""The causes and stacks that the perf backend reads for long waits. See programs/sleepers.c."""

import contextlib
import os
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import TAUSAMPLE, Recording, wait_until
from support.sessions import collector_of, tuned, wait_for_ready

from tausample.cli.options.common import load_selected
from tausample.errors import TausampleError
from tausample.loaders.trace.loading import read_timeline
from tausample.recording import reader
from tausample.recording.schema import Cause
from tausample.sampler.system import procfs

CAUSES = {
    "in_read": "I/O",
    "in_deep_read": "I/O",
    "in_poll": "poll",
    "in_futex": "futex",
    "in_sleep": "sleep",
    "in_child": "child",
}
# As at Yama's scope 1, which this kernel may lack: the collector is refused, and its parent is not.
ONLY_THROUGH_PARENT = tuned(
    ("sampler.system.yama", "allows_only_ancestors", "lambda: True"),
    (
        "sampler.system.inspector",
        "stack_memory",
        "type('Closed', (), {'read': lambda *_: b'', 'system_call_line': lambda _: None})",
    ),
)


@pytest.fixture(scope="module")
def sleepers(build):
    return build("sleepers.c")


def ledger(output):
    seconds = Counter()
    for name, value in map(str.split, output.splitlines()):
        seconds[name] += float(value)
    return seconds


def blocked_paths(recording):
    """Seconds by cause and stack, as a tuple of names."""
    rows, seconds = recording.table.query("kind == 'blocked' and exclusive != 0"), Counter()
    for node, time in zip(rows["node"], rows["exclusive"], strict=True):
        path = recording.ancestry(node)
        seconds[tuple(each.function for each in path if each.kind == "blocked")] += time
    return seconds


def threads_blocked(has_stack):
    """How many threads have been blocked for 0.3 s, with a stack or without, in what is written."""
    with contextlib.suppress(TausampleError, OSError):
        for file in reader.read("out"):
            waits, time = file.whole("waits"), Counter()
            is_wanted = (waits["cause"] != Cause.PREEMPTED) & ((waits["stack"] != 0) == has_stack)
            for thread, length in zip(
                waits["thread"][is_wanted], waits["time"][is_wanted], strict=True
            ):
                time[thread] += length
            return sum(each > 0.3e9 for each in time.values())
    return 0


def record(profiler, start, *program, threads, has_stack=True, command=TAUSAMPLE, options=()):
    """Records until so many threads have slept for a while. Returns ledger and summary too."""
    run = start(*profiler.prefix, *command, "run", "-o", "out", *options, "--", *program)
    wait_for_ready(run)
    wait_until(lambda: threads_blocked(has_stack) >= threads, "their waits are written")
    output, summary = run.communicate("\n")
    assert run.returncode == 0
    return Recording("out"), ledger(output), summary


def assert_whole_waits(recording, truth):
    paths = blocked_paths(recording)
    for function, cause in CAUSES.items():
        if function == "in_deep_read" and recording.info["backend"] == "bpf":
            continue  # its first walk there is of a copy, which is too small
        (path,) = (each for each in paths if function in each and each[0] == cause)
        assert path[2:4] == ("start_thread", function)
        (thread,) = set(recording.table.query("function == @function")["thread"])
        # The program's clock cannot tell the wait for a CPU apart.
        preempted = recording.profile.threads["preempted_time"][thread]
        assert truth[function] - preempted - 0.03 < paths[path] < truth[function] + 0.001


def test_both_backends_give_a_wait_its_cause_and_whole_stack(profiler, sleepers, start):
    recording, truth, _ = record(profiler, start, sleepers, "causes", threads=8)
    assert_whole_waits(recording, truth)
    assert not recording.complaints


def test_a_trace_has_each_wait_as_one_span(perf, sleepers, start):
    _, truth, _ = record(perf, start, sleepers, "causes", threads=8, options=["--trace"])
    data, _ = load_selected(Path("out"), {})
    timeline, longest = read_timeline(Path("out"), data, None, None), Counter()
    tree = timeline.profile.tree
    for thread in timeline.traced:
        spans = timeline.track(thread).spans
        for node, length in zip(spans["node"], spans["end"] - spans["start"], strict=True):
            names = []
            while node:
                names.append(tree.sites[node].function)
                node = tree.parents[node]  # noqa: PLW2901
            for function, cause in CAUSES.items():
                if function in names and cause in names:
                    longest[function] = max(longest[function], length / 1e9)
    assert longest == pytest.approx(truth, rel=0.3)


def test_the_first_process_reads_where_the_collector_may_not(perf, sleepers, start):
    program = ["sh", "-c", f"{sleepers} causes; true"]
    recording, truth, _ = record(perf, start, *program, threads=9, command=ONLY_THROUGH_PARENT)
    assert_whole_waits(recording, truth)


def test_a_joining_rank_that_is_closed_names_its_collector(perf):
    closed = tuned(
        ("sampler.system.yama", "allows_only_ancestors", "lambda: True"),
        ("sampler.system.stack_memory", "system_call_line", "lambda tid: None"),
    )
    ranks = ["mpirun", "--oversubscribe", "-np", "2"]
    traced = ["strace", "-f", "-e", "trace=prctl,openat", "-o", "calls"]
    subprocess.run([*perf.prefix, *traced, *ranks, *closed, "run", "-o", "out", "true"], check=True)
    calls = Path("calls").read_text()
    collector = re.search(r"(?m)^(\d+) +openat\(.*\.tsr.*O_CREAT", calls)[1]
    assert re.findall(r"PR_SET_PTRACER, (\d+)", calls) == [collector] * 2


def test_a_process_that_is_not_dumpable_keeps_its_sums_and_is_counted(perf, sleepers, start):
    recording, truth, summary = record(perf, start, sleepers, "closed", threads=8, has_stack=False)
    assert recording.profile.threads["blocked_time"].sum() > 0.9 * truth.total()
    assert recording.info["counters"]["waits_closed"] >= 8 and "with no stack" in summary
    assert not recording.complaints


def test_waits_that_recur_are_read_and_never_mixed_up(perf, sleepers):
    recording = perf.run(sleepers, "turns")
    truth, paths = ledger(recording.result.stdout), blocked_paths(recording)
    found = {}
    for function, cause in (("longer_turn", "sleep"), ("shorter_turn", "poll")):
        assert {path[0] for path in paths if function in path} == {cause}
        found[function] = sum(time for path, time in paths.items() if function in path)
        assert 0.3 * truth[function] < found[function] < truth[function] + 0.001
    unknown = paths["cause unknown",]
    preempted = recording.info["waits"]["preempted_seconds"]
    assert sum(found.values()) + unknown == pytest.approx(truth.total(), abs=0.05 + preempted)
    assert recording.info["counters"].get("blocked_time_not_read", 0) / 1e9 == pytest.approx(
        unknown
    )


def test_waits_that_a_stopped_collector_has_missed_stay_unknown(perf, sleepers, start):
    script = f"echo ready $$; read line; {sleepers} turns"
    run = start(*perf.prefix, *TAUSAMPLE, "run", "-o", "out", "--", "sh", "-c", script)
    (pid,), collector = wait_for_ready(run), collector_of(run)
    os.kill(collector, signal.SIGSTOP)
    try:
        print(file=run.stdin, flush=True)
        wait_until(lambda: not procfs.live_thread(pid), "the program has ended")
    finally:
        os.kill(collector, signal.SIGCONT)
    run.communicate()
    recording = Recording("out")
    assert not any("longer_turn" in path for path in blocked_paths(recording))
    assert (
        recording.info["counters"]["waits_not_read"] >= 30
        and " not read, so " in recording.info_text
    )


def test_each_of_a_thousand_sleepers_gets_its_whole_wait(perf, sleepers, start):
    recording, truth, _ = record(perf, start, sleepers, "crowd", 1000, threads=1001)
    found = sum(time for path, time in blocked_paths(recording).items() if "in_futex" in path)
    preempted = recording.profile.threads["preempted_time"].sum()
    assert 0.98 * truth["in_futex"] - preempted < found < truth["in_futex"] + 0.01
