"""The launchers of MPI libraries that Debian lacks. `make test-conda` runs this."""

import shutil
import socket
from pathlib import Path

import pytest
from support import Recording, stand_in_launchers
from support.hosts import ADDRESSES
from support.mpi_installations import INTEL_MPI, MPICH_4_3, MPICH_5, OLD_GLIBC, OPEN_MPI_5
from support.nodes import PLACES, RUN, assert_is_one_whole_recording, finished, in_order
from support.slurm import Slurm, as_job_owner

# The first test of each library also downloads it.
pytestmark = pytest.mark.timeout(600)

BOTH_ORDERS = pytest.mark.parametrize("place", ["in front", "behind"])


def on_two_hosts(mpi, hosts):
    """The launcher's options for PLACES."""
    if mpi.name == OPEN_MPI_5:
        return [*over_rsh(hosts), "--host", "alpha:2,beta:2"]
    if mpi.name == INTEL_MPI:
        remote = ["-bootstrap", "rsh", "-bootstrap-exec", hosts.rsh, "-iface", "eth0"]
        fabric = ["-genv", "I_MPI_FABRICS", "ofi", "-genv", "FI_PROVIDER", "tcp"]
        return [*remote, *fabric, "-hosts", "alpha,beta", "-ppn", 2]
    remote = ["-launcher", "rsh", "-launcher-exec", hosts.rsh, "-iface", "eth0"]
    return [*remote, "-hosts", "alpha:2,beta:2"]


def over_rsh(hosts):
    return ["--prtemca", "plm_ssh_agent", hosts.rsh, "--mca", "btl", "self,tcp"]


@pytest.mark.parametrize("name", [OPEN_MPI_5, MPICH_4_3, MPICH_5, INTEL_MPI])
@BOTH_ORDERS
def test_on_one_host(name, place, mpi_library, perf, build):
    mpi = mpi_library(name)
    job = in_order(place, [*mpi.mpirun, "-np", 2], [build("ranks.c", *mpi.flags())], "-o", "out")
    result = finished(*perf.prefix, *mpi.activated, *job)
    recording = assert_is_one_whole_recording(result, dict.fromkeys((0, 1), socket.gethostname()))
    assert (recording.info["backend"], recording.info["job_size"]) == ("perf", 2)


@pytest.mark.parametrize("name", [OPEN_MPI_5, MPICH_4_3, MPICH_5, INTEL_MPI])
@BOTH_ORDERS
def test_on_two_hosts(name, place, mpi_library, hosts, folder, build):
    mpi = mpi_library(name)
    launcher = [*mpi.mpirun, *on_two_hosts(mpi, hosts), "-np", 4]
    job = in_order(place, launcher, [build("ranks.c", *mpi.flags())])
    result = finished(*hosts.on("alpha"), *as_job_owner(), *mpi.activated, *job)
    assert_is_one_whole_recording(result, PLACES)


@pytest.fixture(scope="module")
def two_nodes():
    """With PMIx, each daemon that a launcher starts through srun has a rank of its own."""
    with Slurm("MpiDefault=pmix", nodes=2) as cluster:
        # Open MPI 5's daemons do not talk over the loopback.
        steps = "link add eth0 type veth\naddress add 192.0.2.1/24 dev eth0\n"
        steps += "link set eth0 up\nlink set veth0 up\n"
        cluster.run("ip", "-batch", "-", stdin=None, input=steps)
        yield cluster


@pytest.mark.parametrize(
    "name, network",
    [
        (INTEL_MPI, {"I_MPI_FABRICS": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}),
        (OPEN_MPI_5, {"OMPI_MCA_btl": "self,tcp"}),
    ],
)
@BOTH_ORDERS
def test_in_a_slurm_allocation(name, network, place, mpi_library, two_nodes, folder, build):
    mpi = mpi_library(name)
    settings = [f"{variable}={value}" for variable, value in network.items()]
    allocation = ["salloc", "--quiet", "--nodes=2", "--ntasks-per-node=2"]
    job = in_order(place, [*mpi.mpirun, "-np", 4], [build("ranks.c", *mpi.flags())])
    result = two_nodes.run(*as_job_owner(), *mpi.activated, *settings, *allocation, *job)
    assert_is_one_whole_recording(result, {0: "node1", 1: "node1", 2: "node2", 3: "node2"})


@BOTH_ORDERS
def test_hydra_with_a_pmi_port(place, mpi_library, hosts, folder, build):
    mpi = mpi_library(MPICH_5)
    launcher = [*mpi.mpirun, "-pmi-port", *on_two_hosts(mpi, hosts), "-np", 4]
    job = in_order(place, launcher, [build("ranks.c", *mpi.flags())], "-o", "out")
    result = finished(*hosts.on("alpha"), *as_job_owner(), *mpi.activated, *job)
    assert_is_one_whole_recording(result, PLACES)


