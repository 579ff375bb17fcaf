"""`record --cgroup`, `record --job`, and the prolog and epilog in site/slurm."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import (
    NOBODY,
    ROOT,
    TAUSAMPLE,
    Recording,
    as_ordinary_user,
    cannot_run_here,
    read_until,
    tausample,
    wait_until,
)
from support.slurm import Slurm, as_job_owner

from tausample.recording import reader

# Without it, a job that has no process left is over.
NO_SQUEUE = ("env", "PATH=/nonexistent")


@pytest.fixture(scope="module")
def task(build):
    return build("job_task.c")


@pytest.fixture
def cgroup():
    """A new child of our own."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    try:
        root = next(words[1] for words in mounts if words[2] == "cgroup2")
        top = Path(tempfile.mkdtemp(prefix="tausample-test-", dir=Path(root, own)))
    except (StopIteration, OSError):
        cannot_run_here("cannot make a cgroup")
    top.chmod(0o755)
    yield top
    for directory, _, _ in os.walk(top, topdown=False):
        wait_until(lambda directory=directory: is_removed(directory), "the cgroup is empty")


def is_removed(directory):
    for pid in Path(directory, "cgroup.procs").read_text().split():
        os.kill(int(pid), signal.SIGKILL)
    try:
        os.rmdir(directory)
    except OSError:
        return False
    return True


def start_in(start, directory, *command):
    process = start(*command)
    read_until(process.stdout, "ready")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "cgroup.procs").write_text(str(process.pid))
    return process


def start_recorder(start, *prefix_and_arguments):
    recorder = start(*prefix_and_arguments, "-F", 500)
    read_until(recorder.stderr, "Ctrl-C stops")
    return recorder


def processes_in(path):
    return [process for file in reader.read(path) for process in file.processes.values()]


def wait_for_tasks(path, count):
    def are_there():
        return sum(each.executable.endswith("job_task") for each in processes_in(path)) >= count

    wait_until(are_there, f"{count} tasks are recorded")


def computing(recording, column):
    samples = recording.samples
    return set(samples[samples["function"] == "compute"][column])


def test_a_cgroup_is_recorded_with_all_that_joins_it(profiler, cgroup, start, task):
    outsider = start(*profiler.prefix, task, "go")
    first = start_in(start, cgroup / "first", *profiler.prefix, task, "go")
    closed = start_in(start, cgroup / "first", *profiler.prefix, task, "go", "closed")
    command = (*profiler.prefix, *TAUSAMPLE, "record", "--cgroup", cgroup, "-o", "out")
    recorder = start_recorder(start, *command)
    (cgroup / "first/cgroup.procs").write_text(str(recorder.pid))
    late = start_in(start, cgroup / "new/deeper", *profiler.prefix, task, "go")
    expected = {first.pid, late.pid} | ({closed.pid} if profiler.backend == "bpf" else set())
    wait_for_tasks("out", len(expected))
    Path("go").touch()
    assert recorder.wait() == 0 and outsider.wait() == 0
    recording, starts = Recording("out"), {each.pid: each.start for each in processes_in("out")}
    assert recording.info["backend"] == profiler.backend
    assert recording.info["ended"] == f"cgroup {cgroup} ended"
    assert set(starts) == expected == computing(recording, "pid")
    assert starts[late.pid] > starts[first.pid]
    if profiler.backend == "perf":
        assert f"job_task ({closed.pid})" in recording.warning("may not observe")


def test_a_cgroup_is_waited_for_until_it_is_removed(perf, cgroup, start, task):
    watched = cgroup / "watched"
    watched.mkdir()
    recorder = start_recorder(
        start, *perf.prefix, *TAUSAMPLE, "record", "--cgroup", watched, "--wait", "-o", "out"
    )
    for count, gate in enumerate(("one", "two"), 1):
        process = start_in(start, watched, *perf.prefix, task, gate)
        wait_for_tasks("out", count)
        Path(gate).touch()
        process.wait()
    watched.rmdir()
    assert recorder.wait() == 0
    assert len(computing(Recording("out"), "pid")) == 2


