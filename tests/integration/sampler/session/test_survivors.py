"""Processes that outlive the command: what the run summary says of them, and `run --wait`."""

import os
import re
import signal
from pathlib import Path

import pytest
from support import TAUSAMPLE, Recording, read_until, wait_until
from support.nodes import as_rank
from support.sessions import ranks_in, tuned, wait_for_ready
from support.slurm import (
    as_job_owner,
    slurm,  # noqa: F401
)

from tausample.sampler.system import procfs

RUN = [*TAUSAMPLE, "run", "-o", "out"]
WAITING = "that the command left"


@pytest.fixture
def leaving(build, folder):
    """A script that leaves programs/outliving.c running, and exits with 3 once it is busy."""
    yield f"({build('outliving.c')} &) | cat; exit 3"
    (folder / "go").touch()


def test_the_run_summary_says_what_they_were_doing_and_how_to_wait(profiler, leaving, start):
    idle = "(sleep 600 >&- 2>&- & echo ready $!)"
    run = start(*profiler.prefix, *RUN, "sh", "-c", f"{idle}; {idle}; {leaving}")
    *sleepers, busy = wait_for_ready(run, 3)
    printed = run.communicate()[1]
    so_far = procfs.cpu_time(busy, busy) / 1e9
    for pid in sleepers:
        os.kill(pid, signal.SIGKILL)
    warning = Recording("out").warning("The command left 3 processes running")
    assert run.returncode == 3 and warning in printed and "`tausample run --wait`" in warning
    found = re.search(
        rf": outliving \(pid {busy}, ([\d.]+) CPU s so far, now using (\d+)% of a CPU\), "
        r"sleep \(2 processes, 0.0\d CPU s so far, now idle\)\.",
        warning,
    )
    assert found, warning
    assert 0.1 <= float(found[1]) <= so_far + 0.01 and 0 < int(found[2]) <= 105


def test_the_work_of_short_children_counts_in_their_parent(perf, start):
    loop = "while [ ! -e go ]; do /bin/true; done"
    run = start(*perf.prefix, *RUN, "--no-ebs", "sh", "-c", f"({loop}) >&- 2>&- &")
    printed = run.communicate()[1]
    Path("go").touch()
    assert re.search(r"sh \([^)]*now using \d+% of a CPU", printed)


def test_wait_records_them_to_their_end(profiler, leaving, start):
    run = start(*profiler.prefix, *RUN, "--wait", "sh", "-c", leaving)
    (pid,) = wait_for_ready(run)
    assert f"outliving (pid {pid})" in read_until(run.stderr, WAITING)
    Path("go").touch()
    assert not re.search(r"process(es)? (still )?running", run.communicate()[1])
    recording = Recording("out")
    assert run.returncode == recording.info["exit_status"] == 3
    assert recording.through("last_work") and not procfs.live_thread(pid)


def test_wait_with_nothing_left_changes_nothing(profiler):
    recording = profiler.run("sh", "-c", "exit 4", options=["--wait"], status=4)
    assert recording.result.stderr.startswith("tausample: recorded")
    assert recording.info["ended"] == "the program ended"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_wait_and_leaves_them_alone(perf, leaving, start, number):
    soon = tuned(("sampler.collector.deadline", "_KILL", "2 * it.SECOND"))
    words = [*perf.prefix, "env", "--default-signal", *soon, "run", "-o", "out", "--wait"]
    run = start(*words, "sh", "-c", leaving)
    (pid,) = wait_for_ready(run)
    read_until(run.stderr, WAITING)
    run.send_signal(number)
    run.communicate()
    recording, is_killed = Recording("out"), number == signal.SIGKILL
    assert run.returncode == (-number if is_killed else 3) and procfs.live_thread(pid)
    ended = "tausample was killed" if is_killed else f"stopped by {number.name}"
    assert (recording.info["ended"], recording.info["exit_status"]) == (ended, 3)
    assert recording.warning(f"stopped with 1 process still running: outliving (pid {pid}")


@pytest.mark.parametrize("options", [(), ("--wait",)])
def test_behind_a_launcher(profiler, leaving, start, options):
    alone_on_its_node = as_rank(0, local_size=1)
    rank = start(*profiler.prefix, *RUN, *options, "sh", "-c", leaving, env=alone_on_its_node)
    (pid,) = wait_for_ready(rank)
    assert rank.wait() == 3
    if options:
        Path("go").touch()
    printed = rank.communicate()[1]
    assert ("left 1 process running" in printed) != bool(options)
    assert (f"outliving (pid {pid}" in printed) != bool(options)
    assert bool(Recording("out").through("last_work")) == bool(options)


def test_in_front_of_srun_it_waits_for_what_the_tasks_leave(slurm, leaving, start):  # noqa: F811
    script = leaving.replace("exit 3", "touch left$SLURM_PROCID")
    words = [*slurm.prefix, *as_job_owner(), *RUN, "--wait", "srun", "-n2", "sh", "-c", script]
    run = start(*words)
    wait_until(lambda: len(list(Path().glob("left*"))) == 2, "the tasks end")
    Path("go").touch()
    run.communicate()
    assert run.returncode == 0 and ranks_in("last_work") == {0, 1}


def test_in_front_of_open_mpi_it_waits_for_the_other_host(hosts, leaving, start):
    # The launcher ends what is left in a rank's process group.
    script = leaving.replace("(", "(setsid ").replace("exit 3", "touch left$PMIX_RANK")
    script = f'[ "$PMIX_RANK" = 3 ] || exit 0; {script}'
    run = start(*hosts.on("alpha"), *RUN, "--wait", *hosts.mpirun("openmpi"), "sh", "-c", script)
    wait_until(Path("left3").exists, "the rank ends")
    wait_until(
        lambda: any(f.stat().st_size for f in Path("out/.job").glob("*.running")), "it waits"
    )
    Path("go").touch()
    assert "tausample report" in run.communicate()[1]
    assert run.returncode == 0 and ranks_in("last_work") == {3}