@BOTH_ORDERS
def test_a_real_launcher_that_is_not_known(place, mpi_library, perf, build):
    mpi = mpi_library(MPICH_5)
    launcher = [mpi.prefix / "bin/mpiexec.gforker", "-np", 2]
    job = in_order(place, launcher, [build("ranks.c", *mpi.flags())], "-o", "out")
    result = finished(*perf.prefix, *mpi.activated, *job)
    assert_is_one_whole_recording(result, dict.fromkeys((0, 1), socket.gethostname()))


def test_two_launches_of_intel_mpi_are_two_worlds(mpi_library, perf, build):
    mpi = mpi_library(INTEL_MPI)
    launch = f"mpirun -np 2 {build('ranks.c', *mpi.flags())}"
    finished(*perf.prefix, *mpi.activated, *RUN, "-o", "out", "sh", "-c", f"{launch}; {launch}")
    threads = Recording("out").profile.threads
    assert set(zip(threads["world"], threads["world_rank"], strict=True)) == {
        (world, rank) for world in (0, 1) for rank in (0, 1)
    }


def in_a_chain(mpi, hosts, rsh):
    """Open MPI 5's mpirun, for one rank on each host. Each daemon starts the next."""
    options = ["--prtemca", "plm_ssh_agent", rsh, "--mca", "btl", "self,tcp"]
    return [*mpi.mpirun, *options, "--prtemca", "rml_base_radix", 1, "--host", ",".join(ADDRESSES)]


def test_in_front_of_a_tree_of_open_mpi_5s_daemons(mpi_library, hosts, folder, build):
    mpi = mpi_library(OPEN_MPI_5)
    rsh = hosts.script("noting", f'echo $(hostname) $1 >> {folder}/calls; exec {hosts.rsh} "$@"')
    job = in_order("in front", in_a_chain(mpi, hosts, rsh), [build("ranks.c", *mpi.flags())])
    result = finished(*hosts.on("alpha"), *as_job_owner(), *mpi.activated, *job)
    assert Path("calls").read_text() == "alpha beta\nbeta gamma\ngamma delta\n"
    assert_is_one_whole_recording(result, dict(enumerate(ADDRESSES)))


def test_a_tree_of_daemons_starts_where_the_recording_is_out_of_reach(mpi_library, hosts, folder):
    mpi = mpi_library(OPEN_MPI_5)
    command = f"{folder}/command-$host"
    rsh = hosts.script(
        "hiding",
        f"host=$1; shift; printf '%s\\n' 'mount -t tmpfs none {folder}/out' \"$*\" > {command}\n"
        f"exec {hosts.rsh} $host unshare -m sh {command}",
    )
    job = in_order("in front", in_a_chain(mpi, hosts, rsh), ["hostname"], "-o", "out")
    result = finished(*hosts.on("alpha"), *mpi.activated, *job)
    assert sorted(result.stdout.split()) == sorted(ADDRESSES)
    assert Recording("out").info["missing_ranks"]


@pytest.fixture(scope="module")
def with_old_glibc(install, build):
    """programs/old_libc.c, with libpthread, which before glibc 2.34 starts ahead of the runtime."""
    root = install(OLD_GLIBC) / "x86_64-conda-linux-gnu/sysroot"
    flags = [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", f"-L{root}/lib64"]
    flags += ["-Wl,--no-as-needed,--disable-new-dtags", f"-Wl,-rpath,{root}/lib64", "-lpthread"]
    library = build("old_libc.c", *flags, "-DLIBRARY", "-shared", "-fPIC")
    loader = f"-Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2"
    return build("old_libc.c", *flags, loader, library)


def test_a_rank_with_an_old_glibc_finds_its_nodes_collector(with_old_glibc, hosts, folder):
    launcher = stand_in_launchers.command(hosts, "flux")
    job = in_order("in front", launcher, [with_old_glibc, "word"])
    result = finished(*hosts.on("alpha"), *as_job_owner(), *job)
    assert sorted(result.stdout.splitlines()) == 4 * ["2.28, no agent, word"] + 4 * ["started"]
    assert_is_one_whole_recording(result, PLACES, is_mpi=False)


def test_an_mpirun_with_an_old_glibc_gets_the_agent_in_a_script(with_old_glibc, perf):
    shutil.copy(with_old_glibc, "mpirun")
    result = finished(*perf.prefix, *RUN, "sh", "-c", "./mpirun word; true")
    assert result.stdout == "started\n2.28, agent, word\n"