@pytest.mark.parametrize(
    "layout",
    [
        "slurm_node1/uid_0/job_{}/step_0",
        "system.slice/slurmstepd.scope/job_{}/step_0/user/task_0",
        "system.slice/node1_slurmstepd.scope/s5K1KKYAYG{:04}/step_0/user/task_0",
    ],
)
def test_slurms_cgroups_tell_a_jobs_processes(layout, folder, cgroup, start, task):
    """The layouts are those of Slurm's cgroup plugins. No task has the job in its environment."""
    job = 4_000_000_000 + os.getpid()
    ours, others = (cgroup / layout.format(n % 10_000 if "s5K" in layout else n) for n in (job, 7))
    shutil.copy("/bin/sh", "slurmstepd")
    daemon = start(f"slurmstepd: [{job}.0]", "-c", "read _", executable="./slurmstepd")
    ours.mkdir(parents=True)
    (ours / "cgroup.procs").write_text(str(daemon.pid))
    member = start_in(start, ours, task, "go")
    start_in(start, others, "env", f"SLURM_JOB_ID={job}", task, "go")
    tausample("record", "--job", job, "--duration", 0.01, "--backend", "perf", prefix=NO_SQUEUE)
    assert [each.pid for each in processes_in(f"job-{job}.tausample")] == [member.pid]


def test_stacks_shows_a_cgroup(folder, cgroup, start, task):
    member = start_in(start, cgroup / "inner", task, "never")
    text = tausample("stacks", "--cgroup", cgroup).stdout
    assert f"process {member.pid} (job_task" in text and "main (job_task.c:" in text


def test_bad_targets_are_refused(folder, start, task):
    def refusal(*arguments, prefix=NO_SQUEUE):
        return tausample("record", *arguments, status=2, prefix=prefix).stderr

    job = 4_000_000_000 + os.getpid()
    assert "one of --pid, --job and --cgroup" in refusal("--pid", os.getpid(), "--job", 1)
    assert "not a job's number" in refusal("--job", "12_3")
    assert "not a cgroup" in refusal("--cgroup", folder)
    assert "not running on this node" in refusal("--job", job)
    closed = start(*as_ordinary_user(), "env", f"SLURM_JOB_ID={job}", task, "go")
    read_until(closed.stdout, "ready")
    Path("other").mkdir()
    Path("other/elsewhere-1.tsr").write_text("precious")
    assert "never overwritten" in refusal("--job", job, "-o", "other")
    assert [each.name for each in folder.rglob("*")] == ["other", "elsewhere-1.tsr"]


@pytest.fixture(scope="module")
def cluster():
    """Two nodes, with the recipe installed as docs/administration/slurm-prolog.md says."""
    scripts = [
        f"{kind}={ROOT}/site/slurm/tausample-{kind.lower()}" for kind in ("Prolog", "Epilog")
    ]
    with Slurm(*scripts, nodes=2, are_apart=True) as slurm:
        command = slurm.folder / "tausample"
        command.write_text(f'#!/bin/sh\nPYTHONPATH={ROOT} exec {shlex.join(TAUSAMPLE)} "$@"\n')
        command.chmod(0o755)
        settings = f"TAUSAMPLE={command}\nSTATE={slurm.folder}/jobs\nPATIENCE=60\nFINISHING=60\n"
        settings += f"OPTIONS='-F 500'\nTAUSAMPLE_SOCKET={slurm.folder}/no-daemon\n"
        settings += f"LOGGER='tee -a {slurm.folder}/messages'\n"
        (slurm.folder / "tausample.conf").write_text(settings)
        yield slurm


def wait_until_idle(cluster):
    """A failed prolog or epilog would leave a node drained."""
    wait_until(lambda: not cluster.run("squeue", "--noheader").stdout, "the job is over")
    assert cluster.run("sinfo", "-Nho", "%t").stdout.split() == ["idle", "idle"]


