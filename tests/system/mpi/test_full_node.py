"""Many ranks that join one collector, with no root and few descriptors."""

import subprocess
import sys

import pytest
from support import Recording, is_whole
from support.sessions import tuned

pytestmark = pytest.mark.alone

FOLLOWING = ("sampler.backends.perf.sizing", "_INHERITED_SETS", 0)
# A session of its own can give the collector as much CPU time as all ranks together. In a batch
# job's cgroup it gets no more than one rank.
NO_SESSION = "import os; os.setsid = os.setpgrp; from tausample.cli.main import main; main()"


@pytest.mark.parametrize(
    ("ranks", "command"),
    [(64, [sys.executable, "-c", NO_SESSION]), (6, tuned(FOLLOWING))],
    ids=["inherited", "followed"],
)
def test_every_rank_has_its_samples_and_exact_counts(perf, build, ranks, command):
    program = build("crowd.c", compiler="mpicc.openmpi")
    launcher = "mpirun.openmpi", "--oversubscribe", "-np", str(ranks)
    job = *launcher, *command, "run", "-o", "out", "--", program
    subprocess.run(["prlimit", "--nofile=1024", *perf.prefix, *job], check=True)

    recording = Recording("out")
    for rank in range(ranks):
        calls = recording.calls(rank=rank)
        assert calls["MPI_Allreduce",] == rank + 1, rank
        assert calls["MPI_Init",] == calls["MPI_Sendrecv_replace",] == 1, rank
    spinning = recording.samples[recording.samples["function"] == "spin"]
    assert set(spinning["rank"]) == set(range(ranks))
    assert all(map(is_whole, recording.through("spin")))
    assert not [text for text in recording.complaints if "descriptor" in text]
