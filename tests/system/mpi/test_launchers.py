"""Launchers whose ranks a daemon starts, unknown ones, and heterogeneous Slurm jobs."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest
from support import Recording, read_until, stand_in_launchers
from support.nodes import (
    PLACES,
    RUN,
    assert_is_one_whole_recording,
    finished,
    hosts_of_ranks,
    in_order,
    patched,
)
from support.slurm import Slurm, as_job_owner

BOTH_ORDERS = pytest.mark.parametrize("place", ["in front", "behind"])


@pytest.fixture
def on_alpha(hosts, folder):
    """A prefix for a user's command. See Hosts.mpirun for the transport."""
    return [*hosts.on("alpha"), *as_job_owner(), "env", "UCX_TLS=self,posix"]


SHORT_LINGER = "import tausample.sampler.cluster.rendezvous as it; it.LINGER_SECONDS = 0.5"


@pytest.mark.parametrize(
    "kind, place, options",
    [
        ("flux", "in front", ()),
        ("flux", "behind", ("-o", "out")),
        ("pals", "in front", ("-o", "out")),
        ("pals", "behind", ()),
        ("pmi", "in front", ()),
        ("pmi", "behind", ()),
    ],
)
def test_ranks_that_a_daemon_starts_make_one_recording(
    hosts, on_alpha, programs, kind, place, options
):
    launcher = stand_in_launchers.command(hosts, kind, ranks=3)
    result = finished(*on_alpha, *in_order(place, launcher, [programs["mpich"]], *options))
    recording = assert_is_one_whole_recording(result, {0: "alpha", 1: "alpha", 2: "beta"})
    assert recording.info["job_size"] == 3


@pytest.mark.parametrize(
    "kind, place, options",
    [
        ("pals-pmix", "behind", ("-o", "out")),
        ("MY_RANK", "behind", ("-o", "out", "--rank-env", "MY_RANK")),
        ("MY_RANK", "in front", ("--rank-env", "MY_RANK")),
    ],
)
def test_a_launch_of_unknown_size_makes_one_recording(hosts, on_alpha, kind, place, options):
    meet = "touch here$$; until [ $(ls here* | wc -l) = 4 ]; do sleep 0.05; done"
    launcher = stand_in_launchers.command(hosts, kind)
    result = finished(*on_alpha, *in_order(place, launcher, ["sh", "-c", meet], *options))
    assert_is_one_whole_recording(result, PLACES, is_mpi=False)


@pytest.mark.parametrize("kind", ["pals", "pmi"])
def test_an_existing_directory_leaves_the_job_unrecorded_with_one_message(
    hosts, on_alpha, programs, kind
):
    Path("out").mkdir()
    Path("go").touch()
    launcher = stand_in_launchers.command(hosts, kind)
    job = in_order("behind", launcher, [programs["mpich"], "say"], "-o", "out")
    result = finished(*on_alpha, *job)
    (message,) = result.stderr.splitlines()
    assert "run unrecorded" in message and "out already exists" in message
    assert result.stdout.count("ready") == 4
    assert sorted(os.listdir()) == ["go", "out"] and os.listdir("out") == []


def test_in_front_of_a_launcher_whose_ranks_are_out_of_reach_says_so(hosts, on_alpha):
    # Nothing is preloaded, so no rank looks for a collector.
    launcher = stand_in_launchers.command(hosts, "flux")
    result = finished(*on_alpha, *RUN, "-o", "out", "--no-preload", *launcher, "hostname")
    assert sorted(result.stdout.split()) == list(PLACES.values())
    assert Recording("out").warning("No rank of flux-job was recorded")


def test_a_slow_collector_lets_go_before_flux_would_cancel_the_job(hosts, on_alpha):
    run = patched(
        "import signal, tausample.sampler.cluster.steps as steps; steps._FLUX_PATIENCE = 1",
        "from tausample.sampler.collector.collector import Collector",
        "Collector.finish = lambda *_: signal.pause()",
        SHORT_LINGER,
    )
    result = finished(*on_alpha, *stand_in_launchers.command(hosts, "flux"), *run, "true")
    assert "cannot wait for the run summary" in result.stderr


def test_the_task_that_waits_for_the_collector_passes_its_crash_on(hosts, on_alpha):
    is_supervised = "grep -qa PALS_RANKID /proc/$PPID/environ"
    script = f"{is_supervised} && kill -SEGV $$; exit 0"
    launcher = stand_in_launchers.command(hosts, "pals")
    result = finished(*on_alpha, *launcher, *RUN, "sh", "-c", script, status=signal.SIGSEGV)
    assert "recorded 4 ranks" in result.stderr


def test_two_launches_with_no_name_are_kept_apart(perf, start):
    def launch(label):
        script = f"echo ready; read _ # {label}"
        ranks = [
            start(*perf.prefix, "env", f"PMI_RANK={rank}", "PMI_SIZE=2", *RUN, "sh", "-c", script)
            for rank in (0, 1)
        ]
        for rank in ranks:
            read_until(rank.stdout, "ready")
        return ranks

    first, second = launch("first"), launch("second")
    for rank in first + second:
        rank.stdin.close()
    assert "".join(rank.stderr.read() for rank in first + second).count("recorded 2 ranks") == 2
    for name, label in (("sh.tausample", "first"), ("sh-2.tausample", "second")):
        assert hosts_of_ranks(name) == dict.fromkeys((0, 1), socket.gethostname())
        assert label in str(Recording(name).info["command"])


@pytest.fixture(scope="module")
def two_nodes():
    with Slurm(nodes=2) as cluster:
        yield cluster


@BOTH_ORDERS
def test_a_heterogeneous_slurm_job_makes_one_recording(two_nodes, programs, folder, place):
    first, second = programs["mpich"], shutil.copy(programs["mpich"], folder / "other")
    run = [*RUN, "--"]
    each = run if place == "behind" else []
    srun = ["srun", "-Q", "--mpi=pmi2", "-n1", *each, first, ":", "-n2", *each, second]
    command = srun if place == "behind" else [*run, *srun]
    result = two_nodes.run(*as_job_owner(), "env", "UCX_TLS=self,posix", *command)
    assert_is_one_whole_recording(result, {0: "node1", 1: "node2", 2: "node2"})
