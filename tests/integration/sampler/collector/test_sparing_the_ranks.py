"""What the collector does early, or seldom, so as to take little from ranks that compute."""

import os
import subprocess
from pathlib import Path

import pytest
from support import MPIRUN, TAUSAMPLE, Recording, read_until, wait_until
from support.sessions import tuned

from tausample.recording import reader
from tausample.sampler.store.slice_schedule import SHORTEST_ON_A_FULL_NODE

pytestmark = pytest.mark.usefixtures("folder")


def test_slices_are_longer_once_ranks_have_every_cpu(build, start):
    program, cpu = build("ranks.c", compiler="mpicc"), min(os.sched_getaffinity(0))
    launcher = (*MPIRUN, "--bind-to", "none")
    run = start(
        "taskset", "-c", cpu, *TAUSAMPLE, "run", "-o", "out", "--", *launcher, program, "wait"
    )
    read_until(run.stdout, "ready")

    def slices():
        return reader.read("out")[0].slices

    # The collector sees at the end of one slice that MPI has started.
    first = len(slices()) + 1
    wait_until(lambda: len(slices()) >= first + 2, "two more slices are written")
    lengths = [each.end - each.start for each in slices()]
    Path("go").touch()
    assert run.wait() == 0
    assert lengths[0] < SHORTEST_ON_A_FULL_NODE <= lengths[-1]


@pytest.mark.parametrize("is_rank", [True, False])
def test_a_ranks_own_libraries_get_their_tables_before_any_sample(build, is_rank):
    """The program links libm, and never calls it."""
    program = build("simple.c", "-Wl,--no-as-needed", "-lm")
    logged = (
        "(lambda real, os: lambda files, starts: "
        "print(os.readlink(f'/proc/self/fd/{files[0].fd}'), file=open('tables', 'a')) "
        "or real(files, starts))(it.build_table, __import__('os'))"
    )
    Path("tables").touch()
    command = [*tuned(("symbolize.binary", "build_table", logged)), "run", "-o", "out"]
    rank = {"PMI_RANK": "0", "PMI_SIZE": "1"} if is_rank else {}
    subprocess.run(
        [*command, "--backend", "perf", "-F", "10", "--", program],
        env=os.environ | rank,
        check=True,
    )
    assert ("/libm.so" in Path("tables").read_text()) == is_rank


def test_batches_that_are_put_off_lose_no_sample_timer_or_sleeper(build, tau_flags):
    """On a busy machine too, a CPU counts here as busy with the rank if it has one sample."""
    program = build("computing_rank.c", *tau_flags["cflags"], compiler="mpicc.mpich")
    logged = (
        "(lambda real: lambda *given, **more: "
        "print(found := real(*given, **more), file=open('quiet', 'a')) or found)(it.is_quiet)"
    )
    quiet = "sampler.backends.perf.quiet"
    command = [*tuned((quiet, "_LEAST_SHARE", 0), (quiet, "is_quiet", logged)), "run", "-o", "out"]
    one_cpu = "taskset", "-c", str(min(os.sched_getaffinity(0)))
    subprocess.run([*one_cpu, *command, "--backend", "perf", "--", program], check=True)
    assert set(Path("quiet").read_text().split()) == {"True", "False"}

    recording = Recording("out")
    assert recording.info["samples"]["lost"] == 0
    for function, timer in (("before", "first"), ("after", "second")):
        contexts = recording.contexts_of(function)
        assert list(contexts) == [timer]
        assert contexts.total() > 0.8 * 0.8 * 293
    blocked = recording.table.query("kind == 'blocked'")
    in_nap = ["nap" in (each.function for each in recording.ancestry(at)) for at in blocked["node"]]
    assert blocked["exclusive"][in_nap].sum() > 0.3
