"""Fixtures and helpers for jobs on two hosts."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import (
    TAUSAMPLE,
    Recording,
    cannot_run_here,
)
from support.hosts import Hosts
from tausample.loaders.recording import numbering
from tausample.recording import reader

SAMPLING = [*TAUSAMPLE, "run"]

# Symbolizing the samples' addresses would be most of what these tests take.
RUN = [*SAMPLING, "--no-ebs", "--no-blocked"]

PLACES = {0: "alpha", 1: "alpha", 2: "beta", 3: "beta"}


@pytest.fixture(scope="module")
def hosts(has_bpf, open_folder):
    if os.geteuid() or not shutil.which("ip"):
        cannot_run_here("needs root and iproute2")
    pair = Hosts(Path(tempfile.mkdtemp(dir=open_folder)))
    try:
        pair.start()
        yield pair
    finally:
        pair.stop()


@pytest.fixture(scope="module")
def programs(build):
    return {name: build("ranks.c", compiler=f"mpicc.{name}") for name in ("openmpi", "mpich")}


def finished(*command, status=0, **options):
    command = list(map(str, command))
    options = {"stdin": subprocess.DEVNULL, "timeout": 120, **options}
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert status is None or result.returncode == status, result.stderr
    assert "internal error" not in result.stderr
    return result


def hosts_of_ranks(path):
    files = reader.read(path)
    places = numbering.number_processes(files).ids
    return {
        place.rank: files[index].header.host
        for (index, _), place in places.items()
        if not place.is_launcher
    }


def as_rank(rank, size=2, local_size=2, job="7"):
    """What Open MPI gives a rank, so that a test can start each when it likes."""
    sizes = {"RANK": rank, "SIZE": size, "LOCAL_SIZE": local_size}
    names = {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in sizes.items()}
    return os.environ | names | {"PMIX_NAMESPACE": f"{job}{Path.cwd()}"}


def patched(*statements):
    """RUN, after some statements that hinder its collector or shorten a wait."""
    script = "\n".join([*statements, "from tausample.cli.main import main", "main()"])
    return [TAUSAMPLE[0], "-c", script, *RUN[len(TAUSAMPLE) :]]


def in_order(place, launcher, program, *options):
    """A command with `run` "in front" of the launcher or "behind" it."""
    run = [*RUN, *options, "--"]
    return [*run, *launcher, *program] if place == "in front" else [*launcher, *run, *program]


def assert_is_one_whole_recording(result, places, *, is_mpi=True):
    """Checks the only recording in this directory, of programs/ranks.c unless not `is_mpi`.

    `places` has each rank's host.
    """
    (path,) = {file.parent for file in Path().glob("*/*.tsr")}
    recording = Recording(path)
    assert re.findall(r"tausample: recorded (\d+) ranks", result.stderr) == [str(len(places))]
    assert hosts_of_ranks(path) == places
    assert len(numbering.number_processes(reader.read(path)).worlds) == 1
    assert recording.complaints == [] and "tausample: warning" not in result.stderr
    assert not list(Path().glob(".tausample*"))
    if is_mpi:
        assert all(recording.calls(rank=rank)["MPI_Barrier",] == 1 for rank in places)
        assert not list(path.glob(".*"))
    return recording
