"""The CPU time of threads that are shorter than a period. See programs/short_threads.cpp."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import Recording, one_figure, read_until, tausample

UNKNOWN = "[estimate] threads of unknown start"


@pytest.fixture(scope="module")
def program(build):
    return build("short_threads.cpp")


def ledger(output):
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def seconds_under(recording, names):
    """The sampled and estimated time beneath the functions whose names contain each of `names`."""
    seconds = Counter()
    for node, time in zip(recording.samples["node"], recording.samples["exclusive"], strict=True):
        path = " ".join(str(each.function) for each in recording.frames(node))
        seconds.update({name: time for name in names if name in path})
    return seconds


def assert_by_routine(recording):
    """A thread also runs before and after it reads its clock. The last starts may be missed."""
    truth = ledger(recording.result.stdout)
    found = seconds_under(recording, [*truth, UNKNOWN])
    assert found[UNKNOWN] < 0.5 * sum(truth.values())
    for name, seconds in truth.items():
        assert 0.9 * seconds - found[UNKNOWN] < found[name] < 1.4 * seconds + recording.stolen, name


@pytest.mark.parametrize("flags", [(), ("-Wl,-z,now", "-fno-plt")], ids=["lazy", "bound"])
def test_short_threads_have_their_time_by_start_routine(perf, build, flags):
    program = build("short_threads.cpp", *flags)
    recording = perf.run(program, "posix", 200, rate=100)
    assert_by_routine(recording)
    assert {"light", "heavy", "in_c11"} <= set(recording.profile.threads["name"])
    samples = recording.info["samples"]
    assert samples["estimated_thread_seconds"] > max(0.3, samples["estimated_kernel_seconds"])
    assert "estimated by start routine" in recording.info_text and not recording.complaints


def test_the_estimates_agree_with_the_samples_of_bpf_and_in_all_outputs(perf, bpf, program):
    estimated = perf.run(program, "posix", 200, rate=1000)
    sampled = bpf.run(program, "posix", 200, rate=4999)
    ours, theirs = (seconds_under(each, ["heavy", UNKNOWN]) for each in (estimated, sampled))
    slack = 0.06 + ours[UNKNOWN] + estimated.stolen + sampled.stolen
    assert ours["heavy"] == pytest.approx(theirs["heavy"], abs=slack)
    # The heavy threads run for a period and a half, so they have both samples and an estimate.
    assert estimated.through("heavy").total() > 50
    assert_by_routine(estimated)
    one_figure.check_all_outputs(estimated, estimated.result.stderr)
    tausample("export", estimated.path, "--format", "tau-merged", "-o", "merged.xml")
    read_back = Recording("merged.xml").samples
    assert read_back["calls"].sum() == estimated.info["samples"]["taken"]


def test_folded_stacks_say_how_much_estimated_time_they_lack(perf, program):
    recording = perf.run(program, "posix", 200, rate=100)
    result = tausample("export", recording.path, "--format", "folded", "-o", "-")
    samples = recording.info["samples"]
    estimated = samples["estimated_thread_seconds"] + samples["estimated_kernel_seconds"]
    (seconds,) = re.findall(r"leave out ([\d.]+) CPU s", result.stderr)
    assert float(seconds) == pytest.approx(estimated, rel=0.1)
    tausample("export", recording.path, "--format", "flamegraph", "-o", "graph.svg")
    assert "[estimate] light" in Path("graph.svg").read_text()


def test_a_cpp_thread_is_known_by_its_function(perf, program):
    recording = perf.run(program, "cpp", 150, rate=100)
    assert_by_routine(recording)


def test_without_the_runtime_the_time_is_one_row(perf, program, start):
    target = start(*perf.prefix, program, "posix", 200, "wait")
    read_until(target.stdout, "ready")
    recorder = perf.attach(start, target.pid, "-F", 100, "-o", "out")
    truth = sum(ledger(target.communicate("\n")[0]).values())
    assert recorder.wait() == 0
    recording = Recording("out")
    assert seconds_under(recording, [UNKNOWN])[UNKNOWN] > 0.7 * truth
    assert not {"[estimate] light", "[estimate] heavy"} & set(recording.samples["function"])


def test_the_log_of_starts_takes_no_system_call_but_the_loaders_kind(perf, program):
    def calls(name):
        return set(re.findall(r"(?m)^\d+ +(\w+)\(", Path(name).read_text()))

    def traced(name):
        return ["strace", "-f", "-o", name, program, "cpp", "20"]

    subprocess.run([*perf.prefix, *traced("plain")], check=True, capture_output=True)
    recording = perf.run(*traced("profiled"), rate=100)
    assert any("by_pointer" in str(each) for each in recording.samples["function"])
    assert calls("profiled") <= calls("plain") and "/proc/" not in Path("profiled").read_text()
