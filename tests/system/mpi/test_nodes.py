"""Jobs on several nodes, with `run` in front of the launcher and behind it."""

import contextlib
import json
import os
import pwd
import re
import shlex
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support import (
    NOBODY,
    TAUSAMPLE,
    Recording,
    as_ordinary_user,
    cannot_run_here,
    read_until,
    tausample,
    wait_until,
)
from support.nodes import (
    PLACES,
    RUN,
    SAMPLING,
    as_rank,
    assert_is_one_whole_recording,
    finished,
    hosts_of_ranks,
)
from support.slurm import slurm  # noqa: F401

from tausample.loaders.recording import numbering
from tausample.loaders.recording.loading import read_measurements
from tausample.loaders.trace.loading import read_timeline
from tausample.recording import reader
from tausample.sampler.cluster import rendezvous, steps
from tausample.sampler.settings.options import Options


def assert_is_finished(path, files, traces=0):
    """With its names, and with nothing left beside it."""
    recorded = reader.read(path)
    assert len(recorded) == len(os.listdir(path)) - traces == files
    assert all(file.status.ended and file.frames.keys() <= file.names.keys() for file in recorded)
    assert not list(Path().glob(".tausample*"))


def assert_has_every_call(path, result):
    recording = Recording(path)
    assert re.findall(r"tausample: recorded (\d+) ranks", result.stderr) == ["4"]
    for rank in range(4):
        calls = recording.calls(rank=rank)
        assert calls["MPI_Barrier",] == 1 and calls["solve",] == rank + 1, result.stderr
    assert not recording.info["probed_since"]
    assert not [text for text in recording.complaints if "solve" in text]
    return recording


def test_behind_open_mpi_two_programs_on_two_hosts_make_one_profile(hosts, programs, folder):
    first, second = programs["openmpi"], shutil.copy(programs["openmpi"], folder / "other")
    each = ["-np", 2, "-x", "PROFILEDIR=profiles", *SAMPLING, "--probe", "solve", "--"]
    result = finished(
        *hosts.on("alpha"), *hosts.mpirun("openmpi"), *each, first, ":", *each, second
    )
    (path,) = folder.glob("*.tausample")
    assert_is_finished(path, files=2)
    assert_has_every_call(path, result)
    assert hosts_of_ranks(path) == PLACES
    assert numbering.clock_lead(*(file.header for file in reader.read(path))) == 0
    assert {f"profile.{rank}.0.0" for rank in PLACES} <= set(os.listdir("profiles"))


def test_behind_mpich_a_clock_that_is_an_hour_ahead_lines_up(hosts, programs, build, folder):
    # Only beta's clock differs. The file system has the machine's, like a server.
    library = build("clock_ahead.c", "-shared", "-fPIC")
    script = f'[ $(hostname) = beta ] && export LD_PRELOAD={library}; exec "$@"'
    each = ["sh", "-c", script, "-", *RUN, "-o", "out", "--spool", "spool", "--probe", "solve"]
    each.append("--trace")
    before = time.time()
    result = finished(
        *hosts.on("alpha"), *hosts.mpirun("mpich"), "-np", 4, *each, programs["mpich"]
    )
    elapsed = time.time() - before
    assert_is_finished("out", files=2, traces=2)
    assert_has_every_call("out", result)
    assert hosts_of_ranks("out") == PLACES and os.listdir("spool") == []
    alpha, beta = files = reader.read("out")
    assert beta.header.started - alpha.header.started > 3600 - elapsed
    for file, lead in ((alpha, 0), (beta, 3600)):
        assert abs(file.header.clock_offset - lead) <= file.header.clock_uncertainty < elapsed
    assert max(numbering.start_offsets(files)) < elapsed * 1e9
    timeline = read_timeline(Path("out"), read_measurements("out"), None, None)
    is_solve = np.array([site.function == "solve" for site in timeline.profile.tree.sites])
    tracks = (timeline.track(thread).spans for thread in timeline.traced)
    ends = np.concatenate([spans["end"][is_solve[spans["node"]]] for spans in tracks])
    assert len(ends) == 1 + 2 + 3 + 4 and ends.max() < elapsed * 1e9


