"""System calls, faults, interrupts, tracepoints, kprobes and a site's own probes."""

import functools
import re
import subprocess
from pathlib import Path

import pytest
from support import probes, tausample


@functools.cache
def works(feature):
    return bool(re.search(rf"^yes .*\({feature}\)", tausample("check").stdout, re.MULTILINE))


def test_system_calls_are_counted_under_their_timer(bpf, kernel_work):
    recording = bpf.run(kernel_work, "writes", 10_000, options=["--kernel"])
    assert recording.calls()["writing", "sys_write"] == 10_000
    assert 0 < recording.times()["sys_write"] < recording.times()["writing"]
    (row,) = (
        v
        for name, v in recording.tau_profile().values.items()
        if name.endswith("writing => [KERNEL] sys_write")
    )
    assert row[0] == 10_000
    assert "writing: sys_write" in tausample("report", recording.path, "--view", "kernel").stdout


def test_system_calls_nest_under_uprobes_too(bpf, kernel_work):
    options = ["--kernel", *probes("write_all")]
    calls = bpf.run(kernel_work, "writes", 500, options=options).calls()
    assert calls["writing", "write_all", "sys_write"] == 500


@pytest.mark.alone  # or the timer around the faults is mostly waiting for a CPU
def test_page_faults_agree_with_perf_stat(bpf, kernel_work):
    command = [kernel_work, "pages", "20000"]
    recording = bpf.run(*command, options=["--kernel"])
    calls = recording.calls()
    assert calls["outer", "touching", "page_fault"] == pytest.approx(20_000, rel=0.01)
    stat = subprocess.run(
        ["perf", "stat", "-x,", "-e", "page-faults", *command], capture_output=True, text=True
    )
    assert recording.info["kernel_calls"]["page_fault"] == pytest.approx(
        int(stat.stderr.split(",")[0]), rel=0.01
    )
    assert recording.times()["page_fault"] > 0.3 * recording.times()["touching"]


def test_interrupts_are_timed(bpf, kernel_work):
    recording = bpf.run(kernel_work, "phases", options=["--kernel"])
    # Every sample comes from a timer interrupt.
    assert recording.calls()["irq_local_timer",] >= 0.9 * recording.info["samples"]["taken"]
    assert any(name.startswith("softirq_") for name in recording.info["kernel_calls"])
    assert recording.contexts_of("compute").keys() == {".TAU application"}


def test_a_tracepoint_counts_in_context_and_leaves_the_mounts(bpf, kernel_work):
    mounts, name = Path("/proc/self/mountinfo").read_text(), "syscalls:sys_enter_write"
    fields = ["--tracepoint", f"{name}:count", "--tracepoint", f"{name}:fd"]
    recording = bpf.run(kernel_work, "writes", 800, options=fields)
    assert recording.calls()["writing", name] == 800
    event, other = recording.profile.events.query("node > 0").sort_values("name").itertuples()
    assert (event.name, event.count) == (f"{name}:count", 800)
    assert (event.min, event.max, event.mean) == (1, 8, 4.5)
    assert (other.name, other.count, other.min) == (f"{name}:fd", 800, other.max)
    assert Path("/proc/self/mountinfo").read_text() == mounts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--tracepoint sched", "not GROUP:NAME"),
        ("--tracepoint sched:sched_swtch", "Did you mean sched:sched_switch"),
        ("--tracepoint sched:sched_switch:nothing", "It has prev_pid"),
        ("--tracepoint *:*", "past the limit of 256"),
        ("--kprobe vfs_wrte", "Did you mean vfs_write"),
        ("--bcc absent.c", "Cannot read the BCC program"),
        ("--kernel --backend perf", "has no --kernel"),
    ],
)
def test_what_cannot_be_done_is_refused_before_the_start(bpf, options, message):
    result = tausample("run", *options.split(), "--", "touch", "ran", status=None)
    assert result.returncode and message in result.stderr and not Path("ran").exists()


def test_a_kprobe_nests_in_its_system_call_or_is_refused(bpf, kernel_work):
    options = ["--kprobe", "vfs_write"]
    if works("--kprobe"):
        calls = bpf.run(kernel_work, "writes", 1000, options=options, rate=100).calls()
        assert calls["writing", "sys_write", "vfs_write"] == 1000
    else:
        assert "no kprobes" in tausample("run", *options, "true", status=125).stderr


def test_a_bad_bcc_program_is_explained(bpf):
    Path("probe.c").write_text("int f(void *c)\n{\n\ttau_event(name, 1);\n}\n")
    assert "probe.c:3: the name" in tausample("run", "--bcc", "probe.c", "true", status=125).stderr
