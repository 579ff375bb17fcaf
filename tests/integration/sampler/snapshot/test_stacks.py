"""`tausample stacks`."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT, TAUSAMPLE, as_ordinary_user, line_of, read_until, tausample, wait_until
from support.parallel import launcher
from support.slurm import Slurm, as_job_owner

from tausample.sampler.snapshot import gathering
from tausample.sampler.snapshot.model import Snapshot
from tausample.sampler.system.slurm_jobs import Task


def wait_for_ranks(job):
    for _ in range(4):
        read_until(job.stdout, "ready")


def at(function, mark, source="deadlock.c"):
    return f"{function} ({source}:{line_of(source, mark)}"


def paragraph(text, start):
    (found,) = (each for each in text.split("\n\n") if each.startswith(start))
    return found


def check_that_rank_2_stands_out(text, how):
    function = "take_lock" if how == "lock" else "exchange"
    counts, verdict = text.splitlines()[:2]
    assert counts.startswith("4 ranks, 4 processes"), text
    assert verdict.startswith("Unlike the others: rank 2,"), text
    assert at(function, f"stuck: {how}") in verdict and ("MPI_Recv" in verdict) == (
        how == "receive"
    )
    assert re.findall(r"^ranks? \S+", text, re.MULTILINE) == ["rank 2", "ranks 0-1,3"], text
    assert at(function, f"stuck: {how}") in paragraph(text, "rank 2")
    assert re.search(r"\n    P?MPI_Allreduce ", paragraph(text, "ranks 0-1,3"))
    assert at("reduce", "the others") in paragraph(text, "ranks 0-1,3")


@pytest.mark.parametrize(
    ("library", "how", "users"),
    [
        ("openmpi", "lock", ["root", "ordinary"]),
        ("mpich", "receive", ["root"]),
        ("mpich", "spin", ["ordinary"]),
    ],
)
def test_the_rank_that_is_stuck_elsewhere_stands_out(
    library, how, users, has_bpf, build, folder, start
):
    # Without optimisation, frames hang on a register that /proc does not show.
    flags = ["-O0"] if how == "lock" else []
    program = build("deadlock.c", *flags, compiler=f"mpicc.{library}")
    job = start(*as_ordinary_user(), *launcher(library, 4), program, how)
    try:
        wait_for_ranks(job)
        for user in users:
            prefix = as_ordinary_user() if user == "ordinary" else []
            result = tausample("stacks", "--pid", job.pid, prefix=prefix)
            check_that_rank_2_stands_out(result.stdout, how)
            assert "4 threads of ranks 0-3" in paragraph(result.stdout, "Libraries' own threads")
            if how == "lock":
                frames = at("take_lock", "stuck: lock"), at("exchange", "calls take_lock")
                assert "{}, inlined)\n    {})\n    main (".format(*frames) in result.stdout
    finally:
        job.terminate()
        job.wait()


@pytest.fixture
def stuck(build, folder, start):
    process = start(*as_ordinary_user(), build("stuck_threads.c"))
    read_until(process.stdout, "ready")
    wait_until(lambda: "(stuck_threads) S" in Path(f"/proc/{process.pid}/stat").read_text(), "idle")
    return process


def threads_of(process, prefix):
    facts = json.loads(tausample("stacks", "--pid", process.pid, "--json", prefix=prefix).stdout)
    threads = [thread for group in facts["groups"] for thread in group["threads"]]
    return sorted(threads, key=lambda thread: thread["tid"]), "\n".join(facts["warnings"])


def own_frames(thread):
    return [
        (f["function"], f["line"])
        for f in thread["stack"]
        if "stuck_threads.c" in (f["file"] or "")
    ]


def test_every_thread_has_its_stack_and_none_is_disturbed(profiler, stuck):
    def switches():
        return re.findall(r".*ctxt_switches.*", Path(f"/proc/{stuck.pid}/status").read_text())

    before = switches()
    (main, spinning, dozing), warnings = threads_of(stuck, profiler.prefix)
    assert own_frames(main) == [("main", line_of("stuck_threads.c", "/* waits"))]
    for thread, function, mark in ((spinning, "spin", "/* spins"), (dozing, "doze", "/* dozes")):
        assert own_frames(thread)[0] == (function, line_of("stuck_threads.c", mark))
        assert own_frames(thread)[1][0] == "large_frame" and thread["stack_cut"] is None
    states = [thread["state"] for thread in (main, spinning, dozing)]
    assert states == ["asleep in epoll_wait", "running", "asleep in pause"] and not warnings
    assert switches() == before
    stuck.stdin.close()
    assert stuck.wait() == 0


def test_without_perf_events_sleepers_still_have_stacks(build, stuck):
    result = tausample(
        "stacks", "--pid", stuck.pid, prefix=[*as_ordinary_user(), build("forbid.c")]
    )
    assert at("doze", "/* dozes", "stuck_threads.c") in result.stdout
    assert "running\n    [no stack]" in result.stdout
    assert "Running threads have no stacks. The kernel refuses perf events" in result.stderr
    assert "\x1b" not in result.stdout and r"big\x1b[2J" in result.stdout


def test_of_a_closed_process_only_the_state_is_known(build, folder, start):
    closed = start(*as_ordinary_user(), build("job_task.c"), "never", "closed")
    read_until(closed.stdout, "ready")
    (thread,), warnings = threads_of(closed, as_ordinary_user())
    assert thread["stack"] == [] and thread["state"] in ("asleep", "running")
    assert f"Only the states of job_task ({closed.pid})" in warnings and "sudo" in warnings


def test_bad_targets_are_refused(folder):
    with subprocess.Popen(["true"]) as gone:
        pass
    assert "no running process" in tausample("stacks", "--pid", gone.pid, status=2).stderr
    assert "Give one of" in tausample("stacks", status=2).stderr
    assert "srun --overlap" in tausample("stacks", "--job", 4_000_000_000, status=2).stderr


def test_under_srun_the_nodes_give_one_answer(build, folder, start):
    user, program = as_job_owner(), build("deadlock.c", compiler="mpicc.openmpi")
    network = ("OMPI_MCA_btl=self,tcp", "OMPI_MCA_btl_tcp_if_include=lo")
    script = f"--wrap=srun --mpi=pmix {program} lock"
    with Slurm(nodes=2, are_apart=True) as slurm:
        sbatch = (
            "sbatch",
            "--parsable",
            "-N2",
            "-n4",
            "--ntasks-per-node=2",
            "--output=said",
            script,
        )
        job = slurm.run(*network, *user, *sbatch).stdout.strip()
        said = Path("said")
        wait_until(lambda: said.exists() and said.read_text().count("ready") == 4, "all are stuck")
        overlap = (*user, "srun", "--overlap", f"--jobid={job}")
        stacks = ("timeout", 100, *TAUSAMPLE, "stacks", "--job", job)
        together = slurm.run(*overlap, "-N2", "-n4", *stacks)
        assert os.listdir() == ["said"]
        apart = slurm.run(*overlap, "-N2", "-n2", "--chdir=/proc", *stacks)
    check_that_rank_2_stands_out(together.stdout, "lock")
    assert together.stdout.splitlines()[0].endswith("on node1, node2")
    assert "warning" not in together.stderr
    assert sorted(re.findall(r"2 ranks, 2 processes.* on (.*)", apart.stdout)) == slurm.nodes, apart
    assert apart.stderr.count("1 node of 2") == 2 and "Not seen, of 4 ranks: 2-3." in apart.stderr


@pytest.mark.parametrize("node", [0, 1])
def test_a_node_that_meets_no_other_answers_for_itself(node, folder, monkeypatch):
    monkeypatch.setattr(gathering, "PATIENCE", 0.1)
    answer = gathering.gather(Snapshot(hosts=["lonely"]), Task("7.1", node, 2, True))
    assert answer.hosts == ["lonely"] and "1 node of 2" in str(answer.notes[0])
    assert not os.listdir()


def test_python_threads_have_their_lines_asleep_and_running(profiler, start):
    process = start(*as_ordinary_user(), "/usr/bin/python3", ROOT / "tests/programs/python/spin.py")
    read_until(process.stdout, "ready")
    wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith("0 "), "read")
    (main, computing), warnings = threads_of(process, profiler.prefix)

    def lines(thread):
        return [
            (f["function"], f["line"], f["is_guessed"]) for f in thread["stack"] if f["is_python"]
        ]

    assert lines(main) == [("<module>", line_of("python/spin.py", "# sleeps"), False)]
    assert "read" in main["stack"][0]["function"] and main["stack"][-1]["is_python"]
    assert lines(computing)[0][:2] == ("compute", line_of("python/spin.py", "# computes"))
    assert computing["stack"][-1]["function"] == "Thread._bootstrap"
    assert not (warnings or main["stack_cut"] or computing["stack_cut"])