def test_in_front_of_a_script_that_calls_open_mpi(hosts, programs, folder):
    mpirun = shlex.join(map(str, [*hosts.mpirun("openmpi"), programs["openmpi"]]))
    Path("select").write_text("BEGIN_INCLUDE_LIST\nsolve\nEND_INCLUDE_LIST\n")
    options = ["-o", "a name, with $pecials", "--select-file", "select"]
    result = finished(*hosts.on("alpha"), *RUN, *options, "sh", "-c", f"{mpirun}; exit 3", status=3)
    assert_is_finished(options[1], files=2)
    assert_has_every_call(options[1], result)
    assert hosts_of_ranks(options[1]) == PLACES


def test_in_front_of_a_tree_of_open_mpis_daemons(hosts, programs, folder):
    rsh = hosts.script("noting", f'echo $(hostname) $1 >> {folder}/calls; exec {hosts.rsh} "$@"')
    *mpirun, _ = hosts.mpirun("openmpi", rsh)
    chain = ["alpha,beta,gamma,delta", "--mca", "routed_radix", 1]
    result = finished(*hosts.on("alpha"), *RUN, *mpirun, *chain, programs["openmpi"])
    assert Path("calls").read_text() == "alpha beta\nbeta gamma\ngamma delta\n"
    assert_is_one_whole_recording(result, dict(enumerate(chain[0].split(","))))


def test_in_front_of_mpich_ranks_that_also_descend_from_it_count_once(hosts, programs, folder):
    rsh = hosts.script("enter", f'shift; exec {shlex.join(hosts.on("beta"))} sh -c "$*"')
    mpirun = [*hosts.mpirun("mpich", rsh), "-np", 3, programs["mpich"], ":", "-np", 1]
    result = finished(*hosts.on("alpha"), *RUN, "--probe", "solve", *mpirun, programs["mpich"])
    assert_is_finished("mpirun.mpich.tausample", files=2)
    recording = assert_has_every_call("mpirun.mpich.tausample", result)
    assert hosts_of_ranks(recording.path) == PLACES
    assert recording.info["timer_calls"]["solve"] == 10


@pytest.mark.parametrize("library, lacking", [("openmpi", "sampler/session"), ("mpich", "runtime")])
def test_a_host_that_lacks_tausample_still_runs_its_ranks(hosts, folder, library, lacking):
    package = Path(steps.__file__).parents[2]
    hide = f'mount -t tmpfs none {package / lacking} && eval "$*"'
    bare = shlex.join([*hosts.on("beta"), "unshare", "-m", "sh", "-c", hide, "-"])
    rsh = hosts.script("bare", f'shift; exec {bare} "$@"')
    mpirun = [*hosts.mpirun(library, rsh), "-np", 4, "hostname"]
    result = finished(*hosts.on("alpha"), *RUN, "-o", "out", *mpirun)
    assert sorted(result.stdout.split()) == list(PLACES.values())
    assert_is_finished("out", files=1)


def test_a_crash_under_mpich_is_recorded_before_it_returns(has_bpf, programs, folder):
    mpirun = ["mpirun.mpich", "-iface", "lo", "-np", 4]
    result = finished(*mpirun, *RUN, "-o", "out", programs["mpich"], "crash", status=None)
    assert result.returncode and "SIGSEGV" in result.stderr
    assert_is_finished("out", files=1)


def test_in_front_of_mpich_in_an_allocation(slurm, has_bpf, programs, folder):  # noqa: F811
    command = ["--probe", "solve", "mpirun.mpich", "-iface", "lo", programs["mpich"]]
    result = slurm.run("salloc", "-n4", *RUN, "-o", "out", *command)
    assert_is_finished("out", files=2)
    assert_has_every_call("out", result)


def test_in_front_of_two_sruns_in_a_batch_script(slurm, has_bpf, programs, folder):  # noqa: F811
    script = f"export SLURM_MPI_TYPE=pmi2; srun {programs['mpich']}; srun true"
    run = shlex.join([*RUN, "-o", "out", "--probe", "solve", "sh", "-c", script])
    slurm.run("sbatch", "-n4", "-o", "log", "--wrap", f"{run}; touch over")
    wait_until(Path("over").exists, "the job has ended")
    assert Recording("out").info["timer_calls"]["solve"] == 10
    files = reader.read("out")
    ranks = {
        (place.rank, place.process): Path(files[index].processes[process].executable).name
        for (index, process), place in numbering.number_processes(files).ids.items()
        if not place.is_launcher
    }
    # Each srun is a world of its own, and ranks are numbered on through the worlds.
    assert ranks == {(rank, 0): "ranks" if rank < 4 else "true" for rank in range(8)}


