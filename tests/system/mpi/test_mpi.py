"""MPI under both implementations: by wrappers when launched, and by uprobes when attached."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import (
    LIBRARIES,
    ROOT,
    TAUSAMPLE,
    Recording,
    has_run,
    line_of,
    probes,
    read_until,
    tausample,
    wait_until,
)
from support.messages import BEFORE_THE_LEDGER, check_messages, once
from support.parallel import Ledger, attached, events_of, launcher, summed_up

IMPLEMENTATIONS = ["openmpi", "mpich"]
FORTRAN_BINDINGS = {
    "mpif.h": ["-fallow-argument-mismatch", "-w"],
    "mpi": ["-DMODULE"],
    "mpi_f08": ["-DF08"],
}


@pytest.mark.parametrize(("library", "backend"), [("openmpi", "bpf"), ("mpich", "perf")])
def test_launched_messages_are_exact(request, build, library, backend, monkeypatch):
    monkeypatch.setenv("SPARE_ROOM", "1")
    profiler, program = (
        request.getfixturevalue(backend),
        build("messages.c", "-w", compiler=f"mpicc.{library}"),
    )
    recording = profiler.run(*launcher(library, 4), program, rate=None)
    check_messages(recording, once(*BEFORE_THE_LEDGER))
    assert not [each for each in recording.complaints if re.search("MPI|essage|imer", each)]


@pytest.mark.parametrize("library", IMPLEMENTATIONS)
def test_attached_messages_are_exact(bpf, build, start, library):
    recording = attached(
        bpf, start, library, 4, build("messages.c", "-w", compiler=f"mpicc.{library}")
    )
    check_messages(recording, Counter())
    assert recording.times()["MPI_Finalize"] > 0.001  # Open MPI's only jumps to another function
    assert ": 168." in recording.warning("their buffer's size")
    assert recording.warning("probed since").startswith("MPI: ")


def test_the_calls_of_mpi_4_are_exact(perf, build):
    program = build("mpi4.c", compiler="mpicc.mpich")
    recording = perf.run(*launcher("mpich", 2), program, rate=None)
    for rank in range(2):
        assert recording.calls(rank=rank) == Ledger(rank).calls + once("Init", "Comm_rank")
        assert events_of(recording, rank) == Ledger(rank).events
    assert ": 4." in recording.warning("their buffer's size")


def check_ring(recording, earlier_calls):
    both = once("Comm_split", "Type_contiguous", "Type_commit", "Irecv", "Isend", "Waitall")
    both += once("Alltoallv", "Comm_get_attr", "Get_processor_name", "Allreduce", "Finalize")
    both += once("Wtime") + once("Wtime") + earlier_calls
    assert recording.calls(rank=0) == both + Counter({("MPI_Send",): 5})
    assert recording.calls(rank=1) == both + Counter({("MPI_Recv",): 5})
    sizes, (first, second) = (
        [24, 48, 72, 96, 120, 56],
        (events_of(recording, rank) for rank in (0, 1)),
    )
    assert first["Message size sent to node 1"] == summed_up(sizes)
    assert second["Message size received from all nodes"] == summed_up(sizes)
    assert second["Message size sent to node 0"] == summed_up([56])
    assert first["Message size for all-to-all"] == summed_up([24])
    view = tausample("report", recording.path, "--view", "mpi").stdout
    assert f"MPI_Send() in MAIN__ [{{ring.F90}} {{{line_of('ring.F90', 'the send')}}}]" in view


@pytest.mark.parametrize("binding", FORTRAN_BINDINGS)
@pytest.mark.parametrize("library", IMPLEMENTATIONS)
def test_fortran_calls_count_once(bpf, build, start, library, binding):
    program = build("ring.F90", *FORTRAN_BINDINGS[binding], compiler=f"mpif90.{library}")
    # Asking for probes as well changes nothing.
    options = probes("MPI_S*", "MPI_SEND")
    check_ring(
        bpf.run(*launcher(library, 2), program, options=options, rate=None),
        once("Init", "Comm_rank"),
    )
    check_ring(attached(bpf, start, library, 2, program), Counter())


def test_threads_errors_another_tool_and_a_late_rank(bpf, build):
    recording = bpf.run(*launcher("openmpi", 2), build("odd_mpi.cpp", compiler="mpicxx.openmpi"))
    calls = recording.calls(rank=0)
    assert calls["MPI_Isend",] == calls["MPI_Waitall",] == 150 and max(map(len, calls)) == 1
    assert (
        not once("Send", "Ssend", "Comm_size", "Barrier", "Recv") - calls
        and calls["MPI_Barrier",] == 1
    )
    sizes = [4, 8, 12] * 50
    assert events_of(recording, 0)["Message size sent to node 1"] == summed_up(sizes)
    assert events_of(recording, 0)["Message size received from all nodes"] == summed_up([*sizes, 4])
    assert "MPI_Ssend" in recording.warning("not seen to return")

    view = tausample("report", recording.path, "--view", "mpi").stdout
    waited = re.search(r"([\d,.]+) +\d+ 0 waits for 1", view)
    assert float(waited[1].replace(",", "")) > 200
    assert re.search(r"% +1 +matched MPI_Allreduce\(\) in main", view)
    # The library's frames hang from the program's, with none of ours between.
    inside = recording.through("MPI_Recv")
    assert inside and all(has_run(stack, "main", "MPI_Recv") for stack in inside)
    assert recording.contexts_of("opal_progress")["MPI_Recv"]

    profile = recording.tau_profile()
    assert profile.groups["MPI_Recv()"] == "MPI" and not [
        n for n in profile.values if "CALLSITE" in n
    ]
    assert profile.events["Message size for all-reduce"] == [1, 4, 4, 4, 16]


def test_mpi4py_loads_mpi_late_and_privately(perf):
    script = (
        "from mpi4py import MPI; world = MPI.COMM_WORLD; peer = 1 - world.rank\n"
        "for size in (3, 5): world.Sendrecv(bytes(size), peer, 0, bytearray(9), peer)"
    )
    recording = perf.run(*launcher("openmpi", 2), "/usr/bin/python3", "-c", script, rate=None)
    calls = recording.calls(rank=0)
    assert (calls["MPI_Init_thread",], calls["MPI_Sendrecv",], calls["MPI_Finalize",]) == (1, 2, 1)
    assert events_of(recording, 0)["Message size sent to node 1"] == summed_up([3, 5])


def test_a_program_without_mpi_finds_none_and_keeps_its_stubs(perf, build):
    stubs = [build("no_mpi.c", f"-DSTUBS={size}", "-O0", "-shared", "-fPIC") for size in (7, 8)]
    command = [build("no_mpi.c", "-Wl,-z,now"), *stubs, *stubs]
    plain = subprocess.check_output(command, text=True)
    assert perf.run(*command).result.stdout == plain == "0 0 0 7 8 7 8"
    result = tausample("report", perf.run("true").path, "--view", "mpi", status=2)
    assert "No call of MPI" in result.stderr


@pytest.fixture(scope="module")
def with_mpi_linked_in(build):
    libraries = (LIBRARIES / "libmpich.a", "-lhwloc", "-lucp", "-lucs", "-lm")
    return build("pair.c", "-I/usr/include/x86_64-linux-gnu/mpich", *libraries)


def test_an_mpi_inside_the_program_gets_uprobes(bpf, with_mpi_linked_in):
    recording = bpf.run(*launcher("mpich", 2), with_mpi_linked_in, rate=None)
    assert recording.calls(rank=0) == once("Init", "Comm_rank", "Comm_size", "Finalize") + Counter(
        {("MPI_Sendrecv",): 3}
    )
    assert events_of(recording, 0)["Message size sent to node 1"] == summed_up([4, 8, 12])
    hidden = bpf.run("sh", "-c", f"exec {with_mpi_linked_in}", rate=None)
    assert "linked statically into the program" in hidden.warning("MPI calls were")


def test_no_preload_uses_uprobes_and_marks_those_it_throttles(bpf, build, start):
    program = build("pair.c", compiler="mpicc.mpich")
    run = start(
        *TAUSAMPLE, "run", "--no-preload", "-o", "out", *launcher("mpich", 1), program, "go"
    )
    read_until(run.stdout, "ready")
    wait_until(lambda: Recording("out").info["throttled"], "polling was throttled")
    Path("go").touch()
    assert run.wait() == 0
    recording = Recording("out")
    assert recording.info["throttled"] == ["MPI_Iprobe"] and recording.calls()["MPI_Sendrecv",] == 3
    assert events_of(recording, 0)["Message size received from all nodes"] == summed_up([4, 8, 12])
    assert "MPI_Iprobe() [THROTTLED]" in tausample("report", "out", "--view", "mpi").stdout


def test_hpcc_gives_the_same_results(bpf, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    Path("hpccinf.txt").write_text(
        (ROOT / "benchmarks/inputs/hpccinf.txt").read_text().replace("3000", "300")
    )

    def results():
        text = Path("hpccoutf.txt").read_text()
        Path("hpccoutf.txt").unlink()
        return re.findall(
            r"^(?:Success|HPL_[A-Z]norm.|PTRANS_residual|MPI\w+_Errors)=.*", text, re.MULTILINE
        )

    command = [*launcher("openmpi", 2), "hpcc"]
    subprocess.run(list(map(str, command)), check=True)
    plain, recording = results(), bpf.run(*command, rate=None)
    assert results() == plain and "Success=1" in plain and len(plain) > 8
    first, second = (events_of(recording, rank) for rank in (0, 1))
    sent, received = (f"Message size {way} all nodes" for way in ("sent to", "received from"))
    for column in (0, 1):
        assert (
            first[sent][column] + second[sent][column]
            == first[received][column] + second[received][column]
        )


def test_pcontrol_starts_a_paused_run_and_an_abort_is_named(bpf, build):
    program = build("aborts.c", compiler="mpicc.openmpi")
    command = (*launcher("openmpi", 2), program)
    recording = bpf.run(*command, options=["--start-paused"], rate=None, status=7)
    measured = recording.table.query("node == 0 and rank == 0 and number == 0")["inclusive"].sum()
    least, most = map(float, recording.result.stdout.split())
    assert least - 0.002 < measured < most + 0.1
    assert ("MPI_Init",) not in +recording.calls()
    place = f"aborts.c:{line_of('aborts.c', 'MPI_Abort')}, by rank 1."
    assert recording.warning("MPI_Abort was called").endswith(place)
    view = tausample("report", recording.path, "--view", "mpi", env=os.environ | {"COLUMNS": "60"})
    assert " MPI_Barrier() in main [{aborts.c}" in view.stdout
