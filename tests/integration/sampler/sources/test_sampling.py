"""Samples against what the programs themselves measure."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import Recording, has_run, is_whole, line_of, read_until, undisturbed, wait_until
from support.kernel_objects import all_kernel_objects, code_of, kernel_objects

from tausample.recording import reader


@pytest.mark.alone
def test_shares_lines_and_total_match_the_programs_own_clock(profiler, build):
    program = build("shares.c")
    recording = undisturbed(lambda: profiler.run(program, 0.3, rate=None), most_stolen=0.02)
    samples = recording.samples
    total = samples["exclusive"].sum()
    assert recording.info["frequency"] == pytest.approx(293)
    assert total == pytest.approx(float(recording.result.stdout), rel=0.03)
    for function, mark, share in (("one", "first", 1), ("two", "second", 2), ("four", "third", 4)):
        on_its_line = samples[
            (samples["function"] == function)
            & (samples["line"] == line_of("shares.c", f"/* {mark}"))
        ]
        assert on_its_line["exclusive"].sum() / total == pytest.approx(share / 7, abs=0.03)
        assert on_its_line["file"].str.endswith("tests/programs/shares.c").all()


@pytest.mark.alone
def test_kernel_frames_lie_on_top_of_the_user_stack(bpf, build):
    recording = bpf.run(build("zero.c"))
    reads = recording.through("vfs_read")
    ours = {stack: n for stack, n in reads.items() if has_run(stack, "main", "read")}
    assert sum(ours.values()) > 0.55 * recording.stacks.total()
    for stack in ours:
        assert stack[0] == "_start" and stack.index("read") < stack.index("vfs_read")
    kernel = recording.table[recording.table["function"] == "vfs_read"]
    assert set(kernel["group"]) == {"kernel"}
    assert b"\xff\xff\xff\xff" not in b"".join(
        address.to_bytes(8, "little") for address in _frame_addresses(recording)
    )


def _frame_addresses(recording):
    return [address for _, address, *_ in reader.read(recording.path)[0].frames.values()]


@pytest.mark.alone
def test_without_privilege_kernel_time_is_one_row(perf, build):
    recording = undisturbed(lambda: perf.run(build("zero.c"), rate=1000), most_stolen=0.02)
    times = recording.samples.groupby("function")["exclusive"].sum()
    assert times["[kernel]"] == pytest.approx(0.6, rel=0.1)
    assert times["spin"] == pytest.approx(0.3, rel=0.1)
    assert not (recording.table["group"] == "kernel").any()
    assert not recording.complaints


@pytest.mark.parametrize("options", [(), ("--backend", "perf")], ids=["fallback", "chosen"])
def test_a_run_that_needs_no_privilege_says_nothing_of_it(perf, options):
    recording = perf.run("true", options=options)
    assert recording.info["backend"] == "perf" and not recording.info["notes"]
    assert not re.search("root|sudo|privilege|bpf|warning", recording.result.stderr, re.IGNORECASE)


def test_an_option_that_needs_privilege_says_how_to_get_it(perf, build):
    recording = perf.run(build("simple.c"), options=["--probe", "main"])
    warning = recording.warning("--probe times nothing")
    assert "sudo" in warning and warning in recording.result.stderr


@pytest.mark.alone
def test_a_collector_that_is_held_up_invents_no_kernel_time(perf, build):
    held_up = (
        "import time; from tausample.sampler.backends.perf.reader import PerfReader as it; "
        "take = it.take; "
        "it.take = lambda self: (take(self), time.sleep(0.2))[0]; "
        "from tausample.cli.main import main; main()"
    )
    command = "run", "-o", "out", "--", build("simple.c", "-DSECONDS=1")
    subprocess.run([*perf.prefix, sys.executable, "-c", held_up, *command], check=True)
    info = Recording("out").info
    assert 0.5 < info["samples"]["seconds"] < info["cpu_seconds"] + 0.05


@pytest.mark.alone
def test_attaching_follows_old_and_new_threads_and_nothing_else(profiler, build, start):
    start(*profiler.prefix, build("shares.c"), 100)
    target = start(*profiler.prefix, build("five.c"))
    read_until(target.stdout, "ready")
    recorder = profiler.attach(start, target.pid, "-o", "five")
    target.stdin.write("x")
    target.stdin.flush()
    read_until(target.stdout, "done")
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0

    recording = Recording("five")
    for worker in ("first", "second", "third", "fourth", "fifth"):
        stacks = recording.through(worker)
        assert stacks.total() >= 10 and all(map(is_whole, stacks)), worker
    assert len(recording.profile.threads) == 6
    assert set(recording.profile.threads["pid"]) == {target.pid}
    assert not recording.through("one")
    assert recording.info["ended"] == "stopped by SIGINT"
    assert target.communicate("x")[0] == "" and target.returncode == 0


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_in_the_kernel(bpf, build, start, ending):
    program = build("five.c")
    target = start(program)
    read_until(target.stdout, "ready")
    code = code_of(target.pid, program, "spin")
    recorder = bpf.attach(start, target.pid, "--probe", "five:spin")
    ours = kernel_objects(recorder.pid)
    assert {kind for kind, _ in ours} == {"prog", "map", "link"} and ours <= all_kernel_objects()
    assert code_of(target.pid, program, "spin") != code
    recorder.send_signal(ending)
    recorder.wait()
    wait_until(lambda: not ours & all_kernel_objects(), "the kernel has freed them")
    assert code_of(target.pid, program, "spin") == code
    assert target.poll() is None


def test_attaching_covers_descendants_until_the_tree_ends(profiler, build, start):
    script = f"exec 3<&0; {build('simple.c')} wait <&3 & wait; {build('shares.c')} 0.03"
    shell = start(*profiler.prefix, "sh", "-c", script)
    read_until(shell.stdout, "ready")
    recorder = profiler.attach(start, shell.pid, "-o", "tree")
    shell.communicate("\n")
    assert recorder.wait() == 0
    recording = Recording("tree")
    assert recording.through("inner") and recording.through("four")
    assert recording.info["ended"] == "the process tree ended"
    assert recording.info["processes"] == 3


@pytest.mark.alone
def test_duration_ends_an_attach(profiler, build, start):
    target = start(*profiler.prefix, build("shares.c"), 100)
    wait_until(lambda: Path(f"/proc/{target.pid}/comm").read_text() == "shares\n", "it runs")
    assert profiler.attach(start, target.pid, "--duration", 0.5).wait() == 0
    recording = Recording("shares.tausample")
    assert recording.info["ended"] == "the duration passed"
    assert recording.info["duration"] >= 0.5 and recording.through("one")


@pytest.mark.parametrize(
    "variable",
    [
        "OMPI_COMM_WORLD_RANK",
        "PMIX_RANK",
        "PMI_RANK",
        "SLURM_PROCID",
        "ALPS_APP_PE",
        "PALS_RANKID",
        "MINE",
    ],
)
def test_ranks_come_from_the_launchers_variables(bpf, variable):
    # The ranks are gone within a millisecond, and their variable comes after 100 KB of others.
    script = f"for r in 7 3; do env -i A=$BIG SLURM_JWT=secret {variable}=$r /bin/true; done"
    options = ("--rank-env", "MINE") if variable == "MINE" else ()
    outer = "" if variable == "SLURM_PROCID" else "SLURM_PROCID=0"
    recording = bpf.run(
        "env", *outer.split(), "BIG=" + "x" * 100_000, "sh", "-c", script, options=options
    )
    assert recording.info["ranks"] == [3, 7] and recording.info["launcher_processes"] == 1
    metadata = recording.profile.metadata
    assert variable in set(metadata["name"]) and not {"A", "SLURM_JWT"} & set(metadata["name"])


@pytest.mark.alone
def test_short_processes_have_their_time(profiler, build):
    script = f"for i in $(seq 300); do {build('simple.c', '-DSECONDS=0.001')}; done; times"
    recording = undisturbed(lambda: profiler.run("bash", "-c", script, rate=None), most_stolen=0.03)
    truth = sum(map(float, re.findall(r"0m([\d.]+)s", recording.result.stdout)))
    assert recording.info["cpu_seconds"] == pytest.approx(truth, rel=0.2)
    assert recording.info["samples"]["seconds"] == pytest.approx(truth, rel=0.25)
    if profiler.backend == "perf":
        assert "[estimate] main thread of simple" in set(recording.samples["function"])


def test_an_unreadable_program_is_reported(perf, build):
    program = Path(shutil.copy(build("simple.c", "-DSECONDS=2"), "secret")).resolve()
    program.chmod(0o111)
    assert (
        "setuid or unreadable: 1"
        in perf.run("setpriv", "--ambient-caps=-all", "env", program).result.stderr
    )
