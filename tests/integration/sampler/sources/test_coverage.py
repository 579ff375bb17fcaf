"""MPI, OpenSHMEM and OpenMP that the preloaded runtime does not reach: uprobes, or a warning."""

import os
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import (
    LIBRARIES,
    TAUSAMPLE,
    Profiler,
    Recording,
    line_of,
    probes,
    read_until,
    tausample,
    wait_until,
)
from support.parallel import events_of, launcher, summed_up

from tausample.sampler.system import procfs
from tausample.sampler.system.x86_64_holding import Holds

REGION, BARRIER = "OpenMP_Parallel_Region", "OpenMP_Sync_Region_Barrier"
CALLS_OF_PAIR = Counter(
    {(f"MPI_{name}",): 1 for name in ("Init", "Comm_rank", "Comm_size", "Finalize")}
    | {("MPI_Sendrecv",): 3}
)
REPLACING = ("-x", "LD_PRELOAD=libm.so.6")


@pytest.fixture(autouse=True)
def sleeping_workers(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")


@pytest.fixture(params=["root", "daemon"])
def privileged(request, bpf):
    """Root, or an ordinary user whom the daemon serves."""
    if request.param == "daemon":
        bpf.prefix = request.getfixturevalue("daemon").user()
    return bpf


@pytest.fixture
def pair(build):
    return build("pair.c", compiler="mpicc.openmpi")


@pytest.fixture
def regions_by(build, tau_flags):
    flags = ("-fopenmp", *tau_flags["cflags"], "-latomic", "-w")
    return lambda compiler="gcc", *more: build("regions.c", *flags, *more, compiler=compiler)


@pytest.fixture
def evading(build, regions_by):
    """Commands whose OpenMP the runtime does not reach, by the cause that a warning gives."""
    return {
        "environment was cleared": lambda: ["env", "-i", "OMP_WAIT_POLICY=passive", regions_by()],
        "LD_PRELOAD was replaced": lambda: ["env", "LD_PRELOAD=libm.so.6", regions_by("clang")],
        "network namespace cuts": lambda: ["unshare", "-rn", regions_by("clang")],
        "linked statically": lambda: [regions_by("gcc", "-static")],
        "seccomp filter": lambda: [build("no_sockets.c"), regions_by("clang")],
    }


FORESEEN = [
    "environment was cleared",
    "LD_PRELOAD was replaced",
    "network namespace cuts",
    "linked statically",
]


def script(name, text):
    """Its text is not in the command, so the collector cannot foresee what it does."""
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)
    return f"./{name}"


def on_timers(recording):
    return [each for each in recording.info["warnings"] if re.search("timed|probed", each)]


def start_recording(start, profiler, *command):
    return start(*profiler.prefix, *TAUSAMPLE, "run", "-o", "out", "--", *command)


def wait_for_probes(sign):
    """Until the recording so far has a warning that matches."""

    def are_in_place():
        result = tausample("info", "out", status=None)
        return result.returncode == 0 and re.search(sign, result.stdout)

    wait_until(are_in_place, "the uprobes are in place")


def test_ranks_with_another_preload_are_timed_exactly_by_uprobes(privileged, pair):
    recording = privileged.run(*launcher("openmpi", 2), *REPLACING, pair, rate=None)
    for rank in (0, 1):
        assert recording.calls(rank=rank) == CALLS_OF_PAIR
    assert events_of(recording, 0)["Message size sent to node 1"] == summed_up([4, 8, 12])
    assert not on_timers(recording)


def test_wrapped_and_probed_ranks_of_one_job_count_each_call_once(privileged, pair):
    command = [*launcher("openmpi", 1), pair, ":", "-np", 1, *REPLACING, pair]
    recording = privileged.run(*command, options=probes("MPI_Sendrecv"), rate=None)
    assert recording.calls(rank=0) == recording.calls(rank=1) == CALLS_OF_PAIR
    assert events_of(recording, 0)["Message size sent to node 1"] == summed_up([4, 8, 12])
    assert events_of(recording, 1)["Message size sent to node 0"] == summed_up([4, 8, 12])
    assert not on_timers(recording)


def test_without_uprobes_the_run_summary_and_the_report_name_the_ranks(perf, pair):
    command = [*launcher("openmpi", 1), pair, ":", "-np", 2, *REPLACING, pair]
    recording = perf.run(*command, rate=None)
    (warning,) = on_timers(recording)
    assert warning.startswith("MPI calls were not timed in ranks 1-2: LD_PRELOAD was replaced")
    assert "LD_PRELOAD=$LD_PRELOAD:" in warning and "daemon" in warning
    report = tausample("report", recording.path, "--view", "flat")
    assert warning in recording.result.stderr
    assert "not timed in ranks 1-2" in " ".join((report.stdout + report.stderr).split())
    assert recording.calls(rank=0)["MPI_Init",] == 1