def test_the_nodes_of_a_job_make_one_recording(profiler, cluster, start, task):
    user = profiler.prefix and as_job_owner()
    script = f"echo job $SLURM_JOB_ID; read _; srun -N2 -n2 {task} go; read _"
    job = start(*cluster.prefix, *user, "salloc", "-N2", "-n4", "sh", "-c", script)
    number = read_until(job.stdout, "job").split()[-1]
    overlap = (*user, "srun", "--overlap", f"--jobid={number}")
    record = ("timeout", 100, *TAUSAMPLE, "record", "--job", number, "-o", "out")
    record += ("--backend", profiler.backend)
    recorder = start_recorder(start, *cluster.prefix, *overlap, "-N2", "-n3", *record)
    read_until(recorder.stderr, "Ctrl-C stops")
    print(file=job.stdin, flush=True)
    wait_for_tasks("out", 2)
    Path("go").touch()
    wait_until(
        lambda: cluster.run("squeue", "--noheader", "--steps").stdout.count("\n") < 2, "it ends"
    )
    again = cluster.run(*overlap, "-N1", "-n1", *record, status=2)
    assert "never overwritten" in again.stderr
    cluster.run("scancel", "--signal=TERM", f"{number}.0")
    recorder.wait()
    job.communicate("\n")
    recording = Recording("out")
    assert recording.info["backend"] == profiler.backend
    assert recording.info["hosts"] == cluster.nodes and len(list(Path("out").glob("*.tsr"))) == 2
    assert [Path(each.executable).name for each in processes_in("out")] == ["job_task"] * 2
    assert computing(recording, "rank") == {0, 1}


def test_a_job_is_followed_from_step_to_step_until_it_is_gone(perf, start, task):
    with Slurm() as slurm:
        user = (*slurm.prefix, *perf.prefix)
        answer = slurm.run(*perf.prefix, "salloc", "--no-shell", "-n2").stderr
        number = answer.split("allocation ")[-1].split()[0]
        recorder = start_recorder(
            start, *user, "SLURMD_NODENAME=node1", *TAUSAMPLE, "record", "--job", number
        )
        path = f"job-{number}.tausample"
        for count, gate in enumerate(("one", "two"), 1):
            step = start(*user, "srun", f"--jobid={number}", "-n1", task, gate)
            wait_for_tasks(path, count)
            Path(gate).touch()
            assert step.wait() == 0
        slurm.run("scancel", number)
        assert recorder.wait() == 0
    assert Recording(path).info["ended"] == f"job {number} ended"
    assert len(computing(Recording(path), "pid")) == 2


def test_the_prolog_records_the_jobs_that_ask(cluster, folder, start, task):
    if not (user := as_job_owner()):
        # Where CI puts its clone is not the project's choice, so this stays a skip there too.
        pytest.skip("the checkout lies in a folder that other users cannot enter")  # noqa: TID251
    awkward = folder / "a $(touch made) 'b\" `touch made`;"
    awkward.mkdir()
    os.chown(awkward, NOBODY, NOBODY)
    comment = f"--comment=$(touch {folder}/made); tausample `touch {folder}/made`"
    script = f"--wrap=srun {task} {folder}/go"
    answer = cluster.run(*user, "sbatch", "--parsable", "-N2", comment, script, cwd=awkward)
    path = awkward / f"job-{answer.stdout.strip()}.tausample"
    wait_until(lambda: sum(f.stat().st_size > 0 for f in path.glob("*.tsr")) == 2, "both record")
    wait_for_tasks(path, 2)
    recorders = subprocess.run(["pgrep", "-f", path.name], capture_output=True, text=True).stdout
    assert len(recorders.split()) == 2
    for pid in recorders.split():
        assert subprocess.run([*user, "cat", f"/proc/{pid}/maps"], capture_output=True).returncode
    Path("go").touch()
    wait_until_idle(cluster)
    recording = Recording(path)
    assert recording.info["hosts"] == cluster.nodes and round(recording.info["frequency"]) == 500
    assert [file.status.ended for file in reader.read(path)] == ["stopped by SIGTERM"] * 2
    assert computing(recording, "rank") == {0, 1}
    assert {each.stat().st_uid for each in (path, *path.iterdir())} == {NOBODY}
    assert not [*folder.rglob("made"), *Path("/").glob("made"), *cluster.folder.glob("jobs/*")]


@pytest.mark.parametrize("comment", ["not-tausample", "tausample"])
def test_the_prolog_writes_only_where_the_user_may_and_fails_no_job(comment, cluster, folder):
    folder.chmod(0o755 if comment == "tausample" else 0o777)
    result = cluster.run(*as_ordinary_user(), "srun", f"--comment={comment}", "echo", "ran")
    wait_until_idle(cluster)
    assert result.stdout == "ran\n" and not list(folder.iterdir())
    if comment == "tausample" and as_job_owner():
        assert f"Cannot create {folder}/job-" in (cluster.folder / "messages").read_text()