def test_behind_srun_a_users_job_is_reported_as_it_runs_and_finished_by_sigterm(
    slurm,  # noqa: F811
    programs,
    folder,
    start,
):
    # It has only its user's allowance of locked memory, so that is not the other tests' user.
    uid = pwd.getpwnam("daemon").pw_uid
    user = [word.replace(str(NOBODY), str(uid)) for word in as_ordinary_user()]
    srun = [*slurm.prefix, "prlimit", "--memlock=0", *user, "srun", "--mpi=pmi2"]
    job = start(*srun, "-n4", "-J", "long", *SAMPLING, "--memory", programs["mpich"], "wait")
    pids = [read_until(job.stdout, "ready").split()[-1] for _ in range(4)]
    parents = [Path(f"/proc/{pid}/stat").read_text().split()[3] for pid in pids]
    assert sum("slurmstepd" in Path(f"/proc/{pid}/comm").read_text() for pid in parents) == 3
    path = Path("ranks.tausample")

    def has_every_barrier():
        (file,) = reader.read(path)
        timers = {id for id, timer in file.timers.items() if timer.name == "MPI_Barrier"}
        contexts = [id for id, (_, timer) in file.contexts.items() if timer in timers]
        totals = file.whole("timers")
        return sum(totals["calls"][totals["context"] == id].sum() for id in contexts) == 4

    wait_until(has_every_barrier, "the calls are on disk")
    report = tausample("report", path, "--view", "flat")
    assert "solve" in report.stdout and "still running" in report.stdout + report.stderr
    slurm.run("scancel", "-n", "long")
    assert job.communicate()[1].count("recorded 4 ranks") == 1
    assert_is_finished(path, files=1)
    assert Recording(path).info["backend"] == "perf" and path.stat().st_uid == uid
    assert "ranks.c" in tausample("report", path, "--view", "memory").stdout


def test_slurm_hears_at_once_of_a_crash_of_the_task_that_waits(slurm, folder):  # noqa: F811
    script = '[ "$SLURM_TASK_PID" = $$ ] && exec sleep 600; kill -SEGV $$'
    srun = ["srun", "-n2", "--kill-on-bad-exit"]
    result = slurm.run(*srun, *RUN, "-o", "out", "sh", "-c", script, status=None)
    assert "Segmentation fault" in result.stderr and result.returncode


def test_a_rank_becomes_its_program_and_a_late_one_joins_the_same_recording(perf, start):
    script = "echo $$; ls /proc/$$/fd; cat /proc/$$/task/$$/children; grep SigIgn /proc/$$/status"
    command = ["sh", "-c", f"{script}; sleep 0.1; exit 9"]
    plain = finished(*command, status=9).stdout.split()
    first = start(*perf.prefix, *RUN, *command, env=as_rank(0))
    assert first.wait() == 9
    second = start(*perf.prefix, *RUN, *command, env=as_rank(1))
    printed = ""
    for rank in (first, second):
        said, messages = rank.communicate()
        pid, *fds, _, _, ignored = said.split()
        assert (int(pid), fds, ignored) == (rank.pid, plain[1:-3], plain[-1])
        printed += messages
    assert os.listdir() == ["sh.tausample"] and "recorded 2 ranks" in printed
    assert set(hosts_of_ranks("sh.tausample")) == {0, 1}