def test_ranks_that_a_script_hides_get_uprobes_as_they_start(privileged, pair, start):
    hiding = script("hiding", 'LD_PRELOAD=libm.so.6 exec "$@"')
    run = start_recording(start, privileged, *launcher("openmpi", 2), hiding, pair, "go")
    wait_for_probes("by uprobes.* ranks 0-1")
    Path("go").touch()
    assert run.wait() == 0
    recording = Recording("out")
    assert [recording.calls(rank=rank)["MPI_Sendrecv",] for rank in (0, 1)] == [3, 3]
    assert "LD_PRELOAD was replaced" in recording.warning("perhaps not from the first")
    assert "MPI" in recording.info["probed_since"]


def test_openshmem_is_timed_or_named(profiler, build):
    program = build("symmetric.c", compiler="oshcc")
    recording = profiler.run(*launcher("shmem", 3), *REPLACING, program, rate=None)
    if profiler.backend == "perf":
        assert recording.warning("OpenSHMEM calls were not timed in ranks 0-2: LD_PRELOAD was")
    else:
        assert recording.calls(rank=0)["shmem_init",] == 1
        assert not [name for name in recording.info["timer_calls"] if name.startswith("MPI")]


def check_constructs(recording):
    region = f"{REGION} constructs"
    counts = recording.info["timer_calls"]
    assert counts == {REGION: 50, BARRIER: 300}
    rows = recording.table.query("kind == 'timer' and function == @region")
    assert set(rows["line"]) == {line_of("regions.c", "the region of constructs")}
    assert recording.calls()[region, f"{BARRIER} constructs"] == 100
    assert not [each for each in recording.info["warnings"] if "not seen to return" in each]


@pytest.mark.parametrize("cause", FORESEEN)
def test_openmp_is_timed_exactly_by_uprobes(privileged, evading, cause):
    recording = privileged.run(*evading[cause](), "constructs", rate=None)
    check_constructs(recording)
    assert not on_timers(recording)


@pytest.mark.parametrize("cause", ["environment was cleared", "seccomp filter"])
def test_openmp_that_a_script_hides_gets_uprobes_as_it_starts(privileged, evading, start, cause):
    hiding = script("hiding", f"exec {' '.join(map(str, evading[cause]()))} wait constructs")
    run = start_recording(start, privileged, hiding)
    wait_for_probes("OpenMP: probed since")
    run.communicate("\n")
    assert run.returncode == 0
    check_constructs(Recording("out"))
    assert cause in Recording("out").warning("perhaps not from the first")


def test_calls_count_once_behind_wrappers_that_are_cut_off(bpf, regions_by):
    recording = bpf.run("unshare", "-n", regions_by("gcc"), "constructs", rate=None)
    assert recording.info["timer_calls"] == {REGION: 50, BARRIER: 300}
    assert not [path for path in recording.calls() if "overhead" in "".join(path)]


def test_a_probed_region_and_barrier_last_until_the_team_has_arrived(bpf, build):
    """libgomp's entries leave by a jump before they wait."""
    recording = bpf.run("env", "-i", build("late_worker.c", "-fopenmp"), rate=None)
    opener = recording.table.query("kind == 'timer' and number == 0").groupby("function")
    times = opener["inclusive"].sum()
    assert (
        times[f"{BARRIER} main"] >= 0.05
        and times[f"{REGION} main"] >= times[f"{BARRIER} main"] + 0.05
    )


@pytest.mark.parametrize("cause", [*FORESEEN, "seccomp filter"])
def test_without_uprobes_the_warning_gives_the_cause(perf, evading, cause):
    (warning,) = on_timers(perf.run(*evading[cause](), "constructs", rate=None))
    assert re.match(r"OpenMP constructs were not timed in regions \(pid \d+\): ", warning)
    assert cause in warning


def test_samples_in_a_library_with_no_timers_are_warned_of(profiler, regions_by, monkeypatch):
    monkeypatch.setenv("OMP_TOOL", "disabled")
    (warning,) = on_timers(profiler.run(regions_by("clang"), "callers"))
    assert "OpenMP constructs were not timed" in warning and "OMP_TOOL=disabled" in warning


