"""`Process.world` under real launchers, against what each process says of itself."""

import contextlib
import shlex
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from support import PROGRAMS, read_until, wait_until
from support.nodes import RUN
from support.parallel import launcher
from support.slurm import Slurm

from tausample.errors import TausampleError
from tausample.recording import reader

PER_RANK = 3  # the rank and its two helpers


@pytest.fixture(scope="module")
def members(build):
    return {
        name: build("world_members.c", compiler=f"mpicc.{name}") for name in ("openmpi", "mpich")
    }


@pytest.fixture
def transport_between_worlds(monkeypatch):
    """Open MPI's shared memory does not reach from one world to another."""
    monkeypatch.setenv("OMPI_MCA_btl", "self,tcp")
    monkeypatch.setenv("OMPI_MCA_btl_tcp_if_include", "lo")
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")


def announced(job, count):
    """The world and rank of each pid, once that many processes have printed theirs."""
    lines = (read_until(job.stdout, "member").rpartition("member")[2] for _ in range(count))
    return {int(pid): (world, int(rank)) for pid, world, rank in map(str.split, lines)}


def ranked_processes():
    with contextlib.suppress(TausampleError):  # nothing is written yet
        processes = (each for file in reader.read("out") for each in file.processes.values())
        return {each.pid: each for each in processes if each.rank is not None}
    return {}


def partition(worlds):
    pids = defaultdict(set)
    for pid, world in worlds.items():
        pids[world].add(pid)
    return sorted(map(sorted, pids.values()))


def assert_has_worlds(truth, *jobs):
    """Lets the jobs end, and returns every process that has a rank."""
    wait_until(lambda: truth.keys() <= ranked_processes().keys(), "every member has a rank")
    Path("go").touch()
    for job in jobs:
        assert job.wait(120) == 0, job.stderr.read()
    found = ranked_processes()
    assert {pid: found[pid].rank for pid in truth} == {p: rank for p, (_, rank) in truth.items()}
    assert all(each.world for each in found.values())
    assert partition({pid: found[pid].world for pid in truth}) == partition(
        {pid: world for pid, (world, _) in truth.items()}
    )
    return found


def in_front(profiler):
    return [*profiler.prefix, *RUN, "-o", "out", "--"]


def side_by_side(*commands):
    return ["sh", "-c", "".join(f"{shlex.join(map(str, each))} & " for each in commands) + "wait"]


def spawning(library, members):
    """A command that makes three worlds of two ranks, and the number of their processes."""
    if library == "mpich":
        return [
            *launcher(library, 2),
            shutil.copy(PROGRAMS / "pmi_spawn.sh", Path.cwd()),
            "parent",
        ], 6
    return [*launcher(library, 2), members[library], "parent", "spawn"], 6 * PER_RANK


@pytest.mark.parametrize("library", ["openmpi", "mpich"])
@pytest.mark.usefixtures("transport_between_worlds")
def test_each_spawn_is_a_world(profiler, start, members, library):
    command, count = spawning(library, members)
    job = start(*in_front(profiler), *command)
    assert_has_worlds(announced(job, count), job)


@pytest.mark.parametrize("library", ["openmpi", "mpich"])
@pytest.mark.usefixtures("transport_between_worlds")
def test_attaching_finds_the_same_worlds(perf, start, members, library):
    command, count = spawning(library, members)
    job = start(*perf.prefix, *command)
    truth = announced(job, count)
    assert_has_worlds(truth, job, perf.attach(start, job.pid, "-o", "out"))


@pytest.mark.usefixtures("transport_between_worlds")
def test_a_singleton_that_spawns_is_rank_0_of_its_own_world(profiler, start, members):
    crowded = ["env", "OMPI_MCA_rmaps_base_oversubscribe=1"]
    job = start(*in_front(profiler), *crowded, members["openmpi"], "alone", "spawn")
    truth = announced(job, 5 * PER_RANK)
    assert assert_has_worlds(truth, job).keys() == truth.keys()


@pytest.mark.parametrize("library", ["openmpi", "mpich"])
def test_launches_at_the_same_time_differ_and_an_mpmd_launch_is_one(perf, start, members, library):
    program = members[library]
    plain = [*launcher(library, 2), program, "plain"]
    mpmd = [*launcher(library, 1), program, "mpmd", ":", "-np", 1, program, "mpmd"]
    # Two mpiruns that start together can fail to make their common session directory.
    apart = [["env", f"TMPDIR={Path(name).absolute()}"] for name in ("one", "two")]
    job = start(*in_front(perf), *side_by_side(apart[0] + plain, apart[1] + mpmd))
    assert_has_worlds(announced(job, 4 * PER_RANK), job)


@pytest.mark.parametrize("library", ["openmpi", "mpich"])
@pytest.mark.parametrize("place", ["in front", "behind"])
def test_a_world_has_one_key_on_every_node(hosts, folder, start, members, library, place):
    mpirun, run = [*hosts.mpirun(library), "-np", 4], [*RUN, "-o", "out", "--"]
    command = run + mpirun if place == "in front" else mpirun + run
    job = start(*hosts.on("alpha"), *command, members[library], "job")
    assert_has_worlds(announced(job, 4 * PER_RANK), job)
    assert {file.header.host for file in reader.read("out")} == {"alpha", "beta"}


def test_each_slurm_step_is_a_world_and_hydras_own_step_is_none(has_bpf, folder, start, members):
    task = 'echo "member $$ $0 $SLURM_PROCID"; until [ -e go ]; do sleep 0.05; done'
    srun = ["srun", "--overlap", "-N2", "-n2"]
    hydra = ["env", "SLURM_OVERLAP=1", *launcher("mpich", 2), "-ppn", 1]
    script = side_by_side(
        [*srun, "--mpi=none", "sh", "-c", task, "plain"],
        [*srun, "--mpi=pmi2", "sh", "-c", task, "pmi2"],
        [*srun, "--mpi=pmix", "sh", "-c", task, "pmix"],
        [*hydra, "sh", "-c", task.replace("SLURM_PROCID", "PMI_RANK"), "hydra"],
    )
    with Slurm(nodes=2) as slurm:
        job = start(*slurm.prefix, "salloc", "-N2", *RUN, "-o", "out", "--", *script)
        found = assert_has_worlds(announced(job, 8), job)
    assert len({each.world for each in found.values()}) == 4