def test_another_jobs_recording_is_never_joined(bpf, start):
    running = start(*RUN, "sh", "-c", "echo ready; read _", env=as_rank(0, local_size=1))
    read_until(running.stdout, "ready")
    before = os.listdir("sh.tausample")
    ranks = [start(*RUN, "-o", "sh.tausample", "false", env=as_rank(n, job="8")) for n in (0, 1)]
    messages = "".join(rank.communicate()[1] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [1, 1]
    assert messages.count("never overwritten") == messages.count("run unrecorded") == 1
    ranks = [start(*RUN, "sh", "-c", ":", env=as_rank(n, job="9")) for n in (0, 1)]
    assert "in sh-2.tausample" in "".join(rank.communicate()[1] for rank in ranks)
    assert os.listdir("sh.tausample") == before
    last = start(*RUN, "true", env=as_rank(1, local_size=1))
    last.wait()
    assert "ranks" in running.communicate("\n")[1] + last.communicate()[1]


@contextlib.contextmanager
def as_nobody():
    """A socket's peer is whoever made it listen or connect."""
    if os.geteuid():
        cannot_run_here("needs root")
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


def meeting_place():
    return rendezvous.Job(
        command=[], options=Options(), step=steps.innermost(as_rank(0))
    ).socket_name


def test_another_user_can_neither_pose_as_the_collector_nor_join_it(bpf, start):
    name = meeting_place()
    with socket.socket(socket.AF_UNIX) as poser, socket.socket(socket.AF_UNIX) as stranger:
        poser.bind(f"\0{name}-0")
        with as_nobody():
            poser.listen()
        first = start(*RUN, "sh", "-c", "echo ready; read _", env=as_rank(0))
        read_until(first.stdout, "ready")
        with poser.accept()[0] as caller:
            assert caller.recv(100) == b""
        with as_nobody():
            stranger.connect(f"\0{name}-1")
        with contextlib.suppress(ConnectionError):
            stranger.send(json.dumps({"path": "/bin/sh", "options": ""}).encode() + b"\n")
            assert stranger.recv(100) == b""
        finished(*RUN, "sh", "-c", ":", env=as_rank(1))
    assert "recorded 2 ranks, 2 processes" in first.communicate("\n")[1]


def collector_pid():
    listing = subprocess.check_output(["ss", "-xlpH", "src", f"@{meeting_place()}-0"], text=True)
    return int(re.search(r"pid=(\d+)", listing)[1])


@pytest.mark.parametrize("is_given", [False, True])
def test_the_collector_leaves_its_ranks_core_unless_told_to_stay(bpf, start, is_given):
    if len(cpus := os.sched_getaffinity(0)) < 2:
        cannot_run_here("needs two CPUs")
    own, options = min(cpus), ["--collector-cpus", min(cpus)] if is_given else []
    bound = ["taskset", "-c", own, *RUN, *options, "sh", "-c", "echo ready; read _"]
    ranks = [start(*bound, env=as_rank(number)) for number in (0, 1)]
    for rank in ranks:
        read_until(rank.stdout, "ready")
    wait_until(lambda: reader.read("sh.tausample")[0].slices, "it has looked at its ranks")
    pid = collector_pid()
    wait_until(lambda: (own in os.sched_getaffinity(pid)) == is_given, "the collector has moved")
    assert not is_given or os.sched_getaffinity(pid) == {own}
    for rank in ranks:
        rank.stdin.close()
    assert "recorded 2 ranks" in "".join(rank.stderr.read() for rank in ranks)


@pytest.mark.parametrize(
    "option, value, said",
    [
        ("--collector-cpus", "a-b", "not a list such as"),
        ("--collector-cpus", "99999", "none of the CPUs"),
        ("--spool", "/dev/null/x", "Cannot write to the spool"),
    ],
)
def test_bad_places_for_the_collector_are_refused(perf, option, value, said):
    result = tausample("run", option, value, "touch", "ran", prefix=perf.prefix, status=125)
    assert said in result.stderr and os.listdir() == []


def test_a_spool_outlasts_a_failed_copy(perf, build, start):
    script = f"{build('simple.c')}; echo ready; read _; exit 4"
    run = start(*perf.prefix, *SAMPLING, "-o", "out", "--spool", "spool", "sh", "-c", script)
    read_until(run.stdout, "ready")
    assert Recording("out").warning("still in its spool")
    Path("out").chmod(0o555)
    messages = run.communicate("\n")[1]
    assert run.returncode == 4 and "Cannot copy the spool" in messages
    Path("out").chmod(0o755)
    subprocess.run(re.search(r"run: (cp .*)", messages)[1], shell=True, check=True)
    assert Recording("out").through("inner") and Recording("out").info["exit_status"] == 4


def test_after_sigterm_the_recording_ends_in_time_and_leaves_the_names(perf, build, start):
    # The same code, with the seconds shortened.
    hurried = "import tausample.sampler.collector.deadline as it; "
    hurried += "it._SYMBOLIZATION = it._LEAST_SYMBOLIZATION = 0"
    main = f"{hurried}; from tausample.cli.main import main; main()"
    script = f"trap '' TERM; echo ready; read _; {build('simple.c')}; exit 5"
    run = start(*perf.prefix, TAUSAMPLE[0], "-c", main, "run", "-o", "out", "sh", "-c", script)
    read_until(run.stdout, "ready")
    run.send_signal(signal.SIGTERM)
    read_until(run.stderr, "after SIGTERM; recording goes on")
    assert "no time for a run summary" in run.communicate("\n")[1] and run.returncode == 5
    recording = Recording("out")
    assert recording.info["ended"] == "the program ended"
    assert recording.warning("no time to store all names") and recording.through("inner")
