"""After SIGTERM all is saved, in case SIGKILL follows, and recording goes on."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest
from support import TAUSAMPLE, Recording, read_until, tausample, wait_until
from support.nodes import as_rank
from support.sessions import collector_of, ranks_in, tuned, wait_for_ready
from support.slurm import (
    Slurm,
    as_job_owner,
    slurm,  # noqa: F401
)

from tausample.catalog import heap
from tausample.recording import reader
from tausample.sampler.system import procfs

RUN = [*TAUSAMPLE, "run", "-o", "out"]
SAVED = "saved out after SIGTERM; recording goes on"
STATUS, KEPT_BYTES = 5, 7654321


@pytest.fixture
def program(build, folder):
    """A copy, which a test may remove. See programs/checkpoint.c."""
    return shutil.copy(build("checkpoint.c"), folder)


def files_that_name(function, path="out"):
    """How many collectors have stored that name in the recording itself."""
    stored = (file.names.values() for file in reader.read(path))
    return sum(any(s.function == function for each in names for s in each) for names in stored)


def kill_all(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(procfs.live_thread, pids)), "they are gone")


def heap_figures(path="out"):
    """The largest sum of bytes for each kind of event that holds the program's big block."""
    (file,) = reader.read(path)
    events, figures = file.whole("events"), {}
    for event, record in file.events.items():
        total = events["sum"][events["event"] == event].sum()
        if total >= KEPT_BYTES and not record.type.is_a(heap.ALLOCATE):
            figures[record.kind] = figures.get(record.kind, 0) + total
    return figures


def test_a_checkpoint_twelve_seconds_later_is_in_the_profile(profiler, program, start):
    run = start(*profiler.prefix, *RUN, program, 12)
    wait_for_ready(run)
    run.terminate()
    messages = run.communicate()[1]
    recording = Recording("out")
    assert run.returncode == recording.info["exit_status"] == STATUS
    assert recording.info["ended"] == "the program ended" and "running" not in str(
        recording.info["warnings"]
    )
    assert recording.through("solve") and recording.through("write_checkpoint")
    assert messages.count(SAVED) == 1


def test_a_sigterm_to_every_process_of_the_job_stops_no_collector(profiler, program, start):
    run = start(*profiler.prefix, *RUN, "--memory", program)
    for pid in (*wait_for_ready(run), collector_of(run), run.pid):
        os.kill(pid, signal.SIGTERM)
    read_until(run.stderr, SAVED)
    Path("go").touch()
    assert run.wait() == STATUS and Recording("out").through("write_checkpoint")
    # What was saved of the heap has made way for its state at the end.
    assert heap_figures() == {heap.NEVER_FREED.kind: KEPT_BYTES, heap.AT_PEAK.kind: KEPT_BYTES}
    assert not reader.read("out")[0].damaged_bytes


@pytest.mark.parametrize("options", [(), ("--spool", "spool")])
def test_a_sigkill_that_follows_loses_nothing(profiler, program, start, options):
    asked = ("--memory", "--rank-env", "NO_SUCH_VARIABLE", *options)
    soon = [*tuned(("sampler.session.early_saving", "_FIRST_EXPORT", 1)), "run", "-o", "out"]
    run = start(*profiler.prefix, "env", "PROFILEDIR=profiles", *soon, *asked, program)
    pids = [collector_of(run), run.pid, *wait_for_ready(run)]
    run.terminate()
    read_until(run.stderr, SAVED)
    assert files_that_name("solve")
    Path("tidy").touch()
    wait_until(lambda: files_that_name("tidy_up"), "later work is saved too")
    wait_until(Path("profiles/profile.0.0.0").exists, "PROFILEDIR has its profiles")
    kill_all(*pids)
    os.remove(program)
    shutil.rmtree("spool", ignore_errors=True)

    recording = Recording("out")
    assert recording.through("solve") and recording.through("tidy_up")
    assert recording.warning("was killed") and recording.warning("NO_SUCH_VARIABLE")
    assert heap_figures() == {heap.STILL_IN_USE.kind: KEPT_BYTES, heap.AT_PEAK.kind: KEPT_BYTES}
    assert "checkpoint.c" in tausample("report", "out", "--view", "memory").stdout
    assert "solve" in Path("profiles/profile.0.0.0").read_text()
    tausample("view", "out", "-o", "page.html")