@pytest.fixture
def bypassing(build):
    library = LIBRARIES / "libmpi.so.40"
    listing = subprocess.check_output(["nm", "-D", library], text=True)
    return [build("by_address.c"), library, re.search(r"(\w+) . PMPI_Wtime\n", listing)[1]]


def test_calls_that_pass_the_wrappers_by_are_warned_of(perf, bypassing):
    (warning,) = on_timers(perf.run(*bypassing, 0.3, "/"))
    assert "MPI calls were not timed" in warning and "did not pass through" in warning


def test_calls_that_pass_the_wrappers_by_get_uprobes_once_sampled(privileged, bypassing, start):
    run = start_recording(start, privileged, *bypassing, 0, "go")
    wait_for_probes("by uprobes")
    Path("go").touch()
    assert run.wait() == 0 and Recording("out").calls()["MPI_Wtime",] > 0


def test_an_explicit_probe_that_sees_no_call_says_so_without_samples(bpf, bypassing):
    options = ["--no-ebs", "--no-blocked", *probes("MPI_Wtime")]
    recording = bpf.run(*launcher("openmpi", 1), *bypassing, 0.3, "/", options=options, rate=None)
    assert recording.warning("MPI calls were not timed in rank 0")


def test_healthy_runs_get_no_warning(profiler, pair, regions_by):
    commands = [
        # A singleton forks inside MPI_Init.
        f"{pair}",
        f"{' '.join(launcher('openmpi', '2'))} {pair}",
        # These map a library, and one calls it, but neither has anything to time.
        "ompi_info --version",
        f"{regions_by()} nothing",
        f"{regions_by('clang')} fork",
        "env -i true",
    ]
    recording = profiler.run("sh", "-ec", "; ".join(commands))
    assert not on_timers(recording)
    counts = recording.info["timer_calls"]
    assert (counts["MPI_Init"], counts["MPI_Sendrecv"], counts[REGION]) == (3, 9, 3)


def test_a_select_file_excludes_stand_ins_too(bpf, regions_by):
    Path("select").write_text("BEGIN_EXCLUDE_LIST\nOpenMP_#\nEND_EXCLUDE_LIST\n")
    command = ("env", "-i", regions_by(), "callers")
    recording = bpf.run(*command, options=("--select-file", "select"))
    assert not [name for name in recording.info["timer_calls"] if "OpenMP" in name]
    assert not on_timers(recording)


def test_a_daemon_with_no_room_for_the_probes_is_named(daemon, regions_by):
    daemon.reload("max_probes = 1")
    user = Profiler("bpf")
    user.prefix = daemon.user()
    recording = user.run("env", "-i", regions_by(), "callers")
    assert "could not stand in" in recording.warning("OpenMP constructs were not timed")


@pytest.fixture
def polling(build, start):
    process = start(build("polls.c"))
    read_until(process.stdout, "ready")
    wait_until(lambda: procfs.state(process.pid) == "S", "it waits")
    return process


def wait_until_held(pid):
    wait_until(lambda: procfs.state(pid) == "t", "it has stopped")


def test_neither_a_held_process_nor_its_parent_can_tell(polling):
    """The tracer is another process, because the collector is not the program's parent."""
    tracer = (
        "import sys; from tausample.sampler.system.x86_64_holding import Holds; holds = Holds()\n"
        f"holds.add({polling.pid}); sys.stdin.read(); holds.release()"
    )
    with subprocess.Popen([sys.executable, "-c", tracer], stdin=subprocess.PIPE):
        wait_until_held(polling.pid)
        assert os.waitid(os.P_PID, polling.pid, os.WSTOPPED | os.WNOHANG) is None
    wait_until(lambda: procfs.state(polling.pid) != "t", "it goes on")
    assert polling.communicate("\n")[0] == "1\n"


def test_a_held_process_gets_its_signals(polling):
    holds = Holds()
    try:
        holds.add(polling.pid)
        wait_until_held(polling.pid)
        os.kill(polling.pid, signal.SIGTERM)
    finally:
        holds.release()
    assert polling.wait() == -signal.SIGTERM


def test_a_held_process_outlives_its_tracer(polling, start):
    tracer = (
        "import sys; from tausample.sampler.system.x86_64_holding import Holds; holds = Holds()\n"
        f"holds.add({polling.pid}); sys.stdin.read()"
    )
    holder = start(sys.executable, "-c", tracer)
    wait_until_held(polling.pid)
    holder.kill()
    polling.communicate("\n")
    assert polling.returncode == 0