def test_the_saved_heap_is_counted_once_when_slices_are_merged(perf, program, start):
    merging = tuned(("recording.writer", "KEPT_SLICES", 2))
    run = start(*perf.prefix, *merging, "run", "-o", "out", "--memory", program)
    wait_for_ready(run)
    run.terminate()
    read_until(run.stderr, SAVED)
    (file,) = Path("out").glob("*.tsr")
    with file.open() as held:  # so that its number is not used again
        wait_until(lambda: not os.fstat(held.fileno()).st_nlink, "the file is merged")
    Path("go").touch()
    assert run.wait() == STATUS
    assert heap_figures() == {heap.NEVER_FREED.kind: KEPT_BYTES, heap.AT_PEAK.kind: KEPT_BYTES}


def test_a_binary_that_is_slow_to_name_holds_up_no_other(perf, program, build, start):
    """A debuginfod that never answers is asked for the lines of the first program."""
    without_lines = build("simple.c", "-g0")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"DEBUGINFOD_URLS=http://127.0.0.1:{server.getsockname()[1]}"
        variables = [url, "DEBUGINFOD_TIMEOUT=600", "DEBUGINFOD_CACHE_PATH=cache", "no_proxy=*"]
        script = f"{without_lines}; exec {program}"
        run = start(*perf.prefix, "env", *variables, *RUN, "sh", "-c", script)
        pids = [collector_of(run), run.pid, *wait_for_ready(run)]
        run.terminate()
        wait_until(lambda: files_that_name("solve"), "the second program's names are stored")
        assert not files_that_name("inner")
        kill_all(*pids)


def test_behind_a_launcher(profiler, program, start):
    ranks = [start(*profiler.prefix, *RUN, program, env=as_rank(number)) for number in (0, 1)]
    pids = [pid for rank in ranks for pid in wait_for_ready(rank)]
    (file,) = Path("out").glob("*.tsr")
    (collector,) = (
        pid
        for pid in procfs.pids()
        if f"{os.getcwd()}/checkpoint" in procfs.arguments(pid)[1:] and pid not in pids
    )
    for pid in (*pids, collector):
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: files_that_name("solve", file), "the names are saved")
    Path("go").touch()
    assert [rank.wait() for rank in ranks] == [STATUS, STATUS]
    wait_until(lambda: not procfs.live_thread(collector), "the collector has ended")
    assert ranks_in("write_checkpoint") == {0, 1}


@pytest.mark.parametrize("side", ["behind", "in front"])
def test_on_two_nodes_under_slurm(folder, program, start, side):
    with Slurm(nodes=2) as cluster:
        srun, user = ["srun", "-N2", "-n4", "-J", "job"], as_job_owner()
        words = [*srun, *RUN] if side == "behind" else [*RUN, *srun]
        job = start(*cluster.prefix, *user, "env", "PROFILEDIR=profiles", *words, program)
        wait_for_ready(job, 4)
        cluster.run("scancel", "--signal=TERM", "-n", "job")
        wait_until(lambda: files_that_name("solve") == 2, "both nodes have saved their names")
        if side == "behind":
            wait_until(Path("profiles/profile.3.0.0").exists, "a node has written the profiles")
        Path("go").touch()
        job.communicate()
    assert job.returncode == STATUS and ranks_in("write_checkpoint") == {0, 1, 2, 3}


def test_srun_hears_of_a_task_that_sigterm_has_killed_alone(slurm, folder, start):  # noqa: F811
    """The task waits for its collector only until SIGKILL would have been due."""
    soon = tuned(("sampler.collector.deadline", "_KILL", "it.SECOND"))
    script = '[ "$SLURM_TASK_PID" = $$ ] || /bin/kill $SLURM_TASK_PID; exec sleep 600'
    words = [*soon, "run", "--no-ebs", "--no-blocked", "sh", "-c", script]
    result = slurm.run("srun", "-n2", "--kill-on-bad-exit", *words, status=None)
    assert "Terminated" in result.stderr and result.returncode


def test_run_in_front_of_a_launcher_warns_the_other_hosts(hosts, program, start):
    """Hydra passes the signal on to the ranks, and to no collector."""
    run = start(*hosts.on("alpha"), *RUN, *hosts.mpirun("mpich"), "-np", 4, program)
    wait_for_ready(run, 4)
    run.terminate()
    wait_until(lambda: files_that_name("solve") == 2, "both hosts have saved their names")
    Path("go").touch()
    run.communicate()
    assert run.returncode == STATUS and ranks_in("write_checkpoint") == {0, 1, 2, 3}
